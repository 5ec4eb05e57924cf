// Package examples holds counter benchmarks of this repository's test kernels: a vector add, and an
// add followed by a scale compared with one kernel that does both.
//
// They run on the machine's GPU, or else on emu, the software GPU. The variable WAVECOUNT_BACKEND
// picks a backend, as the commands' --backend flag does.
package examples
