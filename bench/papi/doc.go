// Papi measures wavecount beside PAPI in one run, and prints both columns and
// their ratios. For cuda it also prints a profile of the reads after a kernel.
//
// Usage:
//
//	go run ./bench/papi [-papi DIR] [-rounds N] cuda|perf
//
// DIR is a PAPI installation, with include and lib folders; the default is the
// system's. For cuda it must have been built with that component. A C compiler
// is needed. Each column runs in a fresh process, the columns take turns, and
// each figure is the median over all rounds.
package main
