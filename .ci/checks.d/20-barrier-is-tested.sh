#!/usr/bin/env bash
# A test of a barrier is worth something only if it fails without the barrier.
# Each case below builds with one line changed, and expects its test to fail.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# must_fail WHAT FILE SED-EXPRESSION TEST [PACKAGE]
must_fail() {
	sed "$3" "$2" >"$work/changed.go"
	if cmp -s "$2" "$work/changed.go"; then
		echo "$2 no longer has the line to change for: $1" >&2
		exit 1
	fi
	printf '{"Replace": {"%s": "%s"}}' "$PWD/$2" "$work/changed.go" >"$work/overlay.json"
	go test -overlay "$work/overlay.json" -vet=off -count=1 -run "^$4\$" "${5:-./counters}" >"$work/log" 2>&1 || true
	if ! grep -q -- "^--- FAIL: $4" "$work/log"; then
		cat "$work/log"
		echo "$4 did not fail $1" >&2
		exit 1
	fi
	echo "$4 fails $1, as it should"
}

must_fail "without the drain step" intercept/barrier.go 's/err = drain(ctx, w)/err = nil/' TestReadWaitsForARecordThatTrailsTheFlush
must_fail "without the wait for a new sample" sample/stream.go 's/stamp >= now/stamp >= now || true/' TestReadsDoNotLag
must_fail "when a late reader shares a round" sample/stream.go 's/s.requested == s.begun/s.requested == s.done/' TestALateReaderGetsASampleOfItsOwn ./sample
must_fail "when a failure ends no other wait" counters/run.go 's/err != nil && failFast/err != nil \&\& false/' TestAFailureOfOneDeviceEndsTheWaitForAnother
must_fail "when a failed ledger stays warm" intercept/account.go 's/warm && healthy/warm || healthy/' TestCountersThatHaveFailedAreNotKeptWarm
must_fail "when a failed stream stays warm" sample/account.go '/warm = warm && a.Err == nil/d' TestCountersThatHaveFailedAreNotKeptWarm
