// Package counters reads GPU hardware counters, with PAPI's EventSet model and
// one promise: a Read includes every kernel that finished before it was called.
// If it cannot, it returns an error that says why. It never returns a stale or
// partial value as a success, and never harms the program it measures.
//
// Open a [Library] before the GPU runtime starts, make an [EventSet], and call
// Start, Read and Stop around kernels launched through any binding, on any
// goroutine. Every method is safe from any goroutine.
//
// Events are named [component:::]NAME[:key=value]..., as in
//
//	rocm:::SQ_WAVES:device=0
//	cuda:::sm__warps_launched.sum
//	perf:::page-faults
//	gpu:::waves
//
// The portable names waves, instructions, bytes_read, bytes_written and busy
// map to each vendor's counters. A name without a component goes to the GPU
// that is there. Package emu is a software GPU for machines that have none.
package counters
