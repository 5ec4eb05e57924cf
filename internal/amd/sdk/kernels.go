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
	mu      sync.Mutex              // covers the maps and their entries
	kernels map[uint64]*kernelEntry // by the SDK's ID
	ids     map[uint64]uint64       // by the address of the kernel's code
}

type kernelEntry struct {
	kernel    *driver.Kernel
	demangled bool
}

// kernelTraced adds a kernel when the SDK reports that it is loaded, and removes it when it is
// unloaded.
func (t *Tool) kernelTraced(phase int32, symbol *kernelSymbol) {
	if phase == phaseEnter {
		t.kernels.add(symbol)
		return
	}
	t.tracker.drain() // the log may still have dispatches that need the kernel's name
	t.kernels.remove(symbol)
}

func (k *kernelTable) remove(symbol *kernelSymbol) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.kernels, symbol.ID)
	if k.ids[symbol.Code] == symbol.ID {
		delete(k.ids, symbol.Code)
	}
}

func (k *kernelTable) add(symbol *kernelSymbol) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kernels == nil {
		k.kernels, k.ids = map[uint64]*kernelEntry{}, map[uint64]uint64{}
	}
	k.ids[symbol.Code] = symbol.ID
	k.kernels[symbol.ID] = &kernelEntry{kernel: &driver.Kernel{
		Name: dl.GoString(symbol.Name), ID: symbol.ID,
		SharedBytes: symbol.SharedBytes, ScratchBytes: symbol.ScratchBytes,
		VGPRs: symbol.VGPRs, AccumVGPRs: symbol.AccumVGPRs, SGPRs: symbol.SGPRs,
	}}
}

// idOf returns the ID of the kernel whose code is at an address, or 0 for an unknown one.
func (k *kernelTable) idOf(code uint64) uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.ids[code]
}

// describe returns the kernel of a dispatch, or nil for an unknown one.
func (k *kernelTable) describe(info *DispatchInfo) *driver.Kernel {
	k.mu.Lock()
	defer k.mu.Unlock()
	entry := k.kernels[info.Kernel]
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
