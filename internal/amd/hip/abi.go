package hip

import (
	"runtime"
	"unsafe"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/internal/dl"
)

const (
	hostToDevice       = 1
	deviceToHost       = 2
	hostMallocMapped   = 0x2
	hostMallocCoherent = 0x40000000

	propertiesSize = 1472 // the size of hipDeviceProp_tR0600
	archNameOffset = 1160 // the offset of its field gcnArchName
)

func (h *API) pciAddress(device int) (string, error) {
	var id [32 + 1]byte // The last byte stays NUL.
	err := h.Call("hipDeviceGetPCIBusId", uintptr(unsafe.Pointer(&id)), uintptr(len(id)-1), uintptr(device))
	return dl.GoString(&id[0]), err
}

// Target returns what [API.Compile] needs to know of a device: its architecture with its optional
// features, as in "gfx90a:xnack-".
func (h *API) Target(device int) (string, error) {
	var properties [propertiesSize]byte
	err := h.Call("hipGetDevicePropertiesR0600", uintptr(unsafe.Pointer(&properties)), uintptr(device))
	return dl.GoString(&properties[archNameOffset]), err
}

// NewSharedWord allocates 64 bits of host memory that kernels can also change. It returns their
// address for kernels and for hipHostFree, and a pointer for Go.
func (h *API) NewSharedWord() (uintptr, *uint64, error) {
	address, err := h.Get("hipHostMalloc", 8, hostMallocMapped|hostMallocCoherent)
	return address, *(**uint64)(unsafe.Pointer(&address)), err
}

// Upload copies to the device on a stream, and waits for the stream.
func (h *API) Upload(dst uintptr, src []byte, stream uintptr) error {
	return h.copyAndWait(dst, uintptr(unsafe.Pointer(&src[0])), len(src), hostToDevice, stream)
}

// Download copies from the device on a stream, and waits for the stream.
func (h *API) Download(dst []byte, src, stream uintptr) error {
	return h.copyAndWait(uintptr(unsafe.Pointer(&dst[0])), src, len(dst), deviceToHost, stream)
}

// copyAndWait has the directive below so that the Go memory stays in place until the wait is over.
//
//go:uintptrescapes
func (h *API) copyAndWait(dst, src uintptr, size int, direction, stream uintptr) error {
	if err := h.Call("hipMemcpyAsync", dst, src, uintptr(size), direction, stream); err != nil {
		return err
	}
	return h.Call("hipStreamSynchronize", stream)
}

// Compile compiles HIP source code for an [API.Target], and returns the code of a module. It uses
// hiprtc, HIP's compiler library, which needs no GPU.
func (h *API) Compile(source, target string) ([]byte, error) {
	lib, err := dl.Open(dl.Local, rocpath.Libraries(h.Path(), "libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so")...)
	if err != nil {
		return nil, &driver.Error{Detail: "cannot load hiprtc", Cause: err, Remedy: installRemedy}
	}
	var rtc *dl.Table
	rtc = dl.NewTable(lib, installRemedy, func(err *driver.Error) { err.Status = rtc.Text("hiprtcGetErrorString", err.Code) })

	var program uintptr
	if err := rtc.Call("hiprtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(dl.CString(source))), uintptr(unsafe.Pointer(dl.CString("kernels.hip"))), 0, 0, 0); err != nil {
		return nil, err
	}
	// If hiprtc refuses to free the program, there is nothing more to try.
	defer func() { _ = rtc.Call("hiprtcDestroyProgram", uintptr(unsafe.Pointer(&program))) }()

	var pinner runtime.Pinner
	defer pinner.Unpin()
	option := dl.CString("--offload-arch=" + target)
	pinner.Pin(option)
	if err := rtc.Call("hiprtcCompileProgram", program, 1, uintptr(unsafe.Pointer(&option))); err != nil {
		log, _ := output(rtc, "hiprtcGetProgramLog", program)
		return nil, &driver.Error{Detail: "cannot compile the kernels for " + target + ": " + dl.GoString(&log[0]), Cause: err}
	}
	return output(rtc, "hiprtcGetCode", program)
}

// output returns one of hiprtc's outputs, with a NUL added. The named function copies it out, and
// the function with "Size" after that name gives its length.
func output(rtc *dl.Table, name string, program uintptr) ([]byte, error) {
	size, err := rtc.GetLast(name+"Size", program)
	if err != nil {
		return []byte{0}, err
	}
	data := make([]byte, size+1)
	return data, rtc.Call(name, program, uintptr(unsafe.Pointer(&data[0])))
}
