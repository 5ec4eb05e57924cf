//go:build linux && amd64

package cuda

import (
	_ "embed" // for the kernels
	"errors"
	"fmt"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// KernelsPTX is the source of the known-answer kernels.
//
//go:embed kernels.ptx
var KernelsPTX string

// The vectors lie one after another in one allocation, and then the tally.
const (
	vectorBytes = 4 * kernels.Items
	offsetB     = 1 * vectorBytes
	offsetC     = 2 * vectorBytes
	offsetD     = 3 * vectorBytes
	offsetTally = 4 * vectorBytes
	memoryBytes = offsetTally + 8
)

const streamNonBlocking = 1

// Runtime is the known-answer kernels, loaded in one context.
type Runtime struct {
	api      *API
	ctx      Context
	warpSize uint64
	module   uintptr
	kernels  []uintptr
	memory   uintptr
	params   *Params
	copies   uintptr // the stream of the runtime's own transfers
	release  func() error
	closed   sync.Once
}

// NewRuntime loads the kernels in a device's primary context, which is the one
// that the CUDA runtime API uses.
func NewRuntime(device int) (kernels.Runtime, error) {
	api, err := Init()
	if err != nil {
		return nil, err
	}
	count, err := api.DeviceCount()
	if err != nil {
		return nil, err
	}
	if device < 0 || device >= count {
		return nil, &driver.Error{Kind: driver.ErrNoDevice, Detail: fmt.Sprintf("CUDA device %d of %d", device, count)}
	}
	ctx, err := api.Get("cuDevicePrimaryCtxRetain", uintptr(device))
	if err != nil {
		return nil, err
	}
	release := func() error { return api.Call("cuDevicePrimaryCtxRelease_v2", uintptr(device)) }
	r, err := api.NewRuntimeIn(ctx)
	if err != nil {
		return nil, firstOf(err, release())
	}
	r.release = release
	return r, nil
}

// NewRuntimeIn loads the kernels in a context that the caller owns.
func (a *API) NewRuntimeIn(ctx Context) (*Runtime, error) {
	r := &Runtime{api: a, ctx: ctx, release: func() error { return nil }}
	if err := r.do(r.setUp); err != nil {
		return nil, firstOf(err, r.Close())
	}
	return r, nil
}

// do runs f in the runtime's context, without disturbing any capture.
func (r *Runtime) do(f func() error) error {
	return r.api.In(r.ctx, func() error { return r.api.Relaxed(f) })
}

func (r *Runtime) setUp() error {
	device, err := r.api.CurrentDevice()
	if err != nil {
		return err
	}
	info, err := r.api.DeviceInfo(device)
	if err != nil {
		return err
	}
	r.warpSize = uint64(info.WaveSize)
	var names []string
	for k := range kernels.Fault + 1 {
		names = append(names, k.String())
	}
	if r.module, r.kernels, err = r.api.LoadPTX(KernelsPTX, names...); err != nil {
		return err
	}
	if r.memory, err = r.api.Get("cuMemAlloc_v2", memoryBytes); err != nil {
		return err
	}
	if r.copies, err = r.api.Get("cuStreamCreate", streamNonBlocking); err != nil {
		return err
	}
	m := r.memory
	r.params = NewParams(m, m+offsetB, m+offsetC, m+offsetD, m+offsetTally)
	a, b := kernels.Inputs()
	return firstOf(
		r.api.upload(m, a, r.copies),
		r.api.upload(m+offsetB, b, r.copies),
		r.launch(kernels.VecAdd, r.copies),
		r.launch(kernels.Scale, r.copies),
		r.launch(kernels.AddScale, r.copies),
		r.api.Call("cuMemsetD8Async", m+offsetC, 0, memoryBytes-offsetC, r.copies),
		r.api.Call("cuStreamSynchronize", r.copies),
	)
}

func (r *Runtime) launch(k kernels.Kernel, stream uintptr) error {
	if k < 0 || int(k) >= len(r.kernels) {
		return fmt.Errorf("there is no kernel %d", int(k))
	}
	return r.api.Call("cuLaunchKernel", r.kernels[k],
		kernels.Items/kernels.Workgroup, 1, 1, kernels.Workgroup, 1, 1, 0, stream, r.params.Address(), 0)
}

// Context returns the context that the kernels are loaded in.
func (r *Runtime) Context() Context { return r.ctx }

// Kernel returns a kernel's CUfunction and its kernelParams, for a caller that
// launches it through another entry point.
func (r *Runtime) Kernel(k kernels.Kernel) (function, params uintptr) {
	return r.kernels[k], r.params.Address()
}

// WavesPerLaunch implements kernels.Runtime.
func (r *Runtime) WavesPerLaunch() uint64 { return kernels.Items / r.warpSize }

// NewStream implements kernels.Runtime.
func (r *Runtime) NewStream() (kernels.Stream, error) {
	s := &stream{runtime: r}
	err := r.do(func() (err error) {
		s.handle, err = r.api.Get("cuStreamCreate", streamNonBlocking)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Verify implements kernels.Runtime.
func (r *Runtime) Verify() error {
	c := make([]float32, kernels.Items)
	if err := r.do(func() error { return download(r.api, c, r.memory+offsetC, r.copies) }); err != nil {
		return err
	}
	return kernels.Check(c)
}

// Tally implements kernels.Runtime.
func (r *Runtime) Tally() (uint64, error) {
	tally := make([]uint64, 1)
	err := r.do(func() error { return download(r.api, tally, r.memory+offsetTally, r.copies) })
	return tally[0], err
}

// Close implements kernels.Runtime. A fault, which every call on the context
// repeats, is not a failure to close.
func (r *Runtime) Close() (err error) {
	r.closed.Do(func() {
		err = multi.Join(r.free("cuStreamDestroy_v2", r.copies), r.free("cuMemFree_v2", r.memory), r.free("cuModuleUnload", r.module))
		if r.params != nil {
			r.params.Free()
		}
		err = multi.Join(err, unlessFault(r.release()))
	})
	return err
}

// free gives a handle back, unless it is 0.
func (r *Runtime) free(call string, handle uintptr) error {
	if handle == 0 {
		return nil
	}
	return unlessFault(r.do(func() error { return r.api.Call(call, handle) }))
}

func unlessFault(err error) error {
	if errors.Is(err, driver.ErrDeviceFault) {
		return nil
	}
	return err
}
