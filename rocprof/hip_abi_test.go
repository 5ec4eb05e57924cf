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
