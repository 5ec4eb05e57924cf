package dl

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/wavecount/wavecount/counters/driver"
)

// Table calls a library's functions by name, from any goroutine. Their parameters must all be
// integers or pointers. The compiler cannot check such calls, so tests compare them with the
// vendors' headers.
type Table struct {
	lib     *Library
	remedy  string
	explain func(*driver.Error)
	// addresses holds the functions looked up so far. The map is replaced and never changed, so
	// that a call takes no lock.
	addresses atomic.Pointer[map[string]uintptr]
}

// NewTable returns the table of lib. The remedy tells the user what to do about a missing function.
// When a call fails, explain gets the error with Call and Code set, and fills in the rest.
func NewTable(lib *Library, remedy string, explain func(*driver.Error)) *Table {
	t := &Table{lib: lib, remedy: remedy, explain: explain}
	t.addresses.Store(&map[string]uintptr{})
	return t
}

// Path returns the path or the bare file name by which the library was loaded.
func (t *Table) Path() string { return t.lib.Path }

func (t *Table) address(name string) uintptr {
	known := *t.addresses.Load()
	if address, ok := known[name]; ok {
		return address
	}
	// If two goroutines add a name at once and one is lost, that one is looked up again later.
	more := maps.Clone(known)
	more[name] = t.lib.Symbol(name)
	t.addresses.Store(&more)
	return more[name]
}

// Require returns [driver.ErrUnsupported], with their names, if the library lacks some functions.
func (t *Table) Require(names ...string) error {
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return t.address(name) != 0 })
	if len(missing) == 0 {
		return nil
	}
	return &driver.Error{Kind: driver.ErrUnsupported, Detail: t.Path() + " lacks " + strings.Join(missing, ", "), Remedy: t.remedy}
}

// Call calls a function that returns a 32-bit status, where 0 means success. To pass the address
// of Go memory, convert it to uintptr in the argument list itself. The directive below then keeps
// that memory alive and in place until the call returns.
//
//go:uintptrescapes
func (t *Table) Call(name string, args ...uintptr) error {
	function := t.address(name)
	if function == 0 {
		return t.Require(name)
	}
	return t.Check(name, int32(callC(function, args)))
}

// Check returns the error for a status that the named function returned, or nil for status 0.
func (t *Table) Check(name string, status int32) error {
	if status == 0 {
		return nil
	}
	err := &driver.Error{Call: name, Code: int(status)}
	t.explain(err)
	return err
}

// Raw is like [Table.Call], but returns the function's result as it is, or 0 if the library lacks
// the function.
//
//go:uintptrescapes
func (t *Table) Raw(name string, args ...uintptr) uintptr {
	if function := t.address(name); function != 0 {
		return callC(function, args)
	}
	return 0
}

// Text calls a function that returns the C string for a status code.
func (t *Table) Text(name string, code int) string {
	address := t.Raw(name, uintptr(code))
	return GoString(*(**byte)(unsafe.Pointer(&address)))
}

// Get calls a function that stores a handle or an integer of up to 64 bits through its first
// parameter, and returns that value. The args are the other parameters. Get allocates nothing, and
// so cannot keep Go memory in place: to pass the address of any, use [Table.Call].
func (t *Table) Get(name string, args ...uintptr) (uintptr, error) {
	return t.callWithCell(name, nil, 0, args)
}

// GetLast is like [Table.Get] for a function that stores through its last parameter.
func (t *Table) GetLast(name string, args ...uintptr) (uintptr, error) {
	return t.callWithCell(name, args, 0, nil)
}

// Exchange calls a function whose one parameter points to a value that it reads and replaces.
func (t *Table) Exchange(name string, value uintptr) (uintptr, error) {
	return t.callWithCell(name, nil, value, nil)
}

// A cell is the memory for one call's result and arguments. Cells come from a pool, so they are on
// the heap, where Go never moves anything.
type cell struct {
	value uintptr
	args  [4]uintptr
}

var cells = sync.Pool{New: func() any { return new(cell) }}

// callWithCell passes the address of value between the other arguments, and returns what the
// function left at that address.
func (t *Table) callWithCell(name string, before []uintptr, value uintptr, after []uintptr) (uintptr, error) {
	c := cells.Get().(*cell)
	defer cells.Put(c)
	c.value = value
	args := append(append(c.args[:0], before...), uintptr(unsafe.Pointer(&c.value)))
	err := t.Call(name, append(args, after...)...)
	return c.value, err
}

// CodeOf returns the status code of the failed call that err reports, or 0 if it reports none.
func CodeOf(err error) int {
	if failure, ok := errors.AsType[*driver.Error](err); ok {
		return failure.Code
	}
	return 0
}
