package intercept

import (
	"iter"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

const (
	// recentSlots is how many of the newest tickets can be found without a map lookup.
	recentSlots = 1024
	// maxSpares bounds the entries that are kept for reuse after a burst of launches.
	maxSpares = 1024
)

// entry is an outstanding ticket.
type entry struct {
	ticket     driver.Ticket
	launch     driver.Launch // its Stage is kept up to date
	prev, next *entry

	// These are times on the watchdog's clock, or 0 until then. Begin does not read that clock,
	// because doing so would double its cost.
	seen    time.Duration // when a barrier or the watchdog first saw the ticket
	flushed time.Duration // when a barrier had seen its kernel finish and asked for its record

	rows *rowDetail // nil unless an account wants a row for it
}

func (e *entry) kernelName() string {
	if e.launch.Kernel == nil {
		return ""
	}
	return e.launch.Kernel.Name
}

// tickets is the list of outstanding tickets, oldest first. Every operation on one ticket takes
// constant time, and a ticket that stays outstanding for long keeps only its own entry alive.
type tickets struct {
	newest     driver.Ticket
	head, tail *entry
	recent     [recentSlots]*entry      // indexed by the ticket modulo recentSlots
	stragglers map[driver.Ticket]*entry // those whose slot in recent a newer ticket has taken
	spare      *entry                   // a list of entries for reuse, linked by next
	spares     int
}

// take gives out the next ticket.
func (t *tickets) take() *entry {
	e := t.spare
	if e == nil {
		e = new(entry)
	} else {
		t.spare, e.next = e.next, nil
		t.spares--
	}
	t.newest++
	e.ticket, e.prev = t.newest, t.tail
	if t.tail == nil {
		t.head = e
	} else {
		t.tail.next = e
	}
	t.tail = e

	slot := &t.recent[e.ticket%recentSlots]
	if old := *slot; old != nil {
		if t.stragglers == nil {
			t.stragglers = map[driver.Ticket]*entry{}
		}
		t.stragglers[old.ticket] = old
	}
	*slot = e
	return e
}

// find returns nil for a ticket that is not outstanding.
func (t *tickets) find(ticket driver.Ticket) *entry {
	if e := t.recent[ticket%recentSlots]; e != nil && e.ticket == ticket {
		return e
	}
	return t.stragglers[ticket]
}

func (t *tickets) remove(e *entry) {
	if slot := &t.recent[e.ticket%recentSlots]; *slot == e {
		*slot = nil
	} else {
		delete(t.stragglers, e.ticket)
		if len(t.stragglers) == 0 {
			t.stragglers = nil // a map never gives its memory back
		}
	}
	if e.prev == nil {
		t.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		t.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	if t.spares < maxSpares {
		e.prev, e.next, e.seen, e.flushed, e.rows = nil, t.spare, 0, 0, nil
		t.spare = e
		t.spares++
	}
}

// between yields the entries after from, up to and including cut. The loop may remove the entry
// that it was given.
func (t *tickets) between(from, cut driver.Ticket) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := t.head; e != nil && e.ticket <= cut; {
			next := e.next
			if e.ticket > from && !yield(e) {
				return
			}
			e = next
		}
	}
}

// anyBetween reports whether between would yield anything.
func (t *tickets) anyBetween(from, cut driver.Ticket) bool {
	for range t.between(from, cut) {
		return true
	}
	return false
}
