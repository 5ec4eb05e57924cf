// Package gpuevent records and reads events on the streams of CUDA, HIP and
// emu. It reports facts, and package poller decides what they mean.
//
// Errors wrap ErrDeviceFault if the device will not recover, and
// ErrCaptureActive if a graph capture is in the way.
package gpuevent

import (
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// Device is a context, whose events can be recorded on any of its queues. Two
// values are equal if they are the same context.
type Device interface {
	// Run calls f on a thread that may use the methods of the device's events,
	// and that the vendor has been asked to exempt from other threads' captures.
	Run(f func()) error
}

// Queue is a stream.
type Queue interface {
	Device() Device
	// Name is for people, as in "cuda stream 0x5a10".
	Name() string
	// Record puts an event behind the work queued so far. It makes one if reuse
	// is nil. The caller owns the event returned, even with an error. On a
	// stream that is capturing it records nothing.
	Record(reuse Event) (Event, error)
	// Close gives up what the Queue holds. The stream remains its owner's.
	Close() error
}

// Event is a point in a stream. Its methods are called within Device.Run.
type Event interface {
	// Reached does not wait. Vendors call an event reached that was never recorded.
	Reached() (bool, error)
	// Since is the device's time from one reached event to this one.
	Since(earlier Event) (time.Duration, error)
	Destroy() error
}

var errCapturing = &driver.Error{
	Kind: driver.ErrCaptureActive, Detail: "work on this stream goes into a graph and does not run",
	Remedy: "put the span around the graph's launch",
}
