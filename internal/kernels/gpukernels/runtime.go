// Package gpukernels runs the known-answer kernels through the calls that CUDA and HIP share.
// Packages cudakernels and hipkernels supply the rest.
package gpukernels

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl/gpuapi"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// VectorBytes is the size of each of the kernels' vectors.
const VectorBytes = 4 * kernels.Items

// Memory holds the device addresses that every kernel takes as its arguments.
type Memory struct{ A, B, C, D, Tally uintptr }

// Vendor is the part of the work that differs between CUDA and HIP. Its methods are called with the
// runtime's context current.
type Vendor interface {
	// Code returns the module that holds the kernels, and the number of threads in a wave.
	Code() (code []byte, waveSize int, err error)
	// Allocate allocates the memory. It gives each allocation to own, with the name of the function
	// that frees it.
	Allocate(own func(free string, address uintptr)) (Memory, error)
	Upload(dst uintptr, src []byte, stream uintptr) error
	Download(dst []byte, src, stream uintptr) error
	// Clear sets C, D and the tally to zero after the work on the stream, and waits for that.
	Clear(m Memory, stream uintptr) error
	ReadTally(m Memory, stream uintptr) (uint64, error)
	// Instantiate turns a captured graph into one that can be launched.
	Instantiate(graph uintptr) (uintptr, error)
}

// Runtime implements [kernels.Runtime] in one context.
type Runtime struct {
	api       *gpuapi.API
	vendor    Vendor
	ctx       uintptr
	waveSize  int
	code      []byte // kept because HIP may read it for as long as the module is loaded
	functions []uintptr
	memory    Memory
	arguments uintptr
	unpin     func()  // frees arguments
	stream    uintptr // for the runtime's own copies and launches

	// mu covers the fields below. Every use holds it for reading, so Close frees nothing in use.
	mu       sync.RWMutex
	closed   bool
	cleanups []func() error
}

// Load loads the kernels in a context. If release is not nil, it is called after everything else
// has been freed, which is at once if Load fails.
func Load(api *gpuapi.API, vendor Vendor, ctx uintptr, release func() error) (kernels.Runtime, error) {
	r := &Runtime{api: api, vendor: vendor, ctx: ctx, unpin: func() {}}
	if release != nil {
		r.cleanups = append(r.cleanups, release)
	}
	if err := r.do(r.setUp); err != nil {
		return nil, cmp.Or(err, r.Close())
	}
	return r, nil
}

func (r *Runtime) setUp() (err error) {
	r.code, r.waveSize, err = r.vendor.Code()
	if err != nil {
		return err
	}
	var module uintptr
	module, r.functions, err = r.api.LoadModule(r.code, kernels.Names[:]...)
	if err != nil {
		return err
	}
	r.own(r.api.Names.ModuleUnload, module)
	r.memory, err = r.vendor.Allocate(r.own)
	if err != nil {
		return err
	}
	r.stream, err = r.api.Get(r.api.Names.StreamCreate, gpuapi.StreamNonBlocking)
	if err != nil {
		return err
	}
	r.own(r.api.Names.StreamDestroy, r.stream)
	m := r.memory
	r.arguments, r.unpin = gpuapi.KernelArguments(m.A, m.B, m.C, m.D, m.Tally)
	a, b := kernels.Inputs()
	return cmp.Or(
		r.vendor.Upload(m.A, gpuapi.Bytes(a), r.stream),
		r.vendor.Upload(m.B, gpuapi.Bytes(b), r.stream),
		r.launch(kernels.VecAdd, r.stream),
		r.launch(kernels.Scale, r.stream),
		r.launch(kernels.AddScale, r.stream),
		r.vendor.Clear(m, r.stream),
	)
}

// own arranges for Close to pass a handle to the named function.
func (r *Runtime) own(free string, handle uintptr) {
	r.cleanups = append(r.cleanups, func() error { return r.free(free, handle) })
}

// free passes a handle to the named function, unless it is 0. It works after Close too, so streams
// and graphs can be closed before or after their runtime.
func (r *Runtime) free(name string, handle uintptr) error {
	if handle == 0 {
		return nil
	}
	return unlessFault(r.api.In(r.ctx, func() error {
		return r.api.Relaxed(func() error { return r.api.Call(name, handle) })
	}))
}

// unlessFault drops a device fault. Every call repeats the fault, so it is no failure to clean up.
func unlessFault(err error) error {
	if errors.Is(err, driver.ErrDeviceFault) {
		return nil
	}
	return err
}

// inContext runs f in the runtime's context, unless the runtime is closed.
func (r *Runtime) inContext(f func() error) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.closed {
		return driver.ErrClosed
	}
	return r.api.In(r.ctx, f)
}

// do is like inContext, for calls that would otherwise invalidate a capture on another stream.
func (r *Runtime) do(f func() error) error {
	return r.inContext(func() error { return r.api.Relaxed(f) })
}

func (r *Runtime) launch(k kernels.Kernel, stream uintptr) error {
	if k < 0 || int(k) >= len(r.functions) {
		return fmt.Errorf("there is no kernel %d", int(k))
	}
	return r.api.Call(r.api.Names.LaunchKernel, r.functions[k],
		kernels.Items/kernels.Workgroup, 1, 1, kernels.Workgroup, 1, 1, 0, stream, r.arguments, 0)
}

// Context returns the context that the kernels are loaded in.
func (r *Runtime) Context() uintptr { return r.ctx }

// Kernel returns a kernel's handle and arguments, for a test that launches it in another way.
func (r *Runtime) Kernel(k kernels.Kernel) (function, arguments uintptr) {
	return r.functions[k], r.arguments
}

// WavesPerLaunch implements [kernels.Runtime].
func (r *Runtime) WavesPerLaunch() uint64 { return uint64(kernels.Items / r.waveSize) }

// Verify implements [kernels.Runtime].
func (r *Runtime) Verify() error {
	c := make([]float32, kernels.Items)
	if err := r.do(func() error { return r.vendor.Download(gpuapi.Bytes(c), r.memory.C, r.stream) }); err != nil {
		return err
	}
	return kernels.Check(c)
}

// Tally implements [kernels.Runtime].
func (r *Runtime) Tally() (count uint64, err error) {
	err = r.do(func() (err error) {
		count, err = r.vendor.ReadTally(r.memory, r.stream)
		return err
	})
	return count, err
}

// Close implements [kernels.Runtime].
func (r *Runtime) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cleanup := range slices.Backward(r.cleanups) {
		err = multi.Join(err, unlessFault(cleanup()))
	}
	r.unpin()
	r.closed, r.cleanups = true, nil
	return err
}
