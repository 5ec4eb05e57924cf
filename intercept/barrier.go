package intercept

import (
	"context"
	"errors"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// waiter is one barrier in progress. The ledger's mutex covers its fields.
type waiter struct {
	account   *ledgerAccount // nil if no account's failure concerns it
	from, cut driver.Ticket

	outstanding int           // tickets of (from, cut] that are not back
	running     int           // those of them whose work has not ended
	quiet       chan struct{} // gets a token when running reaches 0
	done        chan struct{} // closed by finish
	over        bool
	err         error
}

func (w *waiter) finish(err error) {
	if !w.over {
		w.over, w.err = true, err
		close(w.done)
	}
}

// moved notes that a ticket began or ceased to be running.
func (w *waiter) moved(ticket driver.Ticket, running bool) {
	switch {
	case ticket <= w.from || ticket > w.cut:
	case running:
		w.running++
	default:
		if w.running--; w.running == 0 {
			select {
			case w.quiet <- struct{}{}:
			default:
			}
		}
	}
}

func (w *waiter) retired(e *entry) {
	if e.ticket <= w.from || e.ticket > w.cut {
		return
	}
	if e.launch.Stage == driver.Running {
		w.moved(e.ticket, false)
	}
	if w.outstanding--; w.outstanding == 0 {
		w.finish(nil)
	}
}

// barrier returns when every ticket up to cut is back: those of the account's
// epoch, or with no account, all. It counts exactly those tickets, because a
// count of all records would let a later one stand in for an earlier one.
func (l *Ledger) barrier(ctx context.Context, a *ledgerAccount, cut driver.Ticket) error {
	w, err := l.enlist(a, cut)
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
	return l.dismiss(ctx, w, err)
}

// enlist returns no waiter if there is nothing to wait for.
func (l *Ledger) enlist(a *ledgerAccount, cut driver.Ticket) (*waiter, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from, err := driver.Ticket(0), l.fault
	if a != nil {
		from, err = a.from, a.err
	}
	if err != nil || !l.tickets.within(from, cut) {
		return nil, err
	}
	w := &waiter{account: a, from: from, cut: cut, quiet: make(chan struct{}, 1), done: make(chan struct{})}
	now := watchdog.Now()
	for e := range l.tickets.between(from, cut) {
		e.notice(now)
		w.outstanding++
		if e.launch.Stage == driver.Running {
			w.running++
		}
	}
	l.waiters = append(l.waiters, w)
	return w, nil
}

// synchronize is the first step: it waits for the work up to the cut to end.
func (l *Ledger) synchronize(ctx context.Context, w *waiter) error {
	err := l.ask(ctx, w, "synchronize", func(ctx context.Context) error {
		return l.interception.Synchronize(ctx, w.cut)
	})
	for err == nil {
		l.mu.Lock()
		ended := w.running == 0 || w.over
		l.mu.Unlock()
		if ended {
			break
		}
		select {
		case <-w.quiet:
		case <-w.done:
		case <-ctx.Done():
			err = worker.Why(ctx)
		}
	}
	return err
}

// flush is the second step: the driver hands over what it holds. From then on
// a missing record is late, and no longer the sign of a slow kernel.
func (l *Ledger) flush(ctx context.Context, w *waiter) error {
	return l.ask(ctx, w, "flush", func(ctx context.Context) error {
		if err := l.interception.Flush(ctx); err != nil {
			return err
		}
		l.markFlushed(w.from, w.cut)
		return nil
	})
}

// drain is the third step, and the one that closes the race: it waits for the
// records that are still on their way.
func drain(ctx context.Context, w *waiter) error {
	select {
	case <-w.done:
		return nil
	case <-ctx.Done():
		return worker.Why(ctx)
	}
}

// ask makes a driver call for a waiter that still needs it. If the call fails,
// the waiter's tickets are lost, even when the waiter has given up by then.
func (l *Ledger) ask(ctx context.Context, w *waiter, what string, call func(context.Context) error) error {
	select {
	case <-w.done:
		return nil
	default:
	}
	return l.hold.Do(ctx, w.done, what, func(ctx context.Context) error {
		l.mu.Lock()
		needed := l.tickets.within(w.from, w.cut)
		l.mu.Unlock()
		if !needed || l.interception == nil {
			return nil
		}
		err := worker.Guard(what, func() error { return call(ctx) })
		if err == nil || errors.Is(err, driver.ErrCaptureActive) {
			return err
		}
		// Launches might go on joining a range that was given up but not closed.
		if l.ranges || errors.Is(err, driver.ErrDeviceFault) {
			sink{l}.Fail(err)
			return nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for e := range l.tickets.between(w.from, w.cut) {
			l.void(e, l.lost(e, err))
		}
		return nil
	})
}

// dismiss ends a barrier. Tickets that came back at the last moment win over a
// deadline, and over a capture that began after they were collected.
func (l *Ledger) dismiss(ctx context.Context, w *waiter, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w })
	switch {
	case w.over:
		return w.err
	case err != nil && ctx.Err() != nil:
		return l.pendingError(w.from, w.cut, err)
	default:
		return err
	}
}
