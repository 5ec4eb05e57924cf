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

// guest is what measures the host for wavecount stat. The first vendor to call us makes it.
var guest = sync.OnceValue(func() *inject.Guest {
	return inject.Enter(inject.Host{
		Environ:      environ,
		AtExit:       func() { C.wavecount_finish_at_exit() },
		FlagHandlers: func() { C.wavecount_flag_handlers() },
	})
})

// environ returns the host's environment as it is now. Go's copy dates from the host's start.
func environ() (env []string) {
	for p := C.environ; p != nil && *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) {
		env = append(env, C.GoString(*p))
	}
	return env
}

//export wavecountCUDA
func wavecountCUDA() { guest().AttachCUDA() }

//export wavecountROCm
func wavecountROCm(forked C.uintptr_t, mark **C.char) C.uintptr_t {
	*mark = C.CString(guest().ForkMark())
	return C.uintptr_t(guest().AttachROCm(uintptr(forked)))
}

//export wavecountFinish
func wavecountFinish() { guest().Finish() }
