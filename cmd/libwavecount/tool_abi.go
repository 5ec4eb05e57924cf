//go:build linux && amd64

package main

// #include <stdint.h>
// void wavecount_finish_at_exit(void);
import "C"

import (
	"sync"
	"unsafe"

	"github.com/wavecount/wavecount/internal/inject"
)

// guest serves both vendors, and the first of them to call makes it.
var (
	guest     *inject.Guest
	guestOnce sync.Once
)

// enter takes the host's environment as it is now. Go's copy is from before main.
func enter(environ **C.char) *inject.Guest {
	guestOnce.Do(func() {
		var env []string
		for p := environ; *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) {
			env = append(env, C.GoString(*p))
		}
		guest = inject.Enter(env, func() { C.wavecount_finish_at_exit() })
	})
	return guest
}

//export wavecountCUDA
func wavecountCUDA(environ **C.char) { enter(environ).AttachCUDA() }

//export wavecountROCm
func wavecountROCm(environ **C.char) C.uintptr_t { return C.uintptr_t(enter(environ).AttachROCm()) }

//export wavecountFinish
func wavecountFinish() {
	guestOnce.Do(func() {}) // orders the read after the write
	guest.Finish()
}
