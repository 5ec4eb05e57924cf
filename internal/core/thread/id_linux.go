package thread

import (
	"syscall"

	"github.com/wavecount/wavecount/counters/driver"
)

// ID returns the calling OS thread. It stays true only for a goroutine that is
// locked to its thread, as every goroutine inside a C callback is.
func ID() driver.ThreadID { return driver.ThreadID(syscall.Gettid()) }
