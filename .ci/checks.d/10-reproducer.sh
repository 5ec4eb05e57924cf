#!/usr/bin/env bash
# The reproducer at full length, as users build it.
set -euo pipefail
for mode in intercept sampling; do
	CGO_ENABLED=0 go run ./cmd/vecadd-repro --backend emu --mode "$mode" --rounds 2000 --threads 4 | tail -n 2
done
