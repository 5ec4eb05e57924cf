package account

import (
	"fmt"
	"strings"
	"time"
)

// PendingError says what a barrier was still waiting for when it gave up.
type PendingError struct {
	// Device names the device, as in "cuda device 0".
	Device string
	// Count is how many dispatches were pending. On NVIDIA a range of launches
	// counts as one.
	Count int
	// Oldest describes the first few of them.
	Oldest []Dispatch
	// Cause is why the wait ended, usually a context's error.
	Cause error
}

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

// Dispatch is a launch whose counts have not arrived.
type Dispatch struct {
	// Kernel is empty, and Thread 0, where the driver did not say.
	Kernel string
	Thread int
	// Age is how long it has been pending at least, not counting captures.
	Age time.Duration
	// Finished says that the kernel has ended and only its record is missing.
	Finished bool
}

func (d Dispatch) String() string {
	text := "unnamed work"
	if d.Kernel != "" {
		text = fmt.Sprintf("kernel %q", d.Kernel)
	}
	if d.Thread != 0 {
		text += fmt.Sprintf(" from thread %d", d.Thread)
	}
	state := "not finished"
	if d.Finished {
		state = "finished but without a record"
	}
	if d.Age > 0 {
		state += fmt.Sprintf(" after %v", d.Age.Round(time.Millisecond))
	}
	return text + ", " + state
}
