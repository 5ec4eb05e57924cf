#!/usr/bin/env bash
# Has the release write the results in stored/, and keeps what it prints of them in printed/.
# Usage: ./record-files.sh TREE
# shellcheck disable=SC2016 # The inner shells expand the quoted commands.

# The files name their host and their program, so both get neutral names in a private namespace.
[[ $(hostname) == node ]] || TMPDIR=/mnt exec unshare --map-root-user --uts --mount \
	sh -c 'hostname node && mount -t tmpfs none /mnt && exec "$@"' sh "$0" "$@"
# shellcheck source=build.sh
source "$(dirname "$0")/build.sh"
rm -rf "$here/stored" "$here/printed"
mkdir "$here/stored" "$here/printed"
cd "$here/stored"

# exits CODE COMMAND... requires an exit code.
exits() {
	local code=0
	"${@:2}" || code=$?
	((code == $1))
}
await() { until "$@"; do sleep 0.05; done; }

# The Go API on emu.
writer record record 10 30
writer record record-more 20 30
writer sample record-sampling
RANK=0 WORLD_SIZE=2 writer record record-ranks 10 90
RANK=1 WORLD_SIZE=2 writer record record-ranks 900 0
RANK=1 WORLD_SIZE=3 writer record record-missing-ranks 10 30
mkdir rows-alone && cp record/counter_collection.csv rows-alone
export PAPI_EVENTS=gpu:::waves,gpu:::busy
PAPI_OUTPUT_DIRECTORY=papi writer papi 10 30
PAPI_OUTPUT_DIRECTORY=papi-ranks RANK=0 WORLD_SIZE=2 writer papi 10 90
PAPI_OUTPUT_DIRECTORY=papi-ranks RANK=1 WORLD_SIZE=2 writer papi 900 0
vecadd-repro --backend emu --rounds 3 --out vecadd-repro

# stat on the stand-ins.
kernels=(wavecount stat --kernels -e 'SQ_WAVES,GPUBusy')
growing='echo >>"$0"; exec hip-program add=$(wc -l <"$0")'
on_rocm "${kernels[@]}" -o stat -- hip-program add=3 spin=2
on_rocm wavecount stat --mode sampling -e SQ_WAVES,GPUBusy -I 10ms -o stat-sampling -- sleep 0.03
on_rocm "${kernels[@]}" -r 3 -o stat-repeats -- sh -c "$growing" "$bin/runs"
on_rocm wavecount stat --kernels -e SQ_WAVES,TCC_HIT,TCC_MISS,FETCH_SIZE,WRITE_SIZE -o stat-passes -- hip-program add=1
on_rocm "${kernels[@]}" -o stat-processes -- sh -c 'hip-program add=1; hip-program add=2 spin=1'
for rank in 0 1; do
	RANK=$rank WORLD_SIZE=2 on_rocm "${kernels[@]}" -o stat-ranks -- hip-program add=$((rank + 1))
done
on_rocm "${kernels[@]}" -o stat-used-twice -- sh -c 'hip-program add=1; hip-program add=2'
on_rocm "${kernels[@]}" -o stat-used-twice -- hip-program add=5
on_rocm exits 1 "${kernels[@]}" -r 3 -o stat-failed-run -- sh -c 'hip-program add=1; mkdir "$0"' "$bin/once"
on_rocm wavecount stat --mode intercept -e SQ_WAVES -o stat-no-gpu-work -- true
await grep -rqs '"totals"' --include=regions.json stat-killed |
	on_rocm exits 137 "${kernels[@]}" -o stat-killed -- hip-program add=1 read raise=9
on_cuda wavecount stat --backend cuda --kernels -e waves -o stat-cuda -- cuda-program launch launch

# The collectives plugin under its C host. The first job is only there to be replaced.
job='for r in 0 1 2; do nccl-host version=$0 ranks=3 rank=$r rounds=4 synchronize=1 late_us=$((r == 2 ? 50000 : 0)) & done; wait'
on_nccl wavecount stat --collectives -o collectives -- nccl-host version=4 ranks=1 rounds=1
on_nccl wavecount stat --collectives -o collectives -- sh -c "$job" 6
stuck_job() {
	local rank pids=()
	for rank in 0 1; do
		NCCL_PROFILER_PLUGIN=$bin/libwavecount.so WAVECOUNT_COLLECTIVES_DIR=collectives-stuck WAVECOUNT_COLLECTIVES_TIMEOUT=300ms \
			nccl-host version=5 ranks=3 rank=$rank rounds=4 synchronize=1 halt=$((rank ? 0 : -1)) &
		pids+=($!)
	done
	await sh -c 'wavecount report --json collectives-stuck 2>&1 | grep -q "timed_out.: true"'
	kill -9 "${pids[@]}"
	wait
}
on_nccl stuck_job

# Benchmarks on emu: whole outputs, and the baseline that the release's own gate kept.
benchmarks() { WAVECOUNT_BACKEND=emu examples.test -test.run '^$' -test.benchtime 2x -test.cpu 1 "$@"; }
benchmarks -test.bench . -test.count 4 >bench-first.txt
benchmarks -test.bench . -test.count 4 >bench-second.txt
benchmarks -test.bench VecAdd >bench-fewer.txt
cp "$tree/bench/examples/testdata/emu.txt" bench-baseline.txt

# keep NAME ARGUMENT... stores what wavecount prints, and lists the command with its exit code.
keep() {
	local code=0
	wavecount "${@:2}" >"../printed/$1.json" || code=$?
	echo "$1 $code ${*:2}" >>../printed/commands.txt
}
for folder in */; do
	keep "report-${folder%/}" report --json "${folder%/}"
done
keep report-sorted report --json --sort calls --top 2 record
keep diff-regressed diff --json record record-more
keep diff-improved diff --json --time record-more record
keep diff-ranks diff --json record record-ranks
keep diff-papi diff --json papi papi-ranks
keep diff-estimates diff --json record-sampling record-sampling
keep diff-repeats diff --json --threshold 60 stat-repeats stat-processes
keep diff-missing diff --json stat-passes stat
keep diff-killed diff --json stat stat-killed
keep diff-other-gpu diff --json stat record
keep diff-bench diff --json bench-baseline.txt bench-first.txt
keep diff-bench-times diff --json --time bench-first.txt bench-second.txt
keep diff-bench-missing diff --json bench-baseline.txt bench-fewer.txt
wavecount report --trace ../printed/trace-collectives.json collectives >/dev/null
