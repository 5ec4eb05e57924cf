// Package intercept is the core of intercept mode: the ledger of one device's
// dispatches, and the read barrier over it. It knows no vendor.
//
// Programs use package counters. Only that package can set up a Ledger, because
// its settings are internal.
//
// Every dispatch takes a ticket before it reaches the device, and gives it back
// after its values are added. A barrier takes a cut, the newest ticket, and
// returns when no ticket up to the cut is outstanding. A kernel that had
// finished had taken its ticket, so its values are then in the sums.
package intercept

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/claim"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/multi"
)

// Ledger keeps the outstanding tickets of one device, and folds each record
// into the accounts of the running sets as it arrives.
type Ledger struct {
	device driver.Device
	ranges bool
	hold   *claim.Hold
	flags  atomic.Uint32 // a driver.Flags, written under mu

	// The hold's turn covers these.
	interception driver.Interception
	layout       *driver.Layout

	mu      sync.Mutex // covers everything below, and the state of the accounts
	tickets tickets
	// An account that sums every thread is in everyone. A thread-scoped one is
	// in its thread's dispatch context, which exists only while it is needed.
	everyone []*ledgerAccount
	threads  map[driver.ThreadID][]*ledgerAccount
	waiters  []*waiter
	fault    error
	watch    watch
}

// New returns the ledger of a device that implements driver.Interceptor.
func New(device driver.Device, settings claim.Settings) *Ledger {
	l := &Ledger{device: device, ranges: device.Info().Ranges, threads: map[driver.ThreadID][]*ledgerAccount{}}
	l.hold = claim.New(settings, claim.Claim{Release: l.release, Settle: l.settle})
	l.watch.stalls = watchdog.NewTimer(l.checkStalls)
	l.watch.losses = watchdog.NewTimer(l.checkLosses)
	return l
}

// Open starts counting for one set. It counts one thread, or all if thread is
// 0. Rows may be nil. A failure leaves nothing behind and disturbs no other set.
func (l *Ledger) Open(ctx context.Context, counters []driver.Counter, thread driver.ThreadID, rows account.Rows) (account.Account, error) {
	a := newAccount(l, counters, thread, rows)
	err := l.hold.Join(ctx, func(ctx context.Context) error { return l.admit(ctx, a) })
	if err == nil {
		err = l.begin(ctx, a)
	}
	if err != nil {
		l.remove(a)
		err = multi.Join(err, l.hold.Leave(ctx, false))
		return nil, fmt.Errorf("%s: %w", l.hold.Name, err)
	}
	return a, nil
}

// begin opens the account's first epoch.
func (l *Ledger) begin(ctx context.Context, a *ledgerAccount) error {
	l.mu.Lock()
	cut := l.tickets.newest
	a.from = cut
	l.mu.Unlock()
	if l.ranges {
		// Launches must stop joining a range from before the epoch.
		if err := l.barrier(ctx, nil, cut); err != nil {
			return err
		}
	}
	return a.Sums(nil)
}

// admit configures the hardware for the running accounts and a new one.
func (l *Ledger) admit(ctx context.Context, a *ledgerAccount) error {
	l.mu.Lock()
	fault := l.fault
	var wanted []driver.Counter
	for other := range l.accounts {
		wanted = account.Union(wanted, other.counters)
	}
	l.mu.Unlock()
	if fault != nil {
		return fault
	}

	layout, err := l.layoutFor(account.Union(wanted, a.counters), len(wanted) > 0)
	if err != nil {
		return err
	}
	if l.interception == nil {
		interceptor, ok := l.device.(driver.Interceptor)
		if !ok {
			return &driver.Error{Kind: driver.ErrUnsupported, Detail: "the driver has no intercept mode", Remedy: "use sampling mode"}
		}
		interception, err := interceptor.Intercept(ctx, sink{l})
		if err != nil {
			return err
		}
		l.interception = interception
	}
	// The flags go up first, so that a driver sees them once it is configured.
	if err := l.add(a); err != nil {
		return err
	}
	if err := l.interception.Configure(ctx, layout); err != nil {
		l.remove(a)
		return err
	}
	l.layout = layout
	return nil
}

// layoutFor keeps the present layout if it will do. Counters that nobody wants
// can make reads dearer, so they stay only to spare running sets a switch.
func (l *Ledger) layoutFor(wanted []driver.Counter, shared bool) (*driver.Layout, error) {
	if l.layout != nil && (shared || len(wanted) == len(l.layout.Counters)) {
		if _, missing := account.Columns(nil, wanted, l.layout.Counters); missing == "" {
			return l.layout, nil
		}
	}
	if shared {
		if err := l.device.Check(wanted); err != nil {
			return nil, &driver.Error{Cause: err, Detail: "the set does not fit beside those that are running", Remedy: "stop one of them first"}
		}
	}
	return &driver.Layout{Counters: wanted}, nil
}

func (l *Ledger) release(ctx context.Context) error {
	if l.interception == nil {
		return nil
	}
	l.mu.Lock()
	busy := l.tickets.head != nil
	l.mu.Unlock()
	if busy {
		// A vendor may hang a kernel whose counters are taken from under it.
		return claim.ErrUnsettled
	}
	err := l.interception.Close(ctx)
	if !errors.Is(err, driver.ErrCaptureActive) {
		l.interception, l.layout = nil, nil
	}
	return err
}

func (l *Ledger) settle(ctx context.Context) error {
	l.mu.Lock()
	cut := l.tickets.newest
	l.mu.Unlock()
	err := l.barrier(ctx, nil, cut)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.tickets.within(0, cut) {
		return nil // whatever went wrong, nothing is in flight
	}
	return err
}

// Close drains the device and releases its counters. If ctx ends first, it
// abandons the outstanding tickets, says so, and lets the release go on until
// grace ends.
func (l *Ledger) Close(ctx, grace context.Context) error {
	err := l.hold.Close(ctx)
	l.mu.Lock()
	var abandoned error
	if l.tickets.head != nil {
		abandoned = fmt.Errorf("abandoned: %w", l.pendingError(0, l.tickets.newest, err))
	}
	l.fail(driver.ErrClosed)
	l.mu.Unlock()
	if err != nil {
		err = l.hold.CloseAgain(grace, err)
	}
	return multi.Join(abandoned, err)
}

// fail voids every ticket and makes err the answer to every later call.
func (l *Ledger) fail(err error) {
	if l.fault != nil {
		return
	}
	l.fault = err
	for a := range l.accounts {
		a.fail(err)
	}
	for _, w := range l.waiters {
		w.finish(err)
	}
	for l.tickets.head != nil {
		l.tickets.remove(l.tickets.head)
	}
	l.flags.Store(0)
	l.watch.stop()
}

// watch is the watchdog's state.
type watch struct {
	stalls, losses           *watchdog.Timer
	stallsArmed, lossesArmed bool
	// oldest is the oldest timed ticket at the last check, first seen so at since.
	oldest driver.Ticket
	since  time.Duration
}

func (w *watch) stop() {
	w.stalls.Stop()
	w.losses.Stop()
	w.stallsArmed, w.lossesArmed = false, false
}
