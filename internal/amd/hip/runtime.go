//go:build linux && amd64

package hip

import (
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

//go:embed kernels.hip
var source string

var errClosed = errors.New("hip: used after Close")

// loadedKernels implements kernels.Runtime.
type loadedKernels struct {
	hip       *API
	device    int
	waves     uint64
	code      []byte // HIP may read it for as long as the module is loaded
	functions [kernels.Fault + 1]uintptr
	args      *arguments
	tally     *uint64
	copies    uintptr // the stream of the runtime's own work

	// mu is read-locked by every use, so that Close frees nothing in use.
	mu     sync.RWMutex
	closed bool
	owned  []resource
}

// resource is a handle and the function that frees it.
type resource struct {
	free   string
	handle uintptr
}

// NewRuntime compiles the known-answer kernels and loads them on a device.
func NewRuntime(device int) (kernels.Runtime, error) {
	h, err := Load("")
	if err != nil {
		return nil, err
	}
	count, err := h.start()
	if err != nil {
		return nil, err
	}
	if device < 0 || device >= count {
		return nil, &driver.Error{Kind: driver.ErrNoDevice, Detail: fmt.Sprintf("HIP has devices 0 to %d, not %d", count-1, device)}
	}
	k := &loadedKernels{hip: h, device: device, args: new(arguments)}
	if err := k.do(k.load); err != nil {
		return nil, multi.Join(err, k.Close())
	}
	return k, nil
}

func (h *API) compile(target string) ([]byte, error) {
	lib, err := dl.Open(dl.Local, rocpath.Beside(h.lib.Path, "libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so")...)
	if err != nil {
		return nil, &driver.Error{Detail: "cannot load hiprtc", Cause: err, Remedy: installRemedy}
	}
	fn, err := bind(lib, rtcSymbols)
	if err != nil {
		return nil, err
	}
	return compiler(fn).compile(source, target)
}

func (k *loadedKernels) load() error {
	size, err := k.hip.waveSize(k.device)
	if err != nil {
		return err
	}
	k.waves = kernels.Items / uint64(size)
	if err := k.loadKernels(); err != nil {
		return err
	}
	if err := k.allocate(); err != nil {
		return err
	}

	a, b := kernels.Inputs()
	if err := k.upload(0, a, b); err != nil {
		return err
	}
	for _, kernel := range []kernels.Kernel{kernels.VecAdd, kernels.Scale, kernels.AddScale} {
		if err := k.launch(kernel, k.copies); err != nil {
			return err
		}
	}
	clear(a)
	if err := k.upload(2, a, a); err != nil {
		return err
	}
	atomic.StoreUint64(k.tally, 0)
	return nil
}

func (k *loadedKernels) loadKernels() error {
	target, err := k.hip.target(k.device)
	if err != nil {
		return err
	}
	if k.code, err = k.hip.compile(target); err != nil {
		return err
	}
	module, err := k.hip.loadModule(k.code)
	if err != nil {
		return err
	}
	k.owned = append(k.owned, resource{"hipModuleUnload", module})
	for kernel := range k.functions {
		if k.functions[kernel], err = k.hip.function(module, kernels.Kernel(kernel).String()); err != nil {
			return err
		}
	}
	return nil
}

func (k *loadedKernels) allocate() (err error) {
	for i := range 4 {
		if k.args[i], err = k.hip.create("hipMalloc", 4*kernels.Items); err != nil {
			return err
		}
		k.owned = append(k.owned, resource{"hipFree", k.args[i]})
	}
	if k.args[4], k.tally, err = k.hip.hostCounter(); err != nil {
		return err
	}
	k.owned = append(k.owned, resource{"hipHostFree", k.args[4]})
	if k.copies, err = k.hip.create("hipStreamCreateWithFlags", streamNonBlocking); err != nil {
		return err
	}
	k.owned = append(k.owned, resource{"hipStreamDestroy", k.copies})
	return nil
}

// upload fills the vectors from the first'th on.
func (k *loadedKernels) upload(first int, vectors ...[]float32) error {
	for i, vector := range vectors {
		if err := k.hip.copyVector(vector, k.args[first+i], hostToDevice, k.copies); err != nil {
			return err
		}
	}
	return nil
}

func (k *loadedKernels) launch(kernel kernels.Kernel, stream uintptr) error {
	return k.hip.launch(k.functions[kernel], kernels.Items/kernels.Workgroup, kernels.Workgroup, stream, k.args)
}

// do runs f, which must not call do, on the runtime's device.
func (k *loadedKernels) do(f func() error) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.closed {
		return errClosed
	}
	return k.hip.onDevice(k.device, f)
}

// onDevice runs f with the device current and the capture mode relaxed, so that
// it disturbs no capture on another stream. Both belong to the OS thread, and
// both are put back.
func (h *API) onDevice(device int, f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	keepFirst := func(later error) {
		if err == nil {
			err = later
		}
	}

	current, err := h.currentDevice()
	if err != nil {
		return err
	}
	if current != device {
		if err := h.call("hipSetDevice", uintptr(device)); err != nil {
			return err
		}
		defer func() { keepFirst(h.call("hipSetDevice", uintptr(current))) }()
	}
	mode, err := h.exchangeCaptureMode(captureRelaxed)
	if err != nil {
		return err
	}
	defer func() {
		_, restoring := h.exchangeCaptureMode(mode)
		keepFirst(restoring)
	}()
	return f()
}

func (k *loadedKernels) WavesPerLaunch() uint64 { return k.waves }

func (k *loadedKernels) Verify() error {
	c := make([]float32, kernels.Items)
	if err := k.do(func() error { return k.hip.copyVector(c, k.args[2], deviceToHost, k.copies) }); err != nil {
		return err
	}
	return kernels.Check(c)
}

func (k *loadedKernels) Tally() (count uint64, err error) {
	err = k.do(func() error {
		count = atomic.LoadUint64(k.tally)
		return nil
	})
	return count, err
}

func (k *loadedKernels) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil
	}
	k.closed = true
	return k.hip.onDevice(k.device, func() error {
		var errs []error
		for _, r := range slices.Backward(k.owned) {
			errs = append(errs, k.hip.call(r.free, r.handle))
		}
		return multi.Join(errs...)
	})
}
