package driver

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// These are the kinds of failure. A driver wraps one of them, usually in an [Error]. Package
// counters exports the same values and documents them for users.
var (
	ErrNoDevice      = errors.New("no such device")
	ErrUnknownEvent  = errors.New("unknown event")
	ErrInvalidName   = errors.New("invalid event name")
	ErrConflict      = errors.New("events cannot be counted together")
	ErrBusy          = errors.New("counters are in use")
	ErrPermission    = errors.New("no permission to read counters")
	ErrTooLate       = errors.New("the GPU runtime started before the profiler")
	ErrCaptureActive = errors.New("a graph capture is open")
	ErrLost          = errors.New("counts were lost")
	ErrDeviceFault   = errors.New("device fault")
	ErrStalled       = errors.New("work is making no progress")
	ErrUnattributed  = errors.New("work cannot be attributed to a thread")
	ErrClosed        = errors.New("already closed")
	ErrUnsupported   = errors.ErrUnsupported
)

// Error is a failure with its cause and its remedy. Every field is optional.
type Error struct {
	// Kind is one of the Err values, for [errors.Is].
	Kind error
	// Call is the vendor function that failed. Code is what it returned, and Status is the vendor's
	// name for that code.
	Call   string
	Code   int
	Status string
	// Detail says what went wrong, and Remedy what the user can do about it.
	Detail string
	Remedy string
	// Cause is the error underneath.
	Cause error
}

// Error gives the kind, the detail, the call, the cause and then the remedy.
func (e *Error) Error() string {
	var parts []string
	if e.Kind != nil {
		parts = append(parts, e.Kind.Error())
	}
	if e.Detail != "" {
		parts = append(parts, e.Detail)
	}
	if e.Call != "" {
		call := e.Call + " returned " + strconv.Itoa(e.Code)
		if e.Status != "" {
			call += " (" + e.Status + ")"
		}
		parts = append(parts, call)
	}
	if e.Cause != nil {
		parts = append(parts, e.Cause.Error())
	}
	text := strings.Join(parts, ": ")
	if e.Remedy != "" {
		text += "; " + e.Remedy
	}
	return text
}

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error {
	return slices.DeleteFunc([]error{e.Kind, e.Cause}, func(err error) bool { return err == nil })
}
