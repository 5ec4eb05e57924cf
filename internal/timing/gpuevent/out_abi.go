package gpuevent

import (
	"sync"
	"unsafe"
)

// cells receive the results of C calls. Having been in a pool, they are on the
// heap, where nothing moves.
var cells = sync.Pool{New: func() any { return new(cell) }}

type cell struct {
	value uintptr
	args  [3]uintptr
}

// through calls a function with the address of a value inserted among its
// arguments, and returns what is there afterwards.
func (r *Runtime) through(name string, value uintptr, before, after []uintptr) (uintptr, error) {
	c := cells.Get().(*cell)
	defer cells.Put(c)
	c.value = value
	args := append(append(c.args[:0], before...), uintptr(unsafe.Pointer(&c.value)))
	err := r.call(name, append(args, after...)...)
	return c.value, err
}

// get calls a function whose first parameter receives the result.
func (r *Runtime) get(name string, args ...uintptr) (uintptr, error) {
	return r.through(name, 0, nil, args)
}

// ask calls a function whose last parameter receives the result.
func (r *Runtime) ask(name string, args ...uintptr) (uintptr, error) {
	return r.through(name, 0, args, nil)
}

// exchange calls a function that swaps a value for another.
func (r *Runtime) exchange(name string, value uintptr) (uintptr, error) {
	return r.through(name, value, nil, nil)
}
