// Package rocprof is the driver for AMD GPUs. At run time it loads two libraries of ROCm 6.4 or 7:
// HIP, which programs use to run kernels, and rocprofiler-sdk ("the SDK"), which counts them.
//
// Open it before anything in the process calls HIP. The first Open fixes the mode for the rest of
// the process. The manual's page on AMD covers set-up and limits.
package rocprof
