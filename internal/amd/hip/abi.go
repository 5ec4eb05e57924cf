//go:build linux && amd64

package hip

import (
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
)

var symbols = []string{
	"hipDeviceGetAttribute", "hipDeviceGetPCIBusId", "hipFree", "hipGetDevice", "hipGetDeviceCount",
	"hipGetDevicePropertiesR0600", "hipGetErrorName", "hipGraphDestroy", "hipGraphExecDestroy",
	"hipGraphInstantiate", "hipGraphLaunch", "hipHostFree", "hipHostMalloc", "hipInit", "hipMalloc",
	"hipMemcpyAsync", "hipModuleGetFunction", "hipModuleLaunchKernel", "hipModuleLoadData",
	"hipModuleUnload", "hipPeekAtLastError", "hipRuntimeGetVersion", "hipSetDevice", "hipStreamBeginCapture",
	"hipStreamCreateWithFlags", "hipStreamDestroy", "hipStreamEndCapture", "hipStreamSynchronize",
	"hipThreadExchangeStreamCaptureMode",
}

var rtcSymbols = []string{
	"hiprtcCompileProgram", "hiprtcCreateProgram", "hiprtcDestroyProgram", "hiprtcGetCode",
	"hiprtcGetCodeSize", "hiprtcGetErrorString", "hiprtcGetProgramLog", "hiprtcGetProgramLogSize",
}

const (
	attributeWarpSize  = 87
	hostToDevice       = 1
	deviceToHost       = 2
	streamNonBlocking  = 1
	captureGlobal      = 0
	captureRelaxed     = 2
	hostMallocMapped   = 0x2
	hostMallocCoherent = 0x40000000

	// The size of hipDeviceProp_tR0600, and the offset of its gcnArchName.
	propertiesSize = 1472
	archNameOffset = 1160
)

// call calls one of symbols. The directive keeps in place, for the whole call,
// any Go memory whose address is converted in the caller's argument list.
//
//go:uintptrescapes
func (h *API) call(name string, args ...uintptr) error {
	code, _, _ := purego.SyscallN(h.fn[name], args...)
	return h.check(name, Code(code))
}

// text copies a C string that a function returned.
func text(address uintptr) string {
	return dl.GoString(*(**byte)(unsafe.Pointer(&address)))
}

func (h *API) errorName(code Code) string {
	name, _, _ := purego.SyscallN(h.fn["hipGetErrorName"], uintptr(code))
	return text(name)
}

func (h *API) lastError() Code {
	code, _, _ := purego.SyscallN(h.fn["hipPeekAtLastError"])
	return Code(code)
}

func (h *API) deviceCount() (int, error) {
	var count int32
	err := h.call("hipGetDeviceCount", uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

func (h *API) start() (int, error) {
	if err := h.call("hipInit", 0); err != nil {
		return 0, err
	}
	count, err := h.deviceCount()
	if err == nil && count == 0 {
		err = h.check("hipGetDeviceCount", NoDevice)
	}
	return count, err
}

func (h *API) runtimeVersion() (int32, error) {
	var version int32
	err := h.call("hipRuntimeGetVersion", uintptr(unsafe.Pointer(&version)))
	return version, err
}

func (h *API) pciAddress(device int) (string, error) {
	var id [32]byte
	err := h.call("hipDeviceGetPCIBusId", uintptr(unsafe.Pointer(&id)), uintptr(len(id)), uintptr(device))
	return unix.ByteSliceToString(id[:]), err
}

func (h *API) waveSize(device int) (int32, error) {
	var size int32
	err := h.call("hipDeviceGetAttribute", uintptr(unsafe.Pointer(&size)), attributeWarpSize, uintptr(device))
	return size, err
}

// target returns the architecture with its features, as in "gfx90a:xnack-".
func (h *API) target(device int) (string, error) {
	properties := make([]byte, propertiesSize)
	err := h.call("hipGetDevicePropertiesR0600", uintptr(unsafe.Pointer(&properties[0])), uintptr(device))
	return unix.ByteSliceToString(properties[archNameOffset:]), err
}

func (h *API) currentDevice() (int, error) {
	var device int32
	err := h.call("hipGetDevice", uintptr(unsafe.Pointer(&device)))
	return int(device), err
}

func (h *API) exchangeCaptureMode(mode int32) (int32, error) {
	err := h.call("hipThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode)))
	return mode, err
}

// create calls a function whose first parameter receives a handle.
//
//go:uintptrescapes
func (h *API) create(name string, args ...uintptr) (uintptr, error) {
	var pin runtime.Pinner
	defer pin.Unpin()
	handle := new(uintptr)
	pin.Pin(handle)
	err := h.call(name, append([]uintptr{uintptr(unsafe.Pointer(handle))}, args...)...)
	return *handle, err
}

func (h *API) loadModule(code []byte) (uintptr, error) {
	return h.create("hipModuleLoadData", uintptr(unsafe.Pointer(&code[0])))
}

func (h *API) function(module uintptr, name string) (uintptr, error) {
	return h.create("hipModuleGetFunction", module, uintptr(unsafe.Pointer(dl.CString(name))))
}

// hostCounter allocates a word of host memory that kernels can add to. Reading
// it takes no copy, which HIP might make with a kernel that would be counted.
func (h *API) hostCounter() (uintptr, *uint64, error) {
	address, err := h.create("hipHostMalloc", 8, hostMallocMapped|hostMallocCoherent)
	return address, *(**uint64)(unsafe.Pointer(&address)), err
}

func (h *API) endCapture(stream uintptr) (uintptr, error) {
	var graph uintptr
	err := h.call("hipStreamEndCapture", stream, uintptr(unsafe.Pointer(&graph)))
	return graph, err
}

// copyVector copies between host and device, in the direction given, and waits.
func (h *API) copyVector(host []float32, device uintptr, direction, stream uintptr) error {
	var pin runtime.Pinner
	defer pin.Unpin()
	pin.Pin(&host[0])
	to, from := device, uintptr(unsafe.Pointer(&host[0]))
	if direction == deviceToHost {
		to, from = from, to
	}
	if err := h.call("hipMemcpyAsync", to, from, uintptr(4*len(host)), direction, stream); err != nil {
		return err
	}
	return h.call("hipStreamSynchronize", stream)
}

// arguments are the five pointers that every known-answer kernel takes.
type arguments [5]uintptr

func (h *API) launch(function uintptr, groups, groupSize uintptr, stream uintptr, args *arguments) error {
	var pin runtime.Pinner
	defer pin.Unpin()
	pin.Pin(args)
	var list [len(args)]*uintptr
	for i := range list {
		list[i] = &args[i]
	}
	return h.call("hipModuleLaunchKernel", function, groups, 1, 1, groupSize, 1, 1, 0, stream,
		uintptr(unsafe.Pointer(&list)), 0)
}

// compiler is the loaded libhiprtc.
type compiler map[string]uintptr

//go:uintptrescapes
func (c compiler) call(name string, args ...uintptr) error {
	result, _, _ := purego.SyscallN(c[name], args...)
	if int32(result) == 0 {
		return nil
	}
	status, _, _ := purego.SyscallN(c["hiprtcGetErrorString"], result)
	return &driver.Error{Call: name, Code: int(int32(result)), Status: text(status)}
}

// fetch returns the bytes that a pair of size and copy functions give.
func (c compiler) fetch(name string, program uintptr) ([]byte, error) {
	var size uintptr
	if err := c.call(name+"Size", program, uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	data := make([]byte, size+1)
	return data, c.call(name, program, uintptr(unsafe.Pointer(&data[0])))
}

func (c compiler) compile(source, target string) ([]byte, error) {
	var program uintptr
	if err := c.call("hiprtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(dl.CString(source))), uintptr(unsafe.Pointer(dl.CString("kernels.hip"))), 0, 0, 0); err != nil {
		return nil, err
	}
	// Nothing can be done about a program that will not be freed.
	defer func() { _ = c.call("hiprtcDestroyProgram", uintptr(unsafe.Pointer(&program))) }()

	var pin runtime.Pinner
	defer pin.Unpin()
	option := dl.CString("--offload-arch=" + target)
	pin.Pin(option)
	if err := c.call("hiprtcCompileProgram", program, 1, uintptr(unsafe.Pointer(&option))); err != nil {
		log, _ := c.fetch("hiprtcGetProgramLog", program)
		return nil, &driver.Error{Detail: "cannot compile the kernels for " + target + ": " + unix.ByteSliceToString(log), Cause: err}
	}
	return c.fetch("hiprtcGetCode", program)
}
