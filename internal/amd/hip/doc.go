// Package hip loads AMD's HIP runtime and runs the known-answer kernels on it.
//
// To be counted, HIP must start after the rocm driver has opened, so call
// nothing here before that.
package hip
