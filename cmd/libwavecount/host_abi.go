//go:build linux && amd64

package main

// #cgo CFLAGS: -std=gnu11 -Wall
// #include "host.h"
import "C"

import "runtime"

// maxProcessors bounds GOMAXPROCS, so that Go starts few threads on a node with hundreds of cores.
const maxProcessors = 8

func init() {
	C.wavecount_restore_limits()
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxProcessors))
}
