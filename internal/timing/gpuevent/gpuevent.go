// Package gpuevent times work on the streams of CUDA, HIP and emu, for package poller. A stream is
// a queue of GPU work. An event here is not a counter event, but a marker that is put into a
// stream. The GPU notes the time at which it reaches the marker.
//
// Errors wrap [driver.ErrDeviceFault] if the device will not recover, and [driver.ErrCaptureActive]
// if a capture prevents the call.
package gpuevent

import (
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// Device is a context: a program's state on one GPU. An event can be recorded on any queue of the
// Device that it was made on. Two values are equal if they are the same context.
type Device interface {
	// Run calls f on a thread that is set up to use the device's events without invalidating a
	// capture on another thread.
	Run(f func()) error
}

// Queue is a stream.
type Queue interface {
	Device() Device
	// Name describes the stream for messages, as in "cuda stream 0x5a10".
	Name() string
	// Record puts an event behind the work queued so far. It uses reuse, or makes an event if that
	// is nil. The caller owns the returned event, even after an error. It fails during a capture of
	// the stream.
	Record(reuse Event) (Event, error)
	// Close frees what the Queue itself holds. It does not destroy the stream.
	Close() error
}

// Event is a point in a stream. Its methods must be called inside [Device.Run].
type Event interface {
	// Reached reports whether the GPU has reached the event, without waiting. The vendors also
	// report true for an event that was never recorded.
	Reached() (bool, error)
	// Since returns the GPU's time from an earlier event to this one. Both must have been reached.
	Since(earlier Event) (time.Duration, error)
	Destroy() error
}

var errCapturing = &driver.Error{
	Kind: driver.ErrCaptureActive, Detail: "work on this stream goes into a graph and does not run",
	Remedy: "put the span around the graph's launch",
}
