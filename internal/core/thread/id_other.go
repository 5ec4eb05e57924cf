//go:build !linux

package thread

import "github.com/wavecount/wavecount/counters/driver"

// ID returns 0, which means that the thread is not known. Threads are told apart only on Linux.
func ID() driver.ThreadID { return 0 }
