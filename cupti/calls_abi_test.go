//go:build linux && amd64

package cupti_test

import (
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/kernels/cudakernels"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
)

// silently is the code that makes the stand-in misbehave without an error.
const silently = -1

func standInSymbol(t *testing.T, name string) uintptr {
	t.Helper()
	lib, err := dl.Open(dl.Local, standIn(t))
	require.NoError(t, err)
	return lib.Symbol(name)
}

// failNext makes the stand-in's next call of a function return a code.
func failNext(t *testing.T, function string, code int) {
	t.Helper()
	purego.SyscallN(standInSymbol(t, "standin_fail"), uintptr(unsafe.Pointer(dl.CString(function))), uintptr(code))
}

// held returns how many of the stand-in's counter sessions and subscriptions are held.
func held(t *testing.T) int {
	t.Helper()
	n, _, _ := purego.SyscallN(standInSymbol(t, "standin_held"))
	return int(int32(n))
}

// withholdSamples makes the stand-in's sampler give no samples, or give them again.
func withholdSamples(t *testing.T, withhold bool) {
	t.Helper()
	var on uintptr
	if withhold {
		on = 1
	}
	purego.SyscallN(standInSymbol(t, "standin_withhold_samples"), on)
}

func launchEx(api *cuda.API, name string, function, params, stream uintptr, blocks, threads uint32) error {
	config := struct {
		grid, block     [3]uint32
		sharedBytes     uint32
		stream          uintptr
		attrs, numAttrs uintptr
	}{grid: [3]uint32{blocks, 1, 1}, block: [3]uint32{threads, 1, 1}, stream: stream}
	return api.Call(name, uintptr(unsafe.Pointer(&config)), function, params, 0)
}

func endCapture(api *cuda.API, name string, stream uintptr) (graph uintptr, err error) {
	err = api.Call(name, stream, uintptr(unsafe.Pointer(&graph)))
	return graph, err
}

// contextFreeKernel returns vecadd as a CUkernel, which any context can run.
func contextFreeKernel(t *testing.T, api *cuda.API) uintptr {
	t.Helper()
	var library, kernel uintptr
	require.NoError(t, api.Call("cuLibraryLoadData", uintptr(unsafe.Pointer(&library)),
		uintptr(unsafe.Pointer(dl.CString(cudakernels.PTX))), 0, 0, 0, 0, 0, 0))
	require.NoError(t, api.Call("cuLibraryGetKernel", uintptr(unsafe.Pointer(&kernel)), library, uintptr(unsafe.Pointer(dl.CString("vecadd")))))
	return kernel
}
