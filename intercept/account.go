package intercept

import (
	"context"
	"math"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// never is higher than any ticket that is given out.
const never = driver.Ticket(math.MaxUint64)

// ledgerAccount is the [account.Account] of intercept mode. Its cuts are tickets.
type ledgerAccount struct {
	ledger *Ledger
	thread driver.ThreadID // 0 if it counts all threads
	rows   account.Rows

	// The ledger's mutex covers the rest.
	account.Base
	layout *driver.Layout // the layout that Columns refers to
	// The account counts the tickets after from, up to and including until.
	from, until driver.Ticket
	// While an epoch is ending, split is its last ticket, and nextEpoch is the part of the sums
	// that came from later tickets. At other times they are never and zero.
	split     driver.Ticket
	nextEpoch []uint64
}

func newAccount(l *Ledger, counters []driver.Counter, thread driver.ThreadID, rows account.Rows) *ledgerAccount {
	a := &ledgerAccount{
		ledger: l, thread: thread, rows: rows,
		from: never, until: never, split: never, nextEpoch: make([]uint64, len(counters)),
	}
	a.Base = account.NewBase(&l.mu, counters, func() {
		for _, w := range l.waiters {
			if w.account == a {
				w.finishLocked(a.Err)
			}
		}
	})
	return a
}

func (l *Ledger) add(a *ledgerAccount) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.fault != nil:
		return l.fault
	case a.Err != nil:
		return a.Err // Open has given up waiting, and closed the account
	case a.thread == 0:
		l.anyThread = append(l.anyThread, a)
	default:
		l.byThread[a.thread] = append(l.byThread[a.thread], a)
	}
	l.accounts = append(l.accounts, a)
	l.updateFlagsLocked()
	return nil
}

// remove takes an account out of the ledger, and reports whether it had not failed until then.
func (l *Ledger) remove(a *ledgerAccount) (healthy bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	healthy = a.Err == nil
	a.FailLocked(driver.ErrClosed)
	l.accounts = without(l.accounts, a)
	l.anyThread = without(l.anyThread, a)
	l.byThread[a.thread] = without(l.byThread[a.thread], a)
	if len(l.byThread[a.thread]) == 0 {
		delete(l.byThread, a.thread)
	}
	l.updateFlagsLocked()
	if l.tickets.head == nil {
		l.stopTimersLocked()
	}
	return healthy
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// updateFlagsLocked has the driver do exactly the work that some running account needs.
func (l *Ledger) updateFlagsLocked() {
	var flags driver.Flags
	for _, a := range l.accounts {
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

func (a *ledgerAccount) coversLocked(ticket driver.Ticket) bool {
	return a.from < ticket && ticket <= a.until
}

// useLayoutLocked finds the account's counters in a new layout, and fails it if one is missing.
func (a *ledgerAccount) useLayoutLocked(layout *driver.Layout) {
	columns, missing := account.Columns(a.Columns, a.Counters, layout.Counters)
	a.layout, a.Columns = layout, columns
	if missing != "" {
		a.FailLocked(&driver.Error{Kind: driver.ErrLost, Detail: a.ledger.claim.Name + ": a dispatch was counted without " + string(missing)})
	}
}

// addRecordLocked adds the values of a ticket to the sums, if the account counts that ticket.
func (a *ledgerAccount) addRecordLocked(e *entry, values []uint64) {
	if !a.coversLocked(e.ticket) {
		return
	}
	if e.launch.Layout != a.layout {
		a.useLayoutLocked(e.launch.Layout)
	}
	if added := a.AddLocked(values); added && e.ticket > a.split {
		a.AddToLocked(a.nextEpoch, values)
	}
}

func (a *ledgerAccount) Current(dst []uint64) bool {
	a.ledger.catchUp()
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	if a.Err != nil || a.ledger.tickets.anyBetween(a.from, a.until) {
		return false
	}
	a.CopyLocked(dst)
	return true
}

func (a *ledgerAccount) Cut(why account.Purpose) account.Cut {
	l := a.ledger
	l.catchUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	cut := min(l.tickets.newest, a.until)
	switch why {
	case account.Accum, account.Reset:
		a.split = cut
	case account.Stop:
		a.until = cut
		l.updateFlagsLocked()
	}
	if why == account.Reset && !l.ranges && a.rows == nil {
		return 0 // the old sums are discarded, so with no range or row to finish there is no wait
	}
	return account.Cut(cut)
}

func (a *ledgerAccount) Reached(cut account.Cut) bool {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	return a.Err != nil || !a.ledger.tickets.anyBetween(a.from, driver.Ticket(cut))
}

func (a *ledgerAccount) Wait(ctx context.Context, cut account.Cut) error {
	return a.ledger.barrier(ctx, a, driver.Ticket(cut))
}

func (a *ledgerAccount) Pending() (count int) {
	a.ledger.catchUp()
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	for range a.ledger.tickets.between(a.from, a.until) {
		count++
	}
	return count
}

func (a *ledgerAccount) Commit(dst []uint64) {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	for i := range dst {
		dst[i] = a.Values[i] - a.nextEpoch[i]
	}
	copy(a.Values, a.nextEpoch)
	clear(a.nextEpoch)
	a.from, a.split = a.split, never
}

func (a *ledgerAccount) Abort() {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	clear(a.nextEpoch)
	a.split = never
}

func (a *ledgerAccount) Close(ctx context.Context, warm bool) error {
	// After a failure the counters are released at once, so that the next start takes them afresh.
	healthy := a.ledger.remove(a)
	return a.ledger.claim.Leave(ctx, warm && healthy)
}
