package counters

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// These are the kinds of failure, for use with [errors.Is]. The errors that calls return wrap them,
// and add the cause and the remedy.
var (
	// ErrInvalidName means that an event name is malformed.
	ErrInvalidName = driver.ErrInvalidName
	// ErrUnknownEvent means that the device has no event of that name.
	ErrUnknownEvent = driver.ErrUnknownEvent
	// ErrNoDevice means that the machine lacks the backend or the device.
	ErrNoDevice = driver.ErrNoDevice
	// ErrUnsupported means that the platform, the installation or the mode cannot give a right
	// answer. It is [errors.ErrUnsupported].
	ErrUnsupported = driver.ErrUnsupported
	// ErrConflict means that the hardware cannot count some events together, in one set or beside
	// the running sets, or that a set has the event already.
	ErrConflict = driver.ErrConflict
	// ErrBusy means that another profiler holds the counters.
	ErrBusy = driver.ErrBusy
	// ErrPermission means that the user may not read the counters.
	ErrPermission = driver.ErrPermission
	// ErrTooLate means that the GPU runtime started before [Open] was called.
	ErrTooLate = driver.ErrTooLate
	// ErrCaptureActive means that the call would have broken an open graph capture. Nothing has
	// changed, and the call works once the capture ends. Only [EventSet.Stop] goes ahead
	// regardless, with the values that it has.
	ErrCaptureActive = driver.ErrCaptureActive

	// ErrLost means that counts are missing. The set returns it until its next [EventSet.Start].
	ErrLost = driver.ErrLost
	// ErrStalled means that the watchdog gave up on work that made no progress (see
	// [WithWatchdog]). The set returns it until its next [EventSet.Start].
	ErrStalled = driver.ErrStalled
	// ErrUnattributed means that a set that counts one thread may lack work whose thread is not
	// known. The set returns it until its next [EventSet.Start].
	ErrUnattributed = driver.ErrUnattributed
	// ErrDeviceFault means that a kernel or the device faulted. The device returns it from then on.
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

// PendingError says which dispatches were still outstanding when a call in intercept mode gave up.
// Unless that call was [EventSet.Stop], nothing is lost, and a later call waits for them again.
type PendingError struct {
	// Device names the device, as in "cuda device 0".
	Device string
	// Count is how many dispatches were pending. On NVIDIA a range of launches counts as one.
	Count int
	// Oldest describes the first few of them.
	Oldest []PendingDispatch
	// Cause is why the wait ended, which is usually a context's error.
	Cause error
}

func newPendingError(device string, count int, oldest []account.Dispatch, cause error) error {
	e := &PendingError{Device: device, Count: count, Cause: cause}
	for _, d := range oldest {
		e.Oldest = append(e.Oldest, PendingDispatch(d))
	}
	return e
}

// Error names the device, the oldest dispatches and the cause.
func (e *PendingError) Error() string {
	described := make([]string, len(e.Oldest))
	for i, d := range e.Oldest {
		described[i] = d.String()
	}
	if more := e.Count - len(e.Oldest); more > 0 {
		described = append(described, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("%s: %d pending (%s): %v", e.Device, e.Count, strings.Join(described, "; "), e.Cause)
}

// Unwrap returns the cause.
func (e *PendingError) Unwrap() error { return e.Cause }

// PendingDispatch is a launch whose counts have not arrived, as listed in a [PendingError].
type PendingDispatch struct {
	// Kernel is the kernel's name, or empty if the driver did not say.
	Kernel string
	// Thread is the ID of the OS thread that launched it, or 0 if the driver did not say.
	Thread int
	// Age is a lower bound on how long it has been pending, not counting time in graph captures.
	Age time.Duration
	// Finished says that the kernel has ended, and only its counts are missing.
	Finished bool
}

// String describes the dispatch, as in: kernel "spin" from thread 4711, not finished after 2s.
func (d PendingDispatch) String() string { return account.Dispatch(d).String() }

func invalid(detail, remedy string) error {
	return &driver.Error{Kind: ErrInvalidArgument, Detail: detail, Remedy: remedy}
}
