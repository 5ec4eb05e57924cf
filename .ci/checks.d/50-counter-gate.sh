#!/usr/bin/env bash
# Fails if an example kernel does more work on emu than its baseline says.
# With --update, it records a new baseline instead.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

baseline=bench/examples/testdata/emu.txt
results=$(mktemp)
trap 'rm -f "$results"' EXIT

if ! WAVECOUNT_BACKEND=emu go test -run '^$' -bench . -benchtime 10x -cpu 1 ./bench/examples >"$results"; then
  cat "$results"
  exit 1
fi

if [[ ${1-} == --update ]]; then
  # Times and the host are left out, so that the file changes only with a count.
  grep -E '^(pkg:|backend:|gpu:|mode:|Unit |Benchmark)' "$results" | sed -E 's|[0-9.]+ ns/op||; s|[[:space:]]+| |g' >"$baseline"
else
  go run ./cmd/wavecount diff "$baseline" "$results"
fi
