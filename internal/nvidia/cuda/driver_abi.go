//go:build linux && amd64

package cuda

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
)

// Context is a CUcontext.
type Context = uintptr

// Call calls a driver function whose arguments are all integers or pointers.
// Convert pointers to uintptr in the call expression itself.
//
//go:uintptrescapes
func (a *API) Call(name string, args ...uintptr) error {
	fn := a.symbol(name)
	if fn == 0 {
		return &driver.Error{Kind: driver.ErrUnsupported, Detail: a.lib.Path + " lacks " + name, Remedy: "update the NVIDIA driver"}
	}
	result, _, _ := purego.SyscallN(fn, args...)
	code := int(int32(result))
	if code == 0 {
		return nil
	}
	err := &driver.Error{Call: name, Code: code, Status: a.text("cuGetErrorName", code)}
	if isFault(code) {
		err.Kind, err.Detail = driver.ErrDeviceFault, a.text("cuGetErrorString", code)
		err.Remedy = "find the faulting kernel with compute-sanitizer, and restart the process"
	}
	return err
}

func (a *API) text(getter string, code int) string {
	var text *byte
	if fn := a.symbol(getter); fn != 0 {
		purego.SyscallN(fn, uintptr(code), uintptr(unsafe.Pointer(&text)))
	}
	return dl.GoString(text)
}

// Get calls a driver function whose first parameter receives a handle or an
// integer of up to 64 bits, and returns that.
//
//go:uintptrescapes
func (a *API) Get(name string, args ...uintptr) (uintptr, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	out := new(uintptr)
	pinner.Pin(out)
	err := a.Call(name, append([]uintptr{uintptr(unsafe.Pointer(out))}, args...)...)
	return *out, err
}

// DeviceInfo describes the device with the given ordinal.
func (a *API) DeviceInfo(index int) (driver.DeviceInfo, error) {
	const attrWarpSize, attrMajor, attrMinor = 10, 75, 76
	info := driver.DeviceInfo{Index: index}
	dev, err := a.Get("cuDeviceGet", uintptr(index))
	if err != nil {
		return info, err
	}
	var name, bus [256]byte
	var id [16]byte
	if err := a.Call("cuDeviceGetName", uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), dev); err != nil {
		return info, err
	}
	if err := a.Call("cuDeviceGetPCIBusId", uintptr(unsafe.Pointer(&bus)), uintptr(len(bus)-1), dev); err != nil {
		return info, err
	}
	if err := a.Call("cuDeviceGetUuid_v2", uintptr(unsafe.Pointer(&id)), dev); err != nil {
		return info, err
	}
	var values [3]uintptr
	for i, attr := range [...]uintptr{attrWarpSize, attrMajor, attrMinor} {
		if values[i], err = a.Get("cuDeviceGetAttribute", attr, dev); err != nil {
			return info, err
		}
	}
	info.Name, info.PCIAddress = dl.GoString(&name[0]), dl.GoString(&bus[0])
	info.UUID = fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	info.WaveSize, info.Arch = int(values[0]), fmt.Sprintf("sm_%d%d", values[1], values[2])
	return info, nil
}

func (a *API) primaryActive(device int) (bool, error) {
	var flags, active int32
	err := a.Call("cuDevicePrimaryCtxGetState", uintptr(device), uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(&active)))
	return active != 0, err
}

// Capturing reports whether work sent to a stream goes into a graph.
func (a *API) Capturing(stream uintptr) (bool, error) {
	var status int32
	err := a.Call("cuStreamIsCapturing", stream, uintptr(unsafe.Pointer(&status)))
	return status != 0, err
}

// ContextOf returns the context in which a stream's work runs. For the stream of
// a green context, that is the primary context.
func (a *API) ContextOf(stream uintptr) (Context, error) {
	var ctx, green uintptr
	err := a.Call("cuStreamGetCtx_v2", stream, uintptr(unsafe.Pointer(&ctx)), uintptr(unsafe.Pointer(&green)))
	return ctx, err
}

// Relaxed runs f on one thread, whose synchronizing calls then leave alone the
// captures on other streams. A device-wide synchronize still breaks them.
func (a *API) Relaxed(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	mode := int32(2) // CU_STREAM_CAPTURE_MODE_RELAXED
	exchange := func() error { return a.Call("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode))) }
	if err := exchange(); err != nil {
		return err
	}
	return firstOf(f(), exchange())
}

// LoadPTX loads a module into the current context and returns it with the
// kernels that are named.
func (a *API) LoadPTX(ptx string, names ...string) (module uintptr, kernels []uintptr, err error) {
	if module, err = a.Get("cuModuleLoadData", uintptr(unsafe.Pointer(dl.CString(ptx)))); err != nil {
		return 0, nil, err
	}
	for _, name := range names {
		kernel, err := a.Get("cuModuleGetFunction", module, uintptr(unsafe.Pointer(dl.CString(name))))
		if err != nil {
			return 0, nil, firstOf(err, a.Call("cuModuleUnload", module))
		}
		kernels = append(kernels, kernel)
	}
	return module, kernels, nil
}

// Params is the kernelParams of a launch whose parameters are all 64 bits wide.
type Params struct {
	pointers []*uintptr
	unpin    func()
}

// NewParams pins the values until Free.
func NewParams(values ...uintptr) *Params {
	pinner, unpin := dl.NewPinner()
	p := &Params{pointers: make([]*uintptr, len(values)), unpin: unpin}
	for i, value := range values {
		p.pointers[i] = &value
		pinner.Pin(p.pointers[i])
	}
	pinner.Pin(&p.pointers[0])
	return p
}

// Address is what a launch takes as kernelParams.
func (p *Params) Address() uintptr { return uintptr(unsafe.Pointer(&p.pointers[0])) }

// Free ends the use of Address.
func (p *Params) Free() { p.unpin() }

func (a *API) upload(dst uintptr, src []float32, stream uintptr) error {
	return a.Call("cuMemcpyHtoDAsync_v2", dst, uintptr(unsafe.Pointer(&src[0])), uintptr(4*len(src)), stream)
}

// download relies on a copy to pageable memory being complete on return.
func download[T float32 | uint64](a *API, dst []T, src, stream uintptr) error {
	size := uintptr(len(dst)) * unsafe.Sizeof(dst[0])
	err := a.Call("cuMemcpyDtoHAsync_v2", uintptr(unsafe.Pointer(&dst[0])), src, size, stream)
	return firstOf(err, a.Call("cuStreamSynchronize", stream))
}

func (a *API) endCapture(stream uintptr) (graph uintptr, err error) {
	err = a.Call("cuStreamEndCapture", stream, uintptr(unsafe.Pointer(&graph)))
	return graph, err
}
