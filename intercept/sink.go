package intercept

import (
	"cmp"
	"fmt"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// sink is the [driver.Sink] through which a driver reports to a Ledger. It is a separate type so
// that its methods stay out of the Ledger's API.
type sink struct{ *Ledger }

// rowDetail is what a ticket carries only for the sake of per-kernel rows.
type rowDetail struct {
	driver.Origin
	selected []selection
}

// selection is an account that wants a row for a launch. The iteration says which launch of that
// kernel it is for the account: 1 for the first, 2 for the second, and so on.
type selection struct {
	account   *ledgerAccount
	iteration uint64
}

func (s sink) Flags() driver.Flags { return driver.Flags(s.flags.Load()) }

func (s sink) Begin(launch driver.Launch) driver.Ticket {
	flags := s.Flags()
	if flags&driver.Counting == 0 {
		return 0
	}
	var detail *rowDetail
	switch {
	case flags&driver.Rows == 0:
	case launch.Origin != nil:
		detail = &rowDetail{Origin: *launch.Origin}
	default:
		detail = &rowDetail{Origin: account.OriginOf(launch.Thread, flags)}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Flags()&driver.Counting == 0 {
		return 0 // the last set has stopped in the meantime
	}
	e := s.tickets.take()
	e.launch = launch
	if detail != nil {
		s.selectRowsLocked(e, detail)
	}
	if launch.Thread == 0 {
		for id := range s.byThread {
			s.failThreadLocked(e, id, "the driver cannot tell which thread launched it")
		}
	}
	if launch.Stage != driver.Held {
		s.stalls.Wake()
	}
	return e.ticket
}

// accountsForLocked returns the two lists of accounts that count the thread of a ticket.
func (l *Ledger) accountsForLocked(e *entry) [2][]*ledgerAccount {
	return [2][]*ledgerAccount{l.anyThread, l.byThread[e.launch.Thread]}
}

func (l *Ledger) selectRowsLocked(e *entry, detail *rowDetail) {
	for _, accounts := range l.accountsForLocked(e) {
		for _, a := range accounts {
			if a.rows == nil || !a.coversLocked(e.ticket) {
				continue
			}
			if iteration := a.rows.Select(e.kernelName()); iteration > 0 {
				detail.selected = append(detail.selected, selection{a, iteration})
				e.rows = detail
			}
		}
	}
}

func (s sink) Share(ticket driver.Ticket, id driver.ThreadID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.tickets.find(ticket); e != nil && id != e.launch.Thread {
		why := fmt.Sprintf("threads %d and %d launched while their kernels could not be kept apart", e.launch.Thread, id)
		s.failThreadLocked(e, id, why)
		s.failThreadLocked(e, e.launch.Thread, why)
	}
}

// failThreadLocked fails the accounts that count only the given thread, because it is not known how
// much of the ticket's work is that thread's.
func (l *Ledger) failThreadLocked(e *entry, id driver.ThreadID, why string) {
	for _, a := range l.byThread[id] {
		if a.coversLocked(e.ticket) {
			a.FailLocked(&driver.Error{
				Kind: driver.ErrUnattributed, Detail: l.claim.Name + ": " + why,
				Remedy: "use a set that sums every thread",
			})
		}
	}
}

func (s sink) Mark(ticket driver.Ticket, stage driver.Stage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.tickets.find(ticket)
	if e == nil || e.launch.Stage == stage {
		return
	}
	if e.launch.Stage == driver.Held {
		e.seen = 0 // the time for which it was held does not count towards a stall
	}
	for _, w := range s.waiters {
		w.stageChangesLocked(e, stage)
	}
	e.launch.Stage = stage
	if stage != driver.Held {
		s.stalls.Wake()
	}
}

func (s sink) Deliver(ticket driver.Ticket, record driver.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.tickets.find(ticket)
	if e == nil {
		return
	}
	if record.Layout != nil {
		e.launch.Layout = record.Layout
	}
	if e.launch.Layout == nil || len(record.Values) != len(e.launch.Layout.Counters) {
		s.giveUpLocked(e, s.lostErrorLocked(e, fmt.Errorf("its record of %d values does not match its layout", len(record.Values))))
		return
	}
	for _, a := range s.anyThread {
		a.addRecordLocked(e, record.Values)
	}
	if len(s.byThread) > 0 {
		for _, a := range s.byThread[e.launch.Thread] {
			a.addRecordLocked(e, record.Values)
		}
	}
	if e.rows != nil {
		addRowsLocked(e, record)
	}
	// The ticket comes back only after its values are added. The barrier depends on this order.
	s.returnTicketLocked(e)
}

func addRowsLocked(e *entry, record driver.Record) {
	for _, s := range e.rows.selected {
		a := s.account
		if e.launch.Layout != a.layout {
			a.useLayoutLocked(e.launch.Layout)
		}
		if a.Err != nil {
			continue
		}
		own := record
		own.Values = make([]uint64, len(a.Columns))
		a.AddToLocked(own.Values, record.Values)
		a.rows.Add(account.Row{
			Ticket: e.ticket, Launch: e.launch, Iteration: s.iteration,
			Region: e.rows.Region, Stack: e.rows.Stack, Record: own,
		})
	}
}

func (s sink) Lose(ticket driver.Ticket, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.tickets.find(ticket); e != nil {
		s.giveUpLocked(e, s.lostErrorLocked(e, cause))
	}
}

func (s sink) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(fmt.Errorf("%s: %w", s.claim.Name, cmp.Or(err, driver.ErrDeviceFault)))
}

// giveUpLocked returns a ticket without its values, and fails the accounts that would have had
// them. A driver with ranges may stop counting after a loss until it is configured again, so there
// the accounts that began after the ticket, or are only now starting, fail too.
func (l *Ledger) giveUpLocked(e *entry, err error) {
	for _, accounts := range l.accountsForLocked(e) {
		for _, a := range accounts {
			if a.coversLocked(e.ticket) || l.ranges && e.ticket <= a.from {
				a.FailLocked(err)
			}
		}
	}
	l.returnTicketLocked(e)
}

func (l *Ledger) returnTicketLocked(e *entry) {
	for _, w := range l.waiters {
		w.ticketReturnsLocked(e)
	}
	l.tickets.remove(e)
}
