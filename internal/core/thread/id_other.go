//go:build !linux

package thread

import "github.com/wavecount/wavecount/counters/driver"

// ID returns 0, for not known: threads are told apart on Linux only.
func ID() driver.ThreadID { return 0 }
