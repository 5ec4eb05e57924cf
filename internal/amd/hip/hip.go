// Package hip binds HIP, AMD's counterpart of the CUDA API, without cgo. Package gpuapi explains
// the terms of the API.
//
// The first call into HIP starts it, and kernels can be counted only if the rocm driver was opened
// before that. So open the driver first.
package hip

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/dl/gpuapi"
)

// Code is a hipError_t, the status that HIP's functions return.
type Code int32

// The codes that callers act on.
const (
	Success                  Code = 0
	InvalidValue             Code = 1
	NoDevice                 Code = 100
	InvalidDevice            Code = 101
	StreamCaptureUnmatched   Code = 903
	StreamCaptureWrongThread Code = 908
)

var faults = map[Code]string{
	214: "hipErrorECCNotCorrectable",
	700: "hipErrorIllegalAddress",
	702: "hipErrorLaunchTimeOut",
	710: "hipErrorAssert",
	719: "hipErrorLaunchFailure",
}

// Fault returns the code's name if it reports a device fault, from which HIP never recovers, and
// otherwise the empty string. It does not call HIP, so it is safe inside a callback from HIP.
func (c Code) Fault() string { return faults[c] }

// Names holds HIP's names for the functions that it shares with CUDA.
var Names = gpuapi.Names{
	DeviceCount: "hipGetDeviceCount", CurrentContext: "hipGetDevice", MakeCurrent: "hipSetDevice",

	StreamCreate: "hipStreamCreateWithFlags", StreamSynchronize: "hipStreamSynchronize", StreamDestroy: "hipStreamDestroy",
	ModuleLoad: "hipModuleLoadData", ModuleFunction: "hipModuleGetFunction",
	ModuleUnload: "hipModuleUnload", LaunchKernel: "hipModuleLaunchKernel",

	ExchangeCaptureMode: "hipThreadExchangeStreamCaptureMode", IsCapturing: "hipStreamIsCapturing",
	BeginCapture: "hipStreamBeginCapture", EndCapture: "hipStreamEndCapture",
	GraphLaunch: "hipGraphLaunch", GraphDestroy: "hipGraphDestroy", GraphExecDestroy: "hipGraphExecDestroy",

	EventCreate: "hipEventCreateWithFlags", EventRecord: "hipEventRecord",
	EventElapsedTime: "hipEventElapsedTime", EventDestroy: "hipEventDestroy",
}

var sonames = []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"}

const installRemedy = "install hip-runtime-amd from ROCm 6.4 or 7, or set ROCM_PATH to the ROCm folder"

// API is the loaded libamdhip64. A process has only one.
type API struct{ gpuapi.API }

var (
	mu     sync.Mutex // covers loaded
	loaded *API
)

// Loaded reports whether anything in the process has loaded HIP.
func Loaded() bool {
	_, ok := dl.Loaded(sonames...)
	return ok
}

// Load returns the HIP that the process has loaded, or else loads one, without starting it. If
// beside is the path of another ROCm library, Load looks in that library's folder first.
func Load(beside string) (*API, error) {
	mu.Lock()
	defer mu.Unlock()
	if loaded != nil {
		return loaded, nil
	}
	lib, ok := dl.Loaded(sonames...)
	if !ok {
		var err error
		lib, err = dl.Open(dl.Global, rocpath.Libraries(beside, sonames...)...)
		if err != nil {
			return nil, &driver.Error{Detail: "cannot load HIP", Cause: err, Remedy: installRemedy}
		}
	}
	h := &API{gpuapi.API{Vendor: "hip", Names: Names}}
	h.Table = dl.NewTable(lib, installRemedy, h.explain)
	// The first of these is the newest function that is used, so it shows a HIP that is too old.
	// The others are called through Raw and Text, which cannot report that they are missing.
	if err := h.Require("hipGetDevicePropertiesR0600", "hipPeekAtLastError", "hipGetErrorName"); err != nil {
		return nil, err
	}
	loaded = h
	return h, nil
}

// explain gives a failed call's status its name and its kind.
func (h *API) explain(err *driver.Error) {
	switch code := Code(err.Code); {
	case code.Fault() != "":
		err.Kind, err.Status = driver.ErrDeviceFault, code.Fault()
	case code == gpuapi.NotReady:
		err.Status = "hipErrorNotReady" // Polling gets this all the time, so it must cost no call.
	case code == NoDevice || code == InvalidDevice:
		err.Kind, err.Status = driver.ErrNoDevice, h.Text("hipGetErrorName", err.Code)
	default:
		err.Status = h.Text("hipGetErrorName", err.Code)
	}
}

// Start initializes HIP and returns the PCI address of each device, in the order of their indexes.
// It returns [driver.ErrNoDevice] if HIP sees no device.
func (h *API) Start() ([]string, error) {
	if err := h.Call("hipInit", 0); err != nil {
		return nil, err
	}
	count, err := h.DeviceCount()
	if err != nil || count == 0 {
		return nil, cmp.Or(err, h.Check("hipGetDeviceCount", int32(NoDevice)))
	}
	addresses := make([]string, count)
	for device := range addresses {
		addresses[device], err = h.pciAddress(device)
		if err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// Version returns HIP's version, such as "6.4".
func (h *API) Version() (string, error) {
	version, err := h.Get("hipRuntimeGetVersion")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d.%d", version/10_000_000, version/100_000%100), nil
}

// StickyError returns the error that a started HIP gives for every call after a device fault, or
// nil if there has been none. It does not wait, and it leaves the calling thread's hipGetLastError
// as it is. Older releases keep no such error, because they abort the process on a fault.
func (h *API) StickyError() error {
	if Code(h.Raw("hipPeekAtLastError")) == Success {
		return nil
	}
	// The error may come only from this thread's last call. For example, a launch that asks for too
	// many threads gives the same code as a fault. Counting the devices fails only after a real
	// fault. In HIP 6 it also clears the thread's last error, so it runs on a new goroutine, which
	// cannot be on a thread that the program has locked.
	result := make(chan error)
	go func() {
		_, err := h.DeviceCount()
		result <- err
	}()
	return <-result
}

// The values of hipDeviceAttribute_t that are used.
const (
	attributeWarpSize      = 87
	attributeWallClockRate = 10017 // in kHz
)

// WaveSize returns the number of GPU threads in one wave of a device.
func (h *API) WaveSize(device int) (int, error) {
	size, err := h.Get("hipDeviceGetAttribute", attributeWarpSize, uintptr(device))
	return int(size), err
}

// TimerTick returns the nanoseconds in one step of the timer that kernels read on the calling
// thread's device.
func (h *API) TimerTick() (float64, error) {
	device, err := h.Get("hipGetDevice")
	if err != nil {
		return 0, err
	}
	rate, err := h.Get("hipDeviceGetAttribute", attributeWallClockRate, device)
	if err == nil && int32(rate) <= 0 {
		err = fmt.Errorf("hip device %d gives its timer's rate as %d kHz", device, int32(rate))
	}
	return 1e6 / float64(rate), err
}

// StreamContext returns the context of a device's streams, which in HIP is the device's index.
// There is nothing to release.
func (h *API) StreamContext(device int, _ uintptr) (ctx uintptr, release func() error, err error) {
	return uintptr(device), nil, h.CheckDevice(device)
}

// QueryEvent fails with [gpuapi.NotReady] if the GPU has not yet reached a hipEvent_t. It avoids
// hipEventQuery, which looks at the event's stream: that stream may have been destroyed, and a
// capture that has begun on it since would be invalidated. Asking for the time from the event to
// itself gives the same answer without either risk.
func (h *API) QueryEvent(event uintptr) error {
	_, err := h.Get("hipEventElapsedTime", event, event)
	return err
}
