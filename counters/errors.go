package counters

import (
	"errors"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// The kinds of failure, for errors.Is. The errors that are returned wrap them,
// and add the cause and the remedy.
var (
	// ErrInvalidName means that an event name is malformed.
	ErrInvalidName = driver.ErrInvalidName
	// ErrUnknownEvent means that the device has no event of that name.
	ErrUnknownEvent = driver.ErrUnknownEvent
	// ErrNoDevice means that the machine lacks the backend or the device.
	ErrNoDevice = driver.ErrNoDevice
	// ErrUnsupported means that the platform, the installation or the mode
	// cannot give a right answer. It is errors.ErrUnsupported.
	ErrUnsupported = driver.ErrUnsupported
	// ErrConflict means that events do not fit the hardware together, in one
	// set or beside the running sets, or that a set has the event already.
	ErrConflict = driver.ErrConflict
	// ErrBusy means that another profiler holds the counters.
	ErrBusy = driver.ErrBusy
	// ErrPermission means that the user may not read the counters.
	ErrPermission = driver.ErrPermission
	// ErrTooLate means that the GPU runtime started before Open.
	ErrTooLate = driver.ErrTooLate
	// ErrCaptureActive means that the call would have broken an open graph
	// capture. Nothing has changed, and the call works once the capture ends.
	// Only Stop goes ahead regardless, with the values that it has.
	ErrCaptureActive = driver.ErrCaptureActive

	// ErrLost means that counts are missing. It lasts until the next Start.
	ErrLost = driver.ErrLost
	// ErrStalled means that the watchdog gave up on work that made no
	// progress. It lasts until the next Start.
	ErrStalled = driver.ErrStalled
	// ErrUnattributed means that a thread-scoped set may lack work that could
	// not be tied to a thread. It lasts until the next Start.
	ErrUnattributed = driver.ErrUnattributed
	// ErrDeviceFault means that a kernel or the device faulted. It lasts.
	ErrDeviceFault = driver.ErrDeviceFault

	// ErrRunning means that the call needs a stopped set.
	ErrRunning = errors.New("the event set is running")
	// ErrNotRunning means that the call needs a running set.
	ErrNotRunning = errors.New("the event set is not running")
	// ErrInvalidArgument means that an argument or option makes no sense.
	ErrInvalidArgument = errors.New("invalid argument")
	// ErrClosed means that the set or its library has been closed.
	ErrClosed = driver.ErrClosed
)

// PendingError says which dispatches were still outstanding when a call in
// intercept mode gave up. It wraps the context's error. Unless that call
// was Stop, nothing is lost: a later call waits for them again.
type PendingError = account.PendingError

// PendingDispatch is one of the dispatches of a PendingError.
type PendingDispatch = account.Dispatch

func invalid(detail, remedy string) error {
	return &driver.Error{Kind: ErrInvalidArgument, Detail: detail, Remedy: remedy}
}
