// Package counters reads GPU hardware counters, with the EventSet model of the C library PAPI and
// one promise: a Read includes every kernel that finished before it was called. If it cannot, it
// returns an error that says why. It never returns a stale or partial value as a success, and never
// harms the program it measures. A kernel is a function that runs on the GPU, in the background of
// the program that launches it.
//
// [Open] a [Library] before the GPU runtime starts, make an [EventSet], and call [EventSet.Start],
// [EventSet.Read] and [EventSet.Stop] around kernels launched through any binding, on any
// goroutine. Every method is safe from any goroutine.
//
// Events are named [component:::]NAME[:key=value]..., where the component names a backend:
//
//	rocm:::SQ_WAVES:device=0
//	cuda:::sm__warps_launched.sum
//	perf:::page-faults
//	gpu:::waves
//
// The portable names waves, instructions, bytes_read, bytes_written and busy work on any GPU,
// because they map to each vendor's counters. A name without a component goes to the GPU that the
// machine has. [github.com/wavecount/wavecount/emu] is a software GPU for machines that have none.
package counters
