// Package intercept is the core of intercept mode, which counts the kernels (GPU functions) that
// this process launches. It has the ledger of one device's dispatches and the read barrier over
// that ledger, and knows no vendor.
//
// Programs use package counters. Only that package can set up a [Ledger], because its settings are
// internal.
//
// A driver reports what a dispatch counted in a [driver.Record], which can arrive well after the
// kernel has finished. So every dispatch takes a numbered ticket before it reaches the device, and
// the ticket is outstanding until its record has been added to the sums. A barrier takes a cut,
// which is the newest ticket, and returns when no ticket up to the cut is outstanding. A kernel
// that had finished had taken its ticket, so its values are then in the sums.
package intercept

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/claim"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

// Ledger keeps the outstanding tickets of one device, and adds each record to the accounts of the
// running sets as it arrives.
type Ledger struct {
	device driver.Device
	ranges bool // a ticket stands for a range of launches, as on NVIDIA
	claim  *claim.Claim
	flags  atomic.Uint32 // a driver.Flags, written with mu held
	// batcher is the interception, while the counters are taken by one that reports in batches.
	batcher atomic.Pointer[driver.Batcher]

	// These are used only within the claim's driver calls, which run one at a time.
	interception driver.Interception     // nil while the counters are not taken
	endContext   context.CancelCauseFunc // ends the context that the interception was made with
	layout       *driver.Layout

	mu       sync.Mutex // covers the fields below, and the state of the accounts and waiters
	tickets  tickets
	accounts []*ledgerAccount
	// These two divide the accounts, so that a record visits only those that count its thread.
	anyThread []*ledgerAccount
	byThread  map[driver.ThreadID][]*ledgerAccount
	waiters   []*waiter
	fault     error // a failure of the whole device, which every later call returns
	stalls    watchdog.Watchdog
	losses    *watchdog.Timer // expires when the record of a finished kernel is overdue
}

// New returns the ledger of a device that implements [driver.Interceptor].
func New(device driver.Device, settings claim.Settings) *Ledger {
	l := &Ledger{device: device, ranges: device.Info().Ranges, byThread: map[driver.ThreadID][]*ledgerAccount{}}
	l.claim = claim.New(settings, l.release, l.drainAll)
	l.stalls = watchdog.Watchdog{Timeout: settings.Watchdog, Timer: watchdog.NewTimer(&l.mu, l.checkStallsLocked, settings.Workers.Report)}
	l.losses = watchdog.NewTimer(&l.mu, l.checkLossesLocked, settings.Workers.Report)
	return l
}

// Open starts counting for one set. It counts the launches of one thread, or of all if thread is 0.
// Rows may be nil. A failure leaves nothing behind and disturbs no other set.
func (l *Ledger) Open(ctx context.Context, counters []driver.Counter, thread driver.ThreadID, rows account.Rows) (account.Account, error) {
	a := newAccount(l, counters, thread, rows)
	err := l.claim.Join(ctx, func(work context.Context) error { return l.configure(work, ctx, a) })
	if err == nil {
		err = l.beginFirstEpoch(ctx, a)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.claim.Name, multi.Join(err, a.Close(ctx, false)))
	}
	return a, nil
}

func (l *Ledger) beginFirstEpoch(ctx context.Context, a *ledgerAccount) error {
	l.catchUp()
	l.mu.Lock()
	cut := l.tickets.newest
	a.from = cut
	l.mu.Unlock()
	if l.ranges {
		// A range that is open has a ticket from before the cut, so the new epoch would miss any
		// later launch that joined it. The barrier closes that range.
		if err := l.barrier(ctx, nil, cut); err != nil {
			return err
		}
	}
	return a.Sums(nil) // the account may have failed already
}

// catchUp has the driver take the tickets of all the launches so far, so that a cut covers them. The
// driver then calls the sink, so the mutex must not be held.
func (l *Ledger) catchUp() {
	if batcher := l.batcher.Load(); batcher != nil {
		(*batcher).CatchUp()
	}
}

// configure adds an account, and sets the hardware up for it and the running accounts. It runs on a
// worker, whose context is ctx. The caller is the context of the Start that waits for it.
func (l *Ledger) configure(ctx, caller context.Context, a *ledgerAccount) error {
	l.mu.Lock()
	fault := l.fault
	var wanted []driver.Counter
	for _, other := range l.accounts {
		wanted = account.Union(wanted, other.Counters)
	}
	l.mu.Unlock()
	if fault != nil {
		return fault
	}

	layout, err := l.layoutFor(account.Union(wanted, a.Counters), len(wanted) > 0)
	if err != nil {
		return err
	}
	if l.interception == nil {
		if err := l.take(ctx, caller); err != nil {
			return err
		}
	}
	// Adding the account sets the flags, which a driver must see as soon as it is configured.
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

// take takes the device's counters. The driver may have to wait for running kernels, so its context
// also ends if the caller gives up meanwhile. Otherwise it lasts until the counters are released.
func (l *Ledger) take(ctx, caller context.Context) error {
	interceptor, ok := l.device.(driver.Interceptor)
	if !ok {
		return &driver.Error{Kind: driver.ErrUnsupported, Detail: "the driver has no intercept mode", Remedy: "use sampling mode"}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(caller, func() { cancel(worker.Why(caller)) })()
	interception, err := interceptor.Intercept(ctx, sink{l})
	if err != nil {
		cancel(nil)
		return err
	}
	l.interception, l.endContext = interception, cancel
	if batcher, ok := interception.(driver.Batcher); ok {
		l.batcher.Store(&batcher)
	}
	return nil
}

// layoutFor returns the list of counters for the hardware to count, which is the present one if
// that has all that are wanted. Counters that nobody wants can slow reads down, so they are kept
// only if other sets are running, which are then spared a reconfiguration.
func (l *Ledger) layoutFor(wanted []driver.Counter, othersRunning bool) (*driver.Layout, error) {
	if l.layout != nil && (othersRunning || len(wanted) == len(l.layout.Counters)) {
		if _, missing := account.Columns(nil, wanted, l.layout.Counters); missing == "" {
			return l.layout, nil
		}
	}
	if othersRunning {
		if err := l.device.Check(wanted); err != nil {
			return nil, &driver.Error{Cause: err, Detail: "the set does not fit beside those that are running", Remedy: "stop one of them first"}
		}
	}
	return &driver.Layout{Counters: wanted}, nil
}

// release releases the counters when the claim asks for it.
func (l *Ledger) release(ctx context.Context) error {
	if l.interception == nil {
		return nil
	}
	if l.outstanding(0, never) {
		// A vendor may hang a kernel whose counters are released while it runs.
		return claim.ErrMustDrain
	}
	err := l.interception.Close(ctx)
	if !errors.Is(err, driver.ErrCaptureActive) {
		l.interception, l.layout = nil, nil
		l.batcher.Store(nil)
		l.endContext(nil)
	}
	return err
}

// drainAll waits for all the tickets that have been taken so far. Whatever goes wrong meanwhile, it
// succeeds if none of them is left, because the counters can then be released.
func (l *Ledger) drainAll(ctx context.Context) error {
	l.mu.Lock()
	cut := l.tickets.newest
	l.mu.Unlock()
	if err := l.barrier(ctx, nil, cut); l.outstanding(0, cut) {
		return err
	}
	return nil
}

// outstanding reports whether any ticket after from, up to and including cut, is outstanding.
func (l *Ledger) outstanding(from, cut driver.Ticket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tickets.anyBetween(from, cut)
}

// Close waits for the outstanding tickets and releases the device's counters. If ctx ends first, it
// abandons those tickets, names them in its error, and lets the release go on until grace ends.
func (l *Ledger) Close(ctx, grace context.Context) error {
	var abandoned error
	err := l.claim.Close(ctx, grace, func(cause error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.tickets.head != nil {
			abandoned = fmt.Errorf("abandoned: %w", l.pendingErrorLocked(0, never, cause))
		}
		l.failLocked(driver.ErrClosed)
	})
	return multi.Join(abandoned, err)
}

// failLocked drops every ticket, and makes err the answer to every waiting and later call.
func (l *Ledger) failLocked(err error) {
	if l.fault != nil {
		return
	}
	l.fault = err
	for _, a := range l.accounts {
		a.FailLocked(err)
	}
	for _, w := range l.waiters {
		w.finishLocked(err)
	}
	for l.tickets.head != nil {
		l.tickets.remove(l.tickets.head)
	}
	l.flags.Store(0)
	l.stopTimersLocked()
}
