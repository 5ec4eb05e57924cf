//go:build linux && amd64

// Package dl loads vendor libraries without cgo. Nothing is ever unloaded,
// because a vendor's threads outlive any Close.
package dl

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
)

// Library is a loaded shared object.
type Library struct {
	// Path is the candidate that loaded: a path or a soname.
	Path   string
	handle uintptr
}

// Scope says who else may use a library's symbols.
type Scope int

// The scopes of dlopen.
const (
	Local  Scope = purego.RTLD_LOCAL
	Global Scope = purego.RTLD_GLOBAL
)

const rtldNoLoad = 4

// Open loads the first candidate that loads. The error lists each candidate
// with the loader's reason.
func Open(scope Scope, candidates ...string) (*Library, error) {
	return open(purego.RTLD_NOW|int(scope), candidates)
}

// Loaded returns the first candidate that the process has already loaded.
func Loaded(candidates ...string) (*Library, bool) {
	lib, err := open(purego.RTLD_NOW|rtldNoLoad, candidates)
	return lib, err == nil
}

func open(flags int, candidates []string) (*Library, error) {
	// dlerror's text belongs to the thread that called dlopen.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tried := make([]string, 0, len(candidates))
	for _, path := range candidates {
		handle, err := purego.Dlopen(path, flags)
		if err == nil {
			return &Library{Path: path, handle: handle}, nil
		}
		reason := strings.TrimPrefix(err.Error(), path+": ")
		if strings.HasPrefix(reason, "cannot open shared object file: No such file") {
			reason = "not found"
		}
		tried = append(tried, fmt.Sprintf("%s (%s)", path, reason))
	}
	return nil, errors.New("looked for " + strings.Join(tried, ", "))
}

// Symbol returns the address of a symbol, or 0 if the library lacks it.
func (l *Library) Symbol(name string) uintptr {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	addr, err := purego.Dlsym(l.handle, name)
	if err != nil {
		return 0
	}
	return addr
}

// Bind returns the address of each symbol. The error names all that are missing.
func (l *Library) Bind(names ...string) (map[string]uintptr, error) {
	symbols := make(map[string]uintptr, len(names))
	var missing []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if symbols[name] = l.Symbol(name); symbols[name] == 0 {
			missing = append(missing, name)
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("%s lacks %s", l.Path, strings.Join(missing, ", "))
	}
	return symbols, nil
}
