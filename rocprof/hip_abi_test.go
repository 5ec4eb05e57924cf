//go:build linux && amd64

package rocprof_test

import (
	"runtime"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/dl"
)

// callHIP calls HIP as a program's own binding would, and returns its code.
//
//go:uintptrescapes
func callHIP(r rig, name string, args ...uintptr) int {
	api, err := hip.Load("")
	require.NoError(r, err)
	require.NoError(r, api.Require(name))
	return int(int32(api.Raw(name, args...)))
}

// createInHIP returns what a call stores through its first parameter.
//
//go:uintptrescapes
func createInHIP(r rig, name string, args ...uintptr) uintptr {
	var pin runtime.Pinner
	defer pin.Unpin()
	out := new(uintptr)
	pin.Pin(out)
	require.Zero(r, callHIP(r, name, append([]uintptr{uintptr(unsafe.Pointer(out))}, args...)...), name)
	return *out
}

func endCapture(r rig, name string, stream uintptr) int {
	var graph uintptr
	return callHIP(r, name, stream, uintptr(unsafe.Pointer(&graph)))
}

// launchByName launches a kernel without a body on the null stream.
func launchByName(r rig, symbol string, groups, groupSize uintptr) {
	require.Zero(r, tryLaunch(r, symbol, groups, groupSize))
}

func tryLaunch(r rig, symbol string, groups, groupSize uintptr) int {
	module := createInHIP(r, "hipModuleLoadData", uintptr(unsafe.Pointer(dl.CString(symbol))))
	function := createInHIP(r, "hipModuleGetFunction", module, uintptr(unsafe.Pointer(dl.CString(symbol))))
	return callHIP(r, "hipModuleLaunchKernel", function, groups, 1, 1, groupSize, 1, 1, 0, 0, 0, 0)
}

// newStreamWithOwnQueue makes a stream that has a mask of compute units. HIP gives such a stream a
// queue to itself, and destroys that with the stream.
func newStreamWithOwnQueue(r rig) uintptr {
	mask := uint32(0xff)
	return createInHIP(r, "hipExtStreamCreateWithCUMask", 1, uintptr(unsafe.Pointer(&mask)))
}

// setAndSpin sets one flag, and reports whether another is set within some tens of seconds. It
// makes no call at which Go could take the processor away.
//
//go:norace
//go:noinline
func setAndSpin(start, awaited flag) bool {
	*start.word = 1
	for range 10_000_000_000 {
		if load(awaited.word) != 0 {
			return true
		}
	}
	return false
}

// load keeps the compiler from moving a read out of a loop. It has no stack check, at which Go
// could switch goroutines.
//
//go:norace
//go:noinline
//go:nosplit
func load(word *uint64) uint64 { return *word }
