package gpuevent

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
)

var (
	mu                      sync.Mutex // covers the runtimes, which are made once so that their devices compare equal
	cudaRuntime, hipRuntime *Runtime
)

// InUse returns HIP if the process has loaded it, and otherwise CUDA.
func InUse() (*Runtime, error) {
	if hip.Loaded() {
		return HIP()
	}
	return CUDA()
}

// CUDA loads and initializes the CUDA driver.
func CUDA() (*Runtime, error) {
	mu.Lock()
	defer mu.Unlock()
	if cudaRuntime != nil {
		return cudaRuntime, nil
	}
	api, err := cuda.Init()
	if err != nil {
		return nil, err
	}
	r := &Runtime{
		name: "cuda", call: api.Call,
		create: "cuEventCreate", record: "cuEventRecord", elapsed: "cuEventElapsedTime",
		destroy: "cuEventDestroy_v2", capturing: "cuStreamIsCapturing",
		exchangeMode: "cuThreadExchangeStreamCaptureMode", current: "cuCtxGetCurrent",
		tick: func() (float64, error) { return 1, nil },
	}
	r.enter = func(ctx Context) error { return r.call("cuCtxPushCurrent_v2", uintptr(ctx)) }
	r.leave = func(Context) error {
		_, err := r.get("cuCtxPopCurrent_v2")
		return err
	}
	r.locate = r.locateCUDA
	r.query = func(event uintptr) error { return r.call("cuEventQuery", event) }
	cudaRuntime = r
	return r, nil
}

// locateCUDA takes a default stream to be that of the device's primary context.
func (r *Runtime) locateCUDA(device int, stream uintptr) (Context, func() error, error) {
	if stream > PerThreadStream {
		ctx, err := r.ask("cuStreamGetCtx", stream)
		if err != nil {
			return 0, nil, err
		}
		return Context(ctx), nil, context{r, Context(ctx)}.in(func() error {
			actual, err := r.get("cuCtxGetDevice")
			if err == nil && int(actual) != device {
				err = fmt.Errorf("cuda stream %#x is on device %d, not %d", stream, actual, device)
			}
			return err
		})
	}
	if err := r.checkOrdinal("cuDeviceGetCount", device); err != nil {
		return 0, nil, err
	}
	ctx, err := r.get("cuDevicePrimaryCtxRetain", uintptr(device))
	return Context(ctx), func() error { return r.call("cuDevicePrimaryCtxRelease_v2", uintptr(device)) }, err
}

func (r *Runtime) checkOrdinal(getCount string, device int) error {
	count, err := r.get(getCount)
	if err == nil && (device < 0 || device >= int(count)) {
		return &driver.Error{Kind: driver.ErrNoDevice, Detail: fmt.Sprintf("%s device %d of %d", r.name, device, count)}
	}
	return err
}

// HIP binds the process's HIP, and loads one if need be.
func HIP() (*Runtime, error) {
	const attributeWallClockRate = 10017 // in kHz

	mu.Lock()
	defer mu.Unlock()
	if hipRuntime != nil {
		return hipRuntime, nil
	}
	lib, err := hip.Library()
	if err != nil {
		return nil, err
	}
	r := &Runtime{
		name:   "hip",
		create: "hipEventCreateWithFlags", record: "hipEventRecord", elapsed: "hipEventElapsedTime",
		destroy: "hipEventDestroy", capturing: "hipStreamIsCapturing",
		exchangeMode: "hipThreadExchangeStreamCaptureMode", current: "hipGetDevice",
	}
	symbols, err := lib.Bind(
		r.create, r.record, r.elapsed, r.destroy, r.capturing, r.exchangeMode, r.current,
		"hipSetDevice", "hipGetDeviceCount", "hipDeviceGetAttribute",
	)
	if err != nil {
		return nil, &driver.Error{Kind: driver.ErrUnsupported, Cause: err, Remedy: "use ROCm 6.4 or later"}
	}
	r.call = func(name string, args ...uintptr) error {
		result, _, _ := purego.SyscallN(symbols[name], args...)
		return hipError(name, hip.Code(result))
	}
	r.enter = func(device Context) error { return r.call("hipSetDevice", uintptr(device)) }
	r.leave = r.enter
	// hipEventQuery looks at the event's stream, which may be gone, and breaks a
	// capture that has begun there since. This gives the same answer and does neither.
	r.query = func(event uintptr) error {
		_, err := r.get(r.elapsed, event, event)
		return err
	}
	r.locate = func(device int, _ uintptr) (Context, func() error, error) {
		return Context(device), nil, r.checkOrdinal("hipGetDeviceCount", device)
	}
	r.tick = func() (float64, error) {
		device, err := r.get(r.current)
		rate, failure := r.get("hipDeviceGetAttribute", attributeWallClockRate, device)
		if err = cmp.Or(err, failure); err == nil && int32(rate) <= 0 {
			err = fmt.Errorf("hip device %d gives its timer's rate as %d kHz", device, int32(rate))
		}
		return 1e6 / float64(rate), err
	}
	hipRuntime = r
	return r, nil
}

func hipError(call string, code hip.Code) error {
	if code == hip.Success {
		return nil
	}
	err := &driver.Error{Call: call, Code: int(code), Status: code.Fault()}
	if err.Status != "" {
		err.Kind = driver.ErrDeviceFault
	} else if code == hip.NoDevice {
		err.Kind = driver.ErrNoDevice
	}
	return err
}
