// Package watchdog times outstanding work on a clock that stands still during
// a graph capture. Work cannot be checked on then, so time spent there must not
// count against it. A caller's own deadline never uses this clock.
package watchdog

import (
	"sync"
	"time"

	"github.com/wavecount/wavecount/internal/core/capture"
)

const (
	// DefaultTimeout is how long work may make no progress.
	DefaultTimeout = 10 * time.Minute
	// DefaultLostAfter is how long a record may trail a synchronize and flush.
	DefaultLostAfter = 5 * time.Second

	// recheck bounds how often a timer that is due wakes during a capture.
	recheck = 10 * time.Millisecond
)

// Now reads the watchdog's clock.
func Now() time.Duration { return capture.Clock() }

// Timer calls a function once a time has passed on the watchdog's clock. It has
// no goroutine, and nothing wakes while it is not armed.
type Timer struct {
	f func()

	mu    sync.Mutex // covers the fields below
	timer *time.Timer
	armed bool
	due   time.Duration
}

// NewTimer returns a timer that is not armed. It calls f without any lock held.
func NewTimer(f func()) *Timer { return &Timer{f: f} }

// Arm starts the timer, or restarts it.
func (t *Timer) Arm(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed, t.due = true, Now()+d
	if t.timer == nil {
		t.timer = time.AfterFunc(d, t.fire)
	} else {
		t.timer.Reset(d)
	}
}

// Stop disarms the timer. A call of f that has begun goes on.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed = false
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (t *Timer) fire() {
	t.mu.Lock()
	left := t.due - Now()
	expired := t.armed && left <= 0
	if expired {
		t.armed = false
	} else if t.armed {
		t.timer.Reset(max(left, recheck))
	}
	t.mu.Unlock()
	if expired {
		t.f()
	}
}
