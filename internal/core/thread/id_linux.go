package thread

import (
	"syscall"

	"github.com/wavecount/wavecount/counters/driver"
)

// ID returns the ID of the calling OS thread. The answer stays valid only for a goroutine that is
// locked to its thread, as every goroutine is while it runs a callback from C.
func ID() driver.ThreadID { return driver.ThreadID(syscall.Gettid()) }
