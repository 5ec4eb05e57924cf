package intercept

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// stackDepth bounds the frames kept for one launch.
const stackDepth = 96

// sink is the face that a Ledger shows to its driver.
type sink struct{ *Ledger }

// rowDetail is what a launch carries only for the sake of per-kernel rows.
type rowDetail struct {
	region   string
	stack    []uintptr
	selected []selection
}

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
	if flags&driver.Rows != 0 {
		detail = describe(launch.Thread, flags)
	}

	l := s.Ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.Flags()&driver.Counting == 0 {
		return 0 // the last set stopped meanwhile
	}
	e := l.tickets.take()
	e.launch = launch
	if detail != nil {
		l.selectRows(e, detail)
	}
	if launch.Thread == 0 {
		for id := range l.threads {
			l.unattributed(e, id, "the driver cannot tell which thread launched it")
		}
	}
	if launch.Stage != driver.Held && !l.watch.stallsArmed {
		l.armStalls()
	}
	return e.ticket
}

func describe(id driver.ThreadID, flags driver.Flags) *rowDetail {
	detail := &rowDetail{region: thread.Region(id)}
	if flags&driver.Stacks != 0 {
		var frames [stackDepth]uintptr
		const ours = 3 // Callers, describe and Begin
		detail.stack = slices.Clone(frames[:runtime.Callers(ours, frames[:])])
	}
	return detail
}

func (l *Ledger) selectRows(e *entry, detail *rowDetail) {
	for _, group := range [...][]*ledgerAccount{l.everyone, l.threads[e.launch.Thread]} {
		for _, a := range group {
			if a.rows == nil || !a.covers(e.ticket) {
				continue
			}
			if iteration := a.rows.Select(e.kernel()); iteration > 0 {
				detail.selected = append(detail.selected, selection{a, iteration})
				e.rows = detail
			}
		}
	}
}

func (e *entry) kernel() string {
	if e.launch.Kernel == nil {
		return ""
	}
	return e.launch.Kernel.Name
}

func (s sink) Share(ticket driver.Ticket, id driver.ThreadID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.tickets.find(ticket); e != nil && id != e.launch.Thread {
		why := fmt.Sprintf("threads %d and %d launched while their kernels could not be kept apart", e.launch.Thread, id)
		s.unattributed(e, id, why)
		s.unattributed(e, e.launch.Thread, why)
	}
}

func (l *Ledger) unattributed(e *entry, id driver.ThreadID, why string) {
	for _, a := range l.threads[id] {
		if a.covers(e.ticket) {
			a.fail(&driver.Error{
				Kind: driver.ErrUnattributed, Detail: l.hold.Name + ": " + why,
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
		e.seen = 0 // time spent held is not time without progress
	}
	wasRunning := e.launch.Stage == driver.Running
	e.launch.Stage = stage
	if running := stage == driver.Running; running != wasRunning {
		for _, w := range s.waiters {
			w.moved(ticket, running)
		}
	}
	if stage != driver.Held && !s.watch.stallsArmed {
		s.armStalls()
	}
}

func (s sink) Deliver(ticket driver.Ticket, record driver.Record) {
	l := s.Ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.tickets.find(ticket)
	if e == nil {
		return
	}
	if e.launch.Layout == nil || len(record.Values) != len(e.launch.Layout.Counters) {
		l.void(e, l.lost(e, fmt.Errorf("its record of %d values does not match its layout", len(record.Values))))
		return
	}
	for _, a := range l.everyone {
		a.fold(e, record.Values)
	}
	if len(l.threads) > 0 {
		for _, a := range l.threads[e.launch.Thread] {
			a.fold(e, record.Values)
		}
	}
	if e.rows != nil {
		emitRows(e, record)
	}
	// Only now, with its values added, does the ticket go back.
	l.retire(e)
}

func emitRows(e *entry, record driver.Record) {
	for _, s := range e.rows.selected {
		a := s.account
		if a.err != nil || !a.align(e.launch.Layout) {
			continue
		}
		own := record
		own.Values = make([]uint64, len(a.columns))
		account.Fold(own.Values, record.Values, a.columns)
		a.rows.Add(account.Row{
			Ticket: e.ticket, Launch: e.launch, Iteration: s.iteration,
			Region: e.rows.region, Stack: e.rows.stack, Record: own,
		})
	}
}

func (s sink) Lose(ticket driver.Ticket, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.tickets.find(ticket); e != nil {
		s.void(e, s.lost(e, cause))
	}
}

func (s sink) Fail(err error) {
	if err == nil {
		err = driver.ErrDeviceFault
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail(fmt.Errorf("%s: %w", s.hold.Name, err))
}

func (l *Ledger) lost(e *entry, cause error) error {
	return &driver.Error{
		Kind: driver.ErrLost, Detail: l.hold.Name + ": " + e.pending().String(), Cause: cause,
		Remedy: "stop the set and start it again",
	}
}

// void gives a ticket back without its values, and fails the accounts that
// would have had them. A driver with ranges may stop counting after a loss,
// until its next Configure, so there an account that is starting fails too.
func (l *Ledger) void(e *entry, err error) {
	for _, group := range [...][]*ledgerAccount{l.everyone, l.threads[e.launch.Thread]} {
		for _, a := range group {
			if a.covers(e.ticket) || l.ranges && e.ticket <= a.from {
				a.fail(err)
			}
		}
	}
	l.retire(e)
}

func (l *Ledger) retire(e *entry) {
	for _, w := range l.waiters {
		w.retired(e)
	}
	l.tickets.remove(e)
}
