//go:build linux && amd64

package sdk

import (
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/text/demangle"
)

// kernelTable holds the kernels that the program has loaded. A program can load thousands that it
// never runs, so a name is demangled only at the kernel's first dispatch.
type kernelTable struct {
	mu      sync.Mutex // covers kernels and their entries
	kernels map[uint64]*kernelEntry
}

type kernelEntry struct {
	kernel    *driver.Kernel
	demangled bool
}

// traced adds a kernel when the SDK reports that it is loaded, and removes it when it is unloaded.
func (k *kernelTable) traced(phase int32, symbol *kernelSymbol) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if phase != phaseEnter {
		delete(k.kernels, symbol.ID)
		return
	}
	if k.kernels == nil {
		k.kernels = map[uint64]*kernelEntry{}
	}
	k.kernels[symbol.ID] = &kernelEntry{kernel: &driver.Kernel{
		Name: dl.GoString(symbol.Name), ID: symbol.ID,
		SharedBytes: symbol.SharedBytes, ScratchBytes: symbol.ScratchBytes,
		VGPRs: symbol.VGPRs, AccumVGPRs: symbol.AccumVGPRs, SGPRs: symbol.SGPRs,
	}}
}

// Kernel describes the kernel of a dispatch, or returns nil for an unknown one.
func (t *Tool) Kernel(info *DispatchInfo) *driver.Kernel {
	t.kernels.mu.Lock()
	defer t.kernels.mu.Unlock()
	entry := t.kernels.kernels[info.Kernel]
	if entry == nil {
		return nil
	}
	if !entry.demangled {
		entry.kernel.Name = demangle.Name(strings.TrimSuffix(entry.kernel.Name, ".kd"))
		entry.demangled = true
	}
	// A launch may ask for more memory than the kernel declares.
	if entry.kernel.SharedBytes != info.SharedBytes || entry.kernel.ScratchBytes != info.ScratchBytes {
		resized := *entry.kernel
		resized.SharedBytes, resized.ScratchBytes = info.SharedBytes, info.ScratchBytes
		entry.kernel = &resized
	}
	return entry.kernel
}
