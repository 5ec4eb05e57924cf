//go:build linux && amd64

package cuda

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
)

// LibraryVariable names the environment variable that overrides libcuda's path.
const LibraryVariable = "WAVECOUNT_CUDA_LIB"

// The CUresult values that get treatment of their own.
const (
	codeStubLibrary = 34
	codeNoDevice    = 100
)

// API is the loaded driver library. There is one in a process.
type API struct {
	lib     *dl.Library
	symbols sync.Map // of name to address
}

var (
	loadMu sync.Mutex // covers loaded
	loaded *API
)

// Load loads libcuda without initializing it, so it is safe inside cuInit. The
// error is ErrNoDevice if the machine has no NVIDIA driver.
func Load() (*API, error) {
	loadMu.Lock()
	defer loadMu.Unlock()
	if loaded != nil {
		return loaded, nil
	}
	path, named := os.Getenv(LibraryVariable), true
	if path == "" {
		path, named = "libcuda.so.1", false
	}
	lib, err := dl.Open(dl.Local, path)
	switch {
	case err == nil:
		loaded = &API{lib: lib}
		return loaded, nil
	case named:
		return nil, &driver.Error{Detail: "cannot load the CUDA driver", Cause: err, Remedy: "correct or unset " + LibraryVariable}
	case hasDeviceNode():
		return nil, &driver.Error{
			Detail: "there is an NVIDIA GPU, but its driver library does not load", Cause: err,
			Remedy: "put libcuda.so.1 on the loader's path, or name it in " + LibraryVariable,
		}
	default:
		return nil, &driver.Error{Kind: driver.ErrNoDevice, Detail: "no NVIDIA driver", Cause: err}
	}
}

func hasDeviceNode() bool {
	nodes, _ := filepath.Glob("/dev/nvidia[0-9]*") // fails only for a bad pattern
	return len(nodes) > 0
}

// Init loads libcuda and initializes it. The error is ErrNoDevice if the
// process can see no NVIDIA GPU.
func Init() (*API, error) {
	api, err := Load()
	if err != nil {
		return nil, err
	}
	var failure *driver.Error
	if !errors.As(api.Call("cuInit", 0), &failure) {
		return api, nil
	}
	if failure.Code == codeNoDevice || failure.Code == codeStubLibrary {
		failure.Kind, failure.Detail = driver.ErrNoDevice, "the CUDA driver sees no GPU"
	} else {
		failure.Remedy = "check the driver with nvidia-smi"
	}
	return nil, failure
}

// Path is the name by which libcuda was loaded.
func (a *API) Path() string { return a.lib.Path }

func (a *API) symbol(name string) uintptr {
	if known, ok := a.symbols.Load(name); ok {
		return known.(uintptr)
	}
	addr := a.lib.Symbol(name)
	a.symbols.Store(name, addr)
	return addr
}

// isFault reports whether a CUresult leaves its context unusable for good.
func isFault(code int) bool {
	switch code {
	case 214, 220, 226: // uncorrectable ECC or NVLink error, contained error
		return true
	case 700, 702, 710: // illegal address, launch timeout, assert
		return true
	case 714, 715, 716, 717, 718, 719, 721: // stack, instruction, alignment, space, PC, launch, tensor memory
		return true
	default:
		return false
	}
}
