package gpuapi

import (
	"cmp"
	"unsafe"

	"github.com/wavecount/wavecount/internal/dl"
)

// LoadModule loads code into the current context, and returns the module and the named kernels.
// Code that is text must end with a NUL. HIP may read the code until the module is unloaded.
func (a *API) LoadModule(code []byte, names ...string) (module uintptr, kernels []uintptr, err error) {
	if err := a.Call(a.Names.ModuleLoad, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&code[0]))); err != nil {
		return 0, nil, err
	}
	kernels = make([]uintptr, len(names))
	for i, name := range names {
		err := a.Call(a.Names.ModuleFunction, uintptr(unsafe.Pointer(&kernels[i])), module, uintptr(unsafe.Pointer(dl.CString(name))))
		if err != nil {
			return 0, nil, cmp.Or(err, a.Call(a.Names.ModuleUnload, module))
		}
	}
	return module, kernels, nil
}

// KernelArguments packs 64-bit arguments in the form that a kernel launch takes: an array of
// pointers to them. The array's address stays valid until free is called.
func KernelArguments(values ...uintptr) (address uintptr, free func()) {
	pinner, unpin := dl.NewPinner()
	pointers := make([]*uintptr, len(values))
	for i, value := range values {
		pointers[i] = &value
		pinner.Pin(pointers[i])
	}
	pinner.Pin(&pointers[0])
	return uintptr(unsafe.Pointer(&pointers[0])), unpin
}

// Bytes returns the memory of a vector, for copying to or from a device.
func Bytes(vector []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&vector[0])), 4*len(vector))
}
