// Package sdk binds rocprofiler-sdk ("the SDK"), AMD's profiling library, for ROCm 6.3 to 7.
// Package rocprof builds its driver on it.
//
// A program calls HIP, HIP calls the lower-level HSA runtime, and the SDK hooks into both when they
// start. The SDK calls a profiler a tool, a GPU or CPU an agent, a group of services that start and
// stop together a context, and a list of counters that are counted together a config.
//
// The SDK accepts tools only once in a process, before HIP starts, and never releases them. So
// there is one [Tool]. [Register] makes it, or [Host] does if the SDK itself has loaded us.
//
// In intercept mode no kernel waits for Go. Assembly callbacks append to a log (log_abi.go), and
// the tracker reads it (tracker.go). The tracker follows each kernel through its queue (queues.go),
// and switches the SDK's serializing on and off (serialize.go).
package sdk
