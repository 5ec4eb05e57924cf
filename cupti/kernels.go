//go:build linux && (amd64 || arm64)

package cupti

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
	"github.com/wavecount/wavecount/internal/nvidia/hook"
	"github.com/wavecount/wavecount/internal/text/demangle"
)

// rememberedKernels limits the size of a kernelTable, for programs that keep compiling new kernels.
const rememberedKernels = 1 << 14

// duringCaptureKernel names the single row for all kernels that ran during a capture. The range
// cannot be changed then, so they cannot have a row each.
var duringCaptureKernel = &driver.Kernel{Name: "(kernels that ran during a graph capture)"}

// kernelTable holds the kernels seen so far. Its key is the symbol, because CUDA reuses the handles
// of kernels that have been unloaded.
type kernelTable struct {
	bySymbol map[string]*driver.Kernel
	lastID   uint64
}

func (t *kernelTable) find(api *cuda.API, symbol string, function uintptr) *driver.Kernel {
	if k := t.bySymbol[symbol]; k != nil {
		return k
	}
	if t.bySymbol == nil || len(t.bySymbol) == rememberedKernels {
		t.bySymbol = map[string]*driver.Kernel{}
	}
	t.lastID++
	k := &driver.Kernel{Name: demangle.Name(symbol), ID: t.lastID}
	if function != 0 {
		const attrSharedBytes, attrLocalBytes, attrRegisters = 1, 3, 4
		k.SharedBytes = attribute(api, function, attrSharedBytes)
		k.ScratchBytes = attribute(api, function, attrLocalBytes)
		k.VGPRs = attribute(api, function, attrRegisters)
	}
	t.bySymbol[symbol] = k
	return k
}

// attribute returns a property of a kernel, or 0 if it is not known. A launch may name the kernel
// by a CUfunction or by a CUkernel, and each has its own query, so it tries both.
func attribute(api *cuda.API, function, which uintptr) uint32 {
	if value, err := api.Get("cuFuncGetAttribute", which, function); err == nil {
		return uint32(value)
	}
	if device, err := api.CurrentDevice(); err == nil {
		if value, err := api.Get("cuKernelGetAttribute", which, function, uintptr(device)); err == nil {
			return uint32(value)
		}
	}
	return 0
}

// loadLocked has CUDA load a kernel that is about to get its first row. CUDA would otherwise do so
// within the launch, and the row would hold the DRAM traffic of that, which can be hundreds of
// megabytes.
func (s *session) loadLocked(l *hook.Launch) {
	function, _ := l.Kernel()
	if function == 0 || s.kernels.bySymbol[l.Symbol()] != nil {
		return
	}
	// The handle may be a CUfunction or a CUkernel. If the kernel cannot be loaded, the launch
	// tells the program so.
	api := s.device.cuda
	if api.Call("cuFuncLoad", function) != nil {
		if inContext, err := api.Get("cuKernelGetFunction", function); err == nil {
			_ = api.Call("cuFuncLoad", inContext)
		}
	}
}

// describeLocked describes the first launch of a range for [driver.Sink.Begin].
func (s *session) describeLocked(l *hook.Launch, split driver.Flags) driver.Launch {
	launch := driver.Launch{Layout: s.layout, Stage: driver.Held, Thread: l.Thread}
	if split&driver.Rows == 0 {
		return launch
	}
	if s.capturing {
		launch.Kernel = duringCaptureKernel
		return launch
	}
	function, shape := l.Kernel()
	launch.Kernel = s.kernels.find(s.device.cuda, l.Symbol(), function)
	launch.Stream, launch.Correlation, launch.Graph = uint64(l.Stream()), uint64(l.Correlation()), l.Graph()
	launch.Workgroup = shape.Block
	for i, blocks := range shape.Grid {
		launch.Grid[i] = uint64(blocks) * uint64(shape.Block[i])
	}
	return launch
}
