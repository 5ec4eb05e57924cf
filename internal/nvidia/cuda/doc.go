// Package cuda binds the CUDA driver API without cgo, runs the known-answer
// kernels through it, and holds the process's one CUPTI subscription.
package cuda
