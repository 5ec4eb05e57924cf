package intercept

import (
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/watchdog"
)

const (
	// checksPerTimeout sets how late a stall may be reported: by one check.
	checksPerTimeout = 8
	// listedPending bounds the dispatches that an error describes.
	listedPending = 8
)

// notice starts the ticket's clock, unless it is running already.
func (e *entry) notice(now time.Duration) {
	if e.seen == 0 {
		e.seen = now
	}
}

func (e *entry) pending() account.Dispatch {
	d := account.Dispatch{Kernel: e.kernel(), Thread: int(e.launch.Thread), Finished: e.launch.Stage == driver.Finished}
	if e.seen != 0 {
		d.Age = watchdog.Now() - e.seen
	}
	return d
}

func (l *Ledger) pendingError(from, cut driver.Ticket, cause error) error {
	err := &account.PendingError{Device: l.hold.Name, Cause: cause}
	for e := range l.tickets.between(from, cut) {
		if err.Count++; err.Count <= listedPending {
			err.Oldest = append(err.Oldest, e.pending())
		}
	}
	return err
}

func (l *Ledger) armStalls() {
	l.watch.stallsArmed = true
	if l.hold.Watchdog > 0 {
		l.watch.stalls.Arm(l.hold.Watchdog / checksPerTimeout)
	}
}

// checkStalls watches the oldest ticket. A long queue that moves is no stall,
// however old its newest ticket grows; one kernel that hangs is, however busy
// the other streams are.
func (l *Ledger) checkStalls() {
	l.report(func(now time.Duration) (first error) {
		l.watch.stallsArmed = false
		var oldest *entry
		for e := range l.tickets.between(0, never) {
			if e.launch.Stage != driver.Held {
				if e.notice(now); oldest == nil {
					oldest = e
				}
			}
		}
		if oldest == nil {
			return nil
		}
		l.armStalls()
		if oldest.ticket != l.watch.oldest {
			l.watch.oldest, l.watch.since = oldest.ticket, now
		}
		if now-max(l.watch.since, oldest.seen) < l.hold.Watchdog {
			return nil
		}
		// Whatever has queued behind it for as long is given up with it.
		first = l.stalled(oldest)
		for e := range l.tickets.between(0, never) {
			if e.launch.Stage != driver.Held && now-e.seen >= l.hold.Watchdog {
				l.void(e, first)
			}
		}
		return first
	})
}

func (l *Ledger) stalled(e *entry) error {
	if e.launch.Stage == driver.Finished {
		return l.lost(e, nil)
	}
	return &driver.Error{
		Kind: driver.ErrStalled, Detail: l.hold.Name + ": " + e.pending().String(),
		Remedy: "count persistent or co-dependent kernels in sampling mode, or raise the timeout with WithWatchdog",
	}
}

// markFlushed starts the time within which the records must arrive.
func (l *Ledger) markFlushed(from, cut driver.Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := watchdog.Now()
	for e := range l.tickets.between(from, cut) {
		if e.flushed == 0 {
			e.flushed = now
		}
		if !l.watch.lossesArmed {
			l.watch.lossesArmed = true
			l.watch.losses.Arm(l.hold.LostAfter)
		}
	}
}

func (l *Ledger) checkLosses() {
	l.report(func(now time.Duration) (first error) {
		var next time.Duration
		for e := range l.tickets.between(0, never) {
			if e.flushed == 0 {
				continue
			}
			if left := e.flushed + l.hold.LostAfter - now; left > 0 {
				if next == 0 || left < next {
					next = left
				}
				continue
			}
			err := l.lost(e, fmt.Errorf("no record came within %v of the synchronize", l.hold.LostAfter))
			if l.void(e, err); first == nil {
				first = err
			}
		}
		if l.watch.lossesArmed = next > 0; next > 0 {
			l.watch.losses.Arm(next)
		}
		return first
	})
}

// report runs a check under the mutex and tells its finding outside it.
func (l *Ledger) report(check func(now time.Duration) error) {
	l.mu.Lock()
	err := check(watchdog.Now())
	l.mu.Unlock()
	if err != nil {
		l.hold.Workers.Report(err)
	}
}
