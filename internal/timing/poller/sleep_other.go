//go:build !linux

package poller

import "time"

// shortSleep leaves every pause to a timer.
func shortSleep(time.Duration) bool { return false }
