package intercept

import (
	"context"
	"math"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// never is a ticket that no dispatch reaches.
const never = driver.Ticket(math.MaxUint64)

// ledgerAccount is the sums of one running set on one device.
type ledgerAccount struct {
	ledger   *Ledger
	counters []driver.Counter
	thread   driver.ThreadID
	rows     account.Rows

	// The ledger's mutex covers the rest.

	// The account covers the tickets after from, up to until. While an epoch is
	// ending, those up to split go to sums and the rest to later.
	from, split, until driver.Ticket
	sums, later        []uint64
	err                error // the first failure; the sums then stand still
	removed            bool

	layout  *driver.Layout // what columns was worked out for
	columns []int
}

func newAccount(l *Ledger, counters []driver.Counter, thread driver.ThreadID, rows account.Rows) *ledgerAccount {
	return &ledgerAccount{
		ledger: l, counters: counters, thread: thread, rows: rows,
		from: never, split: never, until: never,
		sums: make([]uint64, len(counters)), later: make([]uint64, len(counters)),
	}
}

// accounts yields every account in the ledger.
func (l *Ledger) accounts(yield func(*ledgerAccount) bool) {
	for _, a := range l.everyone {
		if !yield(a) {
			return
		}
	}
	for _, context := range l.threads {
		for _, a := range context {
			if !yield(a) {
				return
			}
		}
	}
}

func (l *Ledger) add(a *ledgerAccount) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.fault != nil:
		return l.fault
	case a.removed:
		return driver.ErrClosed // the caller gave up meanwhile
	case a.thread == 0:
		l.everyone = append(l.everyone, a)
	default:
		l.threads[a.thread] = append(l.threads[a.thread], a)
	}
	l.updateFlags()
	return nil
}

// remove takes an account out, and says whether it was still sound.
func (l *Ledger) remove(a *ledgerAccount) (sound bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sound = a.err == nil
	a.removed = true
	a.fail(driver.ErrClosed)
	is := func(other *ledgerAccount) bool { return other == a }
	if a.thread == 0 {
		l.everyone = slices.DeleteFunc(l.everyone, is)
	} else if l.threads[a.thread] = slices.DeleteFunc(l.threads[a.thread], is); len(l.threads[a.thread]) == 0 {
		delete(l.threads, a.thread)
	}
	l.updateFlags()
	if l.tickets.head == nil {
		l.watch.stop()
	}
	return sound
}

// updateFlags switches on exactly what some account still needs.
func (l *Ledger) updateFlags() {
	var flags driver.Flags
	for a := range l.accounts {
		if a.until != never || l.fault != nil {
			continue
		}
		flags |= driver.Counting
		if a.thread != 0 {
			flags |= driver.Threads
		}
		if a.rows != nil {
			flags |= driver.Rows
			if a.rows.Stacks() {
				flags |= driver.Stacks
			}
		}
	}
	l.flags.Store(uint32(flags))
}

func (a *ledgerAccount) covers(ticket driver.Ticket) bool {
	return a.from < ticket && ticket <= a.until
}

// fail keeps the first failure and wakes the account's readers.
func (a *ledgerAccount) fail(err error) {
	if a.err != nil {
		return
	}
	a.err = err
	for _, w := range a.ledger.waiters {
		if w.account == a {
			w.finish(err)
		}
	}
}

// align points columns at the account's counters in a layout.
func (a *ledgerAccount) align(layout *driver.Layout) bool {
	if layout == a.layout {
		return true
	}
	var missing driver.Counter
	if a.columns, missing = account.Columns(a.columns, a.counters, layout.Counters); missing != "" {
		a.layout = nil
		a.fail(&driver.Error{Kind: driver.ErrLost, Detail: a.ledger.hold.Name + ": a dispatch was counted without " + string(missing)})
		return false
	}
	a.layout = layout
	return true
}

func (a *ledgerAccount) fold(e *entry, values []uint64) {
	if a.err != nil || !a.covers(e.ticket) || !a.align(e.launch.Layout) {
		return
	}
	sums := a.sums
	if e.ticket > a.split {
		sums = a.later
	}
	if !account.Fold(sums, values, a.columns) {
		a.fail(account.ErrOverflow)
	}
}

func (a *ledgerAccount) Current(dst []uint64) bool {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	if a.err != nil || a.ledger.tickets.within(a.from, a.until) {
		return false
	}
	a.copySums(dst)
	return true
}

func (a *ledgerAccount) copySums(dst []uint64) {
	for i := range dst {
		dst[i] = a.sums[i] + a.later[i]
	}
}

func (a *ledgerAccount) Cut(why account.Purpose) account.Cut {
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	cut := min(l.tickets.newest, a.until)
	switch why {
	case account.Read:
	case account.Accum:
		a.split = cut
	case account.Reset:
		a.split = cut
		if !l.ranges && a.rows == nil {
			return 0 // nothing is wanted from the old epoch, and nothing can still join it
		}
	case account.Stop:
		a.until = cut
		l.updateFlags()
	}
	return account.Cut(cut)
}

func (a *ledgerAccount) Reached(cut account.Cut) bool {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	return a.err != nil || !a.ledger.tickets.within(a.from, driver.Ticket(cut))
}

func (a *ledgerAccount) Wait(ctx context.Context, cut account.Cut) error {
	return a.ledger.barrier(ctx, a, driver.Ticket(cut))
}

func (a *ledgerAccount) Sums(dst []uint64) error {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.copySums(dst)
	return a.err
}

func (a *ledgerAccount) Pending() int {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	pending := 0
	for range a.ledger.tickets.between(a.from, a.until) {
		pending++
	}
	return pending
}

func (a *ledgerAccount) Commit(dst []uint64) {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	copy(dst, a.sums)
	clear(a.sums)
	a.sums, a.later = a.later, a.sums
	a.from, a.split = a.split, never
}

func (a *ledgerAccount) Abort() {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	for i, later := range a.later {
		if a.sums[i] += later; a.sums[i] < later {
			a.fail(account.ErrOverflow)
		}
	}
	clear(a.later)
	a.split = never
}

func (a *ledgerAccount) Close(ctx context.Context, warm bool) error {
	// After a failure the next Start must get a fresh claim, not a warm one.
	return a.ledger.hold.Leave(ctx, a.ledger.remove(a) && warm)
}
