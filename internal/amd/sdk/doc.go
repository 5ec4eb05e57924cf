// Package sdk binds AMD's rocprofiler-sdk, for ROCm 6.3 to 7.
//
// The SDK takes its tools once in a process, before HIP starts, and never lets
// them go. So there is one Tool, made either by Register or, in a library that
// the SDK itself has loaded, by Host. Package rocprof builds its driver on it.
package sdk
