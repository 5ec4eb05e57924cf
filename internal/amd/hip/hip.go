//go:build linux && amd64

package hip

import (
	"fmt"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/internal/dl"
)

// Code is a hipError_t.
type Code int32

// The codes that callers act on.
const (
	Success                  Code = 0
	InvalidValue             Code = 1
	NoDevice                 Code = 100
	InvalidDevice            Code = 101
	ECCNotCorrectable        Code = 214
	NotReady                 Code = 600
	IllegalAddress           Code = 700
	LaunchTimeOut            Code = 702
	Assert                   Code = 710
	LaunchFailure            Code = 719
	StreamCaptureUnmatched   Code = 903
	StreamCaptureWrongThread Code = 908
)

// Fault returns the name of a code that reports a device fault, which HIP does
// not recover from, and otherwise the empty string. It makes no call of HIP.
func (c Code) Fault() string {
	switch c {
	case ECCNotCorrectable:
		return "hipErrorECCNotCorrectable"
	case IllegalAddress:
		return "hipErrorIllegalAddress"
	case LaunchTimeOut:
		return "hipErrorLaunchTimeOut"
	case Assert:
		return "hipErrorAssert"
	case LaunchFailure:
		return "hipErrorLaunchFailure"
	default:
		return ""
	}
}

var sonames = []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"}

// API is the loaded libamdhip64.
type API struct {
	lib *dl.Library
	// fn holds the address of every function in symbols.
	fn map[string]uintptr
}

var (
	mu     sync.Mutex // covers loaded
	loaded *API
)

// Loaded reports whether anything in the process has loaded HIP.
func Loaded() bool {
	_, ok := dl.Loaded(sonames...)
	return ok
}

// Library returns the process's libamdhip64, and loads it if need be.
func Library() (*dl.Library, error) {
	api, err := Load("")
	if err != nil {
		return nil, err
	}
	return api.lib, nil
}

// Load binds the HIP that the process has loaded. Failing that, it loads one,
// by preference from the folder of the library at the path beside. It does not
// start HIP.
func Load(beside string) (*API, error) {
	mu.Lock()
	defer mu.Unlock()
	if loaded != nil {
		return loaded, nil
	}
	lib, ok := dl.Loaded(sonames...)
	if !ok {
		var err error
		if lib, err = dl.Open(dl.Global, rocpath.Beside(beside, sonames...)...); err != nil {
			return nil, &driver.Error{Detail: "cannot load HIP", Cause: err, Remedy: installRemedy}
		}
	}
	fn, err := bind(lib, symbols)
	if err != nil {
		return nil, err
	}
	loaded = &API{lib: lib, fn: fn}
	return loaded, nil
}

const installRemedy = "install hip-runtime-amd from ROCm 6.4 or 7, or set ROCM_PATH to the ROCm folder"

func bind(lib *dl.Library, names []string) (map[string]uintptr, error) {
	fn, err := lib.Bind(names...)
	if err != nil {
		return nil, &driver.Error{Kind: driver.ErrUnsupported, Cause: err, Remedy: installRemedy}
	}
	return fn, nil
}

// Path returns the path or soname by which HIP was loaded.
func (h *API) Path() string { return h.lib.Path }

// Start initializes HIP and returns the PCI address of each device, by ordinal.
// It returns ErrNoDevice if HIP sees none.
func (h *API) Start() ([]string, error) {
	count, err := h.start()
	if err != nil {
		return nil, err
	}
	addresses := make([]string, count)
	for device := range addresses {
		if addresses[device], err = h.pciAddress(device); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// Spoilt returns the error with which a started HIP fails every call after a
// fault, or nil. It does not wait, and leaves the caller's last error as it is.
// Older releases keep no such error, and abort the process instead.
func (h *API) Spoilt() error {
	if h.lastError() == Success {
		return nil
	}
	// That may be only what this thread's last call left behind: a launch with too
	// large a workgroup gives the same code as a fault. A call that cannot fail
	// otherwise tells them apart. HIP 6 clears the last error then, so it is made
	// on a thread that no goroutine has locked.
	result := make(chan error)
	go func() {
		_, err := h.deviceCount()
		result <- err
	}()
	return <-result
}

// Version returns HIP's version, such as "6.4".
func (h *API) Version() (string, error) {
	version, err := h.runtimeVersion()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d.%d", version/10_000_000, version/100_000%100), nil
}

func (h *API) check(call string, code Code) error {
	if code == Success {
		return nil
	}
	err := &driver.Error{Call: call, Code: int(code), Status: code.Fault()}
	if err.Status != "" {
		err.Kind = driver.ErrDeviceFault
		return err
	}
	if err.Status = h.errorName(code); code == NoDevice || code == InvalidDevice {
		err.Kind = driver.ErrNoDevice
	}
	return err
}
