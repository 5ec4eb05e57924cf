//go:build linux && amd64

package cuda

import (
	"cmp"
	"errors"
	"runtime"

	"github.com/wavecount/wavecount/counters/driver"
)

// firstOf returns the first failure of steps that have all run. A later one,
// from cleaning up, most often only repeats it.
func firstOf(errs ...error) error { return cmp.Or(errs...) }

// Version returns the newest CUDA that the driver supports, as in 13000.
func (a *API) Version() (int, error) {
	version, err := a.Get("cuDriverGetVersion")
	return int(version), err
}

// DeviceCount returns the number of devices that the process can see.
func (a *API) DeviceCount() (int, error) {
	count, err := a.Get("cuDeviceGetCount")
	return int(count), err
}

// CurrentDevice returns the ordinal of the calling thread's context.
func (a *API) CurrentDevice() (int, error) {
	device, err := a.Get("cuCtxGetDevice")
	return int(device), err
}

// DeviceOf returns the ordinal of a context's device.
func (a *API) DeviceOf(ctx Context) (device int, err error) {
	err = a.In(ctx, func() (err error) {
		device, err = a.CurrentDevice()
		return err
	})
	return device, err
}

// In runs f on one thread with ctx current, and leaves the thread's own
// context as it was.
func (a *API) In(ctx Context, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if current, err := a.Get("cuCtxGetCurrent"); err == nil && current == ctx {
		return f()
	}
	if err := a.Call("cuCtxPushCurrent_v2", ctx); err != nil {
		return err
	}
	failure := f()
	_, err := a.Get("cuCtxPopCurrent_v2")
	return firstOf(failure, err)
}

// WithPrimary runs f with the device's primary context kept alive. It does
// nothing if the program has not made that context, since making one takes
// hundreds of megabytes of the device's memory.
func (a *API) WithPrimary(device int, f func(Context) error) error {
	if active, err := a.primaryActive(device); err != nil || !active {
		return err
	}
	ctx, err := a.Get("cuDevicePrimaryCtxRetain", uintptr(device))
	if err != nil {
		return err
	}
	return firstOf(f(ctx), a.Call("cuDevicePrimaryCtxRelease_v2", uintptr(device)))
}

// CurrentFault returns the fault that the driver has on record for the calling
// thread's context, if any. It does not wait, and no capture notices it.
func (a *API) CurrentFault() error {
	_, err := a.Get("cuCtxGetLimit", 0)
	return faultOnly(err)
}

// Fault is CurrentFault for a device's primary context.
func (a *API) Fault(device int) error {
	return faultOnly(a.WithPrimary(device, func(ctx Context) error { return a.In(ctx, a.CurrentFault) }))
}

func faultOnly(err error) error {
	if errors.Is(err, driver.ErrDeviceFault) {
		return err
	}
	return nil
}
