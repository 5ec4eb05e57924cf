//go:build linux && amd64

package main

// #include <stdint.h>
// #include "host.h"
// extern char **environ;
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

// environ returns the host's environment as it is now. Go's copy is from before main.
func environ() (env []string) {
	for p := C.environ; p != nil && *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) {
		env = append(env, C.GoString(*p))
	}
	return env
}

func enter() *inject.Guest {
	guestOnce.Do(func() {
		guest = inject.Enter(inject.Host{
			Environ:      environ,
			AtExit:       func() { C.wavecount_finish_at_exit() },
			FlagHandlers: func() { C.wavecount_flag_handlers() },
		})
	})
	return guest
}

//export wavecountCUDA
func wavecountCUDA() { enter().AttachCUDA() }

//export wavecountROCm
func wavecountROCm(forked C.uintptr_t, mark **C.char) C.uintptr_t {
	*mark = C.CString(enter().ForkMark())
	return C.uintptr_t(enter().AttachROCm(uintptr(forked)))
}

//export wavecountFinish
func wavecountFinish() {
	guestOnce.Do(func() {}) // orders the read after the write
	guest.Finish()
}
