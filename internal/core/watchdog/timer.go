package watchdog

import (
	"sync"
	"time"
)

// minRetry keeps a timer that is almost due from spinning while a capture stops the clock.
const minRetry = 10 * time.Millisecond

// Timer runs a check once a time has passed on the watchdog's clock. It has no goroutine, and
// nothing wakes while it is not armed.
type Timer struct {
	check  func() error
	report func(error)

	mu    *sync.Mutex // the owner's, which covers the fields below
	timer *time.Timer
	armed bool
	due   time.Duration
}

// NewTimer returns a timer that is not armed. When it expires, it calls check with mu held. If
// that returns an error, it passes the error to report once mu is unlocked again.
func NewTimer(mu *sync.Mutex, check func() error, report func(error)) *Timer {
	return &Timer{mu: mu, check: check, report: report}
}

// ArmLocked makes the timer expire after d, unless it is armed already.
func (t *Timer) ArmLocked(d time.Duration) {
	if t.armed {
		return
	}
	t.armed, t.due = true, Now()+d
	if t.timer == nil {
		t.timer = time.AfterFunc(d, t.fire)
	} else {
		t.timer.Reset(d)
	}
}

// ArmedLocked reports whether the timer is armed.
func (t *Timer) ArmedLocked() bool { return t.armed }

// StopLocked disarms the timer.
func (t *Timer) StopLocked() {
	if t.armed {
		t.armed = false
		t.timer.Stop()
	}
}

func (t *Timer) fire() {
	var err error
	t.mu.Lock()
	if left := t.due - Now(); t.armed && left > 0 {
		t.timer.Reset(max(left, minRetry))
	} else if t.armed {
		t.armed = false
		err = t.check()
	}
	t.mu.Unlock()
	if err != nil {
		t.report(err)
	}
}
