//go:build !linux

package poller

import "time"

// shortSleep never sleeps on this platform, so the caller always uses a Go timer.
func shortSleep(time.Duration) bool { return false }
