package poller

import (
	"syscall"
	"time"
)

// shortSleep sleeps and returns true if d is too short for a Go timer, which an idle process rounds
// up to a whole millisecond. Otherwise it returns false at once.
func shortSleep(d time.Duration) bool {
	if d >= 2*time.Millisecond {
		return false
	}
	length := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&length, nil) // a signal only brings the next poll forward
	return true
}
