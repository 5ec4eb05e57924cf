// Package hook watches the program's CUDA calls. CUPTI, NVIDIA's profiling library, calls back one
// subscriber in a process when each call is entered and when it exits. The [Hub] is that
// subscriber. It reports captures to package capture, and passes each kernel launch through the
// [Gate] of its context. Package gpuapi explains contexts and streams.
//
// A callback into Go costs several microseconds, so CUPTI calls a small assembly function, the
// stub, instead. The stub handles a launch by itself when the gate is open, and counts it as "in
// flight" until the launch call returns. It passes everything else on to Go, which is called the
// slow path.
package hook
