package intercept

import (
	"cmp"
	"context"
	"errors"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// waiter is one barrier in progress. It waits for the tickets after from, up to and including cut.
type waiter struct {
	account   *ledgerAccount // the account whose failure ends the wait, or nil
	from, cut driver.Ticket
	done      chan struct{} // closed when the wait is over
	// kernelWait is told when the caller's own kernels run. It is nil unless the caller is timed.
	kernelWait *account.KernelWait

	// The ledger's mutex covers the rest.
	outstanding int         // how many of its tickets are outstanding
	running     int         // how many of those are in the stage driver.Running
	ownRunning  int         // how many of those are the caller's own work
	changed     worker.Cond // broadcast when running reaches 0, and when the wait is over
	over        bool
	err         error
}

func (w *waiter) finishLocked(err error) {
	if !w.over {
		w.over, w.err = true, err
		close(w.done)
		w.changed.BroadcastLocked()
	}
}

func (w *waiter) waitsFor(e *entry) bool { return w.from < e.ticket && e.ticket <= w.cut }

// stageChangesLocked updates the count of running tickets for one that is about to enter a stage.
func (w *waiter) stageChangesLocked(e *entry, stage driver.Stage) {
	switch {
	case !w.waitsFor(e):
	case stage == driver.Running:
		w.addRunningLocked(e, 1)
	case e.launch.Stage == driver.Running:
		w.addRunningLocked(e, -1)
		if w.running == 0 {
			w.changed.BroadcastLocked()
		}
	}
}

// addRunningLocked counts a ticket into the running ones if change is 1, and out if it is -1.
func (w *waiter) addRunningLocked(e *entry, change int) {
	w.running += change
	if a := w.account; a == nil || a.thread == 0 || a.thread == e.launch.Thread {
		w.ownRunning += change
		if w.ownRunning == max(change, 0) { // the first has begun to run, or the last has ended
			w.kernelWait.Add(change)
		}
	}
}

// ticketReturnsLocked updates the counts for a ticket that is about to leave the ledger.
func (w *waiter) ticketReturnsLocked(e *entry) {
	if w.waitsFor(e) {
		w.stageChangesLocked(e, driver.Finished)
		w.outstanding--
		if w.outstanding == 0 {
			w.finishLocked(nil)
		}
	}
}

// barrier returns when no ticket up to cut is outstanding. Given an account, it ignores the tickets
// from before the account's epoch. It follows those very tickets, because records arrive out of
// order: if it merely counted records, a later one could be taken for an earlier one.
func (l *Ledger) barrier(ctx context.Context, a *ledgerAccount, cut driver.Ticket) error {
	kernelWait := account.KernelWaitOf(ctx)
	w, err := l.addWaiter(a, cut, kernelWait)
	kernelWait.Add(0)
	if w == nil {
		return err
	}
	err = l.synchronize(ctx, w)
	if err == nil {
		err = l.flush(ctx, w)
	}
	if err == nil {
		err = drain(ctx, w)
	}
	return l.removeWaiter(ctx, w, err)
}

// addWaiter begins a barrier. It returns no waiter after a failure, or if nothing is outstanding.
func (l *Ledger) addWaiter(a *ledgerAccount, cut driver.Ticket, kernelWait *account.KernelWait) (*waiter, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from, err := driver.Ticket(0), l.fault
	if a != nil {
		from, err = a.from, a.Err
	}
	if err != nil || !l.tickets.anyBetween(from, cut) {
		return nil, err
	}
	w := &waiter{account: a, from: from, cut: cut, done: make(chan struct{}), kernelWait: kernelWait}
	now := watchdog.Now()
	for e := range l.tickets.between(from, cut) {
		e.seen = cmp.Or(e.seen, now)
		w.outstanding++
		if e.launch.Stage == driver.Running {
			w.addRunningLocked(e, 1)
		}
	}
	l.waiters = append(l.waiters, w)
	return w, nil
}

// synchronize is the first step of a barrier. It waits for the kernels up to the cut to finish.
func (l *Ledger) synchronize(ctx context.Context, w *waiter) error {
	err := l.callDriver(ctx, w, "synchronize", func(ctx context.Context) error {
		return l.interception.Synchronize(ctx, w.cut)
	})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return w.changed.WaitLocked(ctx, &l.mu, func() bool { return w.running == 0 || w.over })
}

// flush is the second step, in which the driver hands over the records that it holds. A slow kernel
// can no longer explain a record that is missing after this, so such a record gets a time limit.
func (l *Ledger) flush(ctx context.Context, w *waiter) error {
	return l.callDriver(ctx, w, "flush", func(ctx context.Context) error {
		if err := l.interception.Flush(ctx); err != nil {
			return err
		}
		l.markFlushed(w.from, w.cut)
		return nil
	})
}

// drain is the third step. It waits for the records that are still on their way through the
// vendor's software. Without it, a read could miss a kernel that has finished.
func drain(ctx context.Context, w *waiter) error {
	select {
	case <-w.done:
		return nil
	case <-ctx.Done():
		return worker.Why(ctx)
	}
}

// callDriver makes a driver call for a waiter, unless its tickets have all come back by then. If
// the call fails, those tickets are lost, even if the waiter has given up in the meantime. A call
// that is merely refused during a graph capture loses nothing, since it can be made again later.
func (l *Ledger) callDriver(ctx context.Context, w *waiter, what string, call func(context.Context) error) error {
	select {
	case <-w.done:
		return nil
	default:
	}
	return l.claim.Call(ctx, w.done, what, func(ctx context.Context) error {
		if !l.outstanding(w.from, w.cut) || l.interception == nil {
			return nil
		}
		err := worker.Guard(what, func() error { return call(ctx) })
		if err == nil || errors.Is(err, driver.ErrCaptureActive) {
			return err
		}
		// A range that could not be closed would go on swallowing launches, so the device fails.
		if l.ranges || errors.Is(err, driver.ErrDeviceFault) {
			sink{l}.Fail(err)
			return nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for e := range l.tickets.between(w.from, w.cut) {
			l.giveUpLocked(e, l.lostErrorLocked(e, err))
		}
		return nil
	})
}

// removeWaiter ends a barrier whose steps returned err. If the last ticket has come back by now,
// the sums are complete, so a deadline or a capture that ended a step no longer matters.
func (l *Ledger) removeWaiter(ctx context.Context, w *waiter, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters = without(l.waiters, w)
	if w.ownRunning > 0 {
		w.kernelWait.Add(-1)
	}
	switch {
	case w.over:
		return w.err
	case err != nil && ctx.Err() != nil:
		return l.pendingErrorLocked(w.from, w.cut, err)
	default:
		return err
	}
}
