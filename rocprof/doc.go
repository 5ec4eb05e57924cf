// Package rocprof is the driver for AMD GPUs. It loads rocprofiler-sdk and HIP
// at run time, from ROCm 6.4 or 7.
//
// Open it before anything in the process calls HIP. The first Open fixes the
// mode for the process. The manual's page on AMD covers set-up and limits.
package rocprof
