// Package watchdog decides when work has stalled, for everything that waits for a GPU.
//
// It measures time on a clock that stands still during a graph capture. Work cannot be checked on
// then, so that time must not count against it. A caller's own deadline never uses this clock.
package watchdog

import (
	"time"

	"github.com/wavecount/wavecount/internal/core/capture"
)

const (
	// DefaultTimeout is how long work may make no progress.
	DefaultTimeout = 10 * time.Minute
	// DefaultLostAfter is how long a finished kernel's counts may take to arrive once the driver
	// has been asked for them.
	DefaultLostAfter = 5 * time.Second
	// ChecksPerTimeout is how often a [Watchdog] has its owner look at the work in each timeout. A
	// stall is reported one check late at most.
	ChecksPerTimeout = 8
)

// Now reads the watchdog's clock.
func Now() time.Duration { return capture.Clock() }

// Watchdog watches one queue of work. The queue has stalled when the same item has been its oldest
// for the whole timeout. So a long queue that moves is no stall, however long its newest item has
// waited, but one item that hangs is, however many others overtake it.
//
// The owner calls its methods one at a time, and with the timer's mutex held if there is a timer.
type Watchdog struct {
	// Timeout is how long an item may stay the oldest. Zero means that nothing ever stalls.
	Timeout time.Duration
	// Timer is kept armed while there is work, and its function must call [Watchdog.Observe]. An
	// owner that looks at its queue regularly anyway leaves it nil.
	Timer *Timer

	oldest uint64
	since  time.Duration // when Observe was first given that item
}

// Wake makes sure that the timer is armed, for new work. Unlike [Watchdog.Observe] it is cheap
// enough for every launch, since it reads no clock if the timer is armed already.
func (w *Watchdog) Wake() {
	if !w.Timer.ArmedLocked() && w.Timeout > 0 {
		w.Timer.ArmLocked(w.Timeout / ChecksPerTimeout)
	}
}

// Observe takes a number that identifies the oldest unfinished item, or 0 if there is none. It
// returns how long that item has been the oldest, and whether this amounts to a stall.
func (w *Watchdog) Observe(oldest uint64) (waited time.Duration, stalled bool) {
	if oldest == 0 {
		w.oldest = 0
		return 0, false
	}
	now := Now()
	if oldest != w.oldest {
		w.oldest, w.since = oldest, now
	}
	waited = now - w.since
	if w.Timer != nil && w.Timeout > 0 {
		// The next check comes early if the timeout runs out before it.
		w.Timer.ArmLocked(min(w.Timeout/ChecksPerTimeout, w.Timeout-waited%w.Timeout))
	}
	return waited, w.Timeout > 0 && waited >= w.Timeout
}
