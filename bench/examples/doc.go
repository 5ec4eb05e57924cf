// Package examples holds counter benchmarks of the known-answer kernels: a
// vector add, and an add and a scale against the two fused.
//
// They run on the GPU that is there, or else on emu. WAVECOUNT_BACKEND names
// one as the commands' --backend does.
package examples
