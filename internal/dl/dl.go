// Package dl loads the vendors' C libraries and calls their functions, without cgo. It never
// unloads a library, because the vendor's threads keep running after any Close of ours.
package dl

import (
	"runtime"
	"sync"
)

// Library is a loaded shared object.
type Library struct {
	// Path is the path or the bare file name by which the library was loaded.
	Path   string
	handle uintptr
}

// Scope says whether other libraries can use a library's symbols.
type Scope int

// The scopes are dlopen's RTLD_LOCAL and RTLD_GLOBAL.
const (
	Local Scope = iota
	Global
)

// CString returns s in Go memory with a terminating NUL. Pin the result if C keeps it, or reaches
// it through another pointer.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// pinners keeps every Pinner that is in use reachable.
var pinners sync.Map

// NewPinner returns a Pinner and the function that unpins it. Go ends the program when it collects
// a Pinner that still pins something. This one is never collected before unpin is called, so an
// owner that is never closed only leaks memory.
func NewPinner() (pinner *runtime.Pinner, unpin func()) {
	pinner = new(runtime.Pinner)
	pinners.Store(pinner, nil)
	return pinner, func() {
		pinner.Unpin()
		pinners.Delete(pinner)
	}
}
