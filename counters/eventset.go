package counters

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// State is where an EventSet is in its life.
type State uint8

const (
	// Stopped is a set that can be changed and started.
	Stopped State = iota
	// Running is a set that is counting.
	Running
	// Closed is a set that, or whose library, has been closed.
	Closed
)

// String returns "stopped", "running" or "closed".
func (s State) String() string {
	switch s {
	case Stopped:
		return "stopped"
	case Running:
		return "running"
	default:
		return "closed"
	}
}

// Scope says whose work a set counts.
type Scope uint8

const (
	// ProcessScope sums every thread. It is the default, because goroutines
	// move between threads. In sampling mode it is the whole device.
	ProcessScope Scope = iota
	// ThreadScope counts only the goroutine that calls Start, which is locked
	// to its OS thread until it calls Stop or Close. Any goroutine may read or
	// stop the set, but only that one can undo the lock, and only until another
	// starts the set again. GPU events need intercept mode.
	ThreadScope
)

var errSetClosed = fmt.Errorf("the event set is %w", ErrClosed)

// EventSet is a group of events that are counted together. It may span devices
// and backends. Several sets may run at once, and every method is safe from any
// goroutine.
type EventSet struct {
	library *Library
	// turn is held by Start, Reset, Accum and Stop for as long as they wait.
	// Reads never take it, so nothing but their own cut can delay them.
	turn worker.Turn

	mu       sync.Mutex // covers everything below, and is never held while waiting
	plan     *plan
	scope    Scope
	kernels  *KernelOptions
	starting bool
	closed   bool
	run      *run    // nil while stopped
	saved    reading // what a stopped set reads
	lastRows *rowQueue
	pinned   driver.ThreadID // the thread that Start locked, until it is unlocked

	sums, inputs []uint64 // scratch

	interrupt context.CancelCauseFunc // ends the wait of whoever has the turn
	evictions int                     // Stops that have run out of time waiting for it
}

// NewEventSet returns a stopped set of the named events, if any.
func (l *Library) NewEventSet(names ...string) (*EventSet, error) {
	s := l.newSet(newPlan(nil))
	if err := s.Add(names...); err != nil {
		return nil, err
	}
	return s, nil
}

func (l *Library) newSet(p *plan) *EventSet {
	s := &EventSet{library: l, turn: worker.NewTurn()}
	s.setPlan(p)
	return s
}

func (s *EventSet) setPlan(p *plan) {
	s.plan, s.saved = p, reading{sums: make([]uint64, p.width)}
	s.sums, s.inputs = make([]uint64, p.width), make([]uint64, p.widest)
}

// usable needs the mutex.
func (s *EventSet) usable() error {
	switch {
	case s.closed:
		return errSetClosed
	case s.library.closed.Load():
		return errLibraryClosed
	default:
		return nil
	}
}

// edit changes a stopped set, under the mutex.
func (s *EventSet) edit(change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	if s.run != nil || s.starting {
		return &driver.Error{Kind: ErrRunning, Remedy: "stop it first"}
	}
	return change()
}

// Add appends events to a stopped set: all of them, or after an error none. If
// they do not fit the hardware together, the ErrConflict gives a split that
// does. Adding or removing events discards the values saved at Stop.
func (s *EventSet) Add(names ...string) error {
	return s.editEvents(names, func(events []*event) (*plan, error) {
		return checkedPlan(slices.Concat(s.plan.events, events))
	})
}

// Remove takes events out of a stopped set: all of them, or after an error none.
func (s *EventSet) Remove(names ...string) error {
	return s.editEvents(names, func(events []*event) (*plan, error) {
		left := slices.Clone(s.plan.events)
		for _, e := range events {
			i := slices.IndexFunc(left, func(other *event) bool { return other.Name == e.Name })
			if i < 0 {
				return nil, &driver.Error{Kind: ErrUnknownEvent, Detail: e.Name + " is not in the set"}
			}
			left = slices.Delete(left, i, i+1)
		}
		return newPlan(left), nil
	})
}

func (s *EventSet) editEvents(names []string, replan func([]*event) (*plan, error)) error {
	// Resolving can be slow, so it is done outside the mutex.
	if err := s.edit(func() error { return nil }); err != nil || len(names) == 0 {
		return err
	}
	events, err := s.library.resolveAll(names)
	if err != nil {
		return err
	}
	return s.edit(func() error {
		p, err := replan(events)
		if err == nil {
			s.setPlan(p)
		}
		return err
	})
}

// SetScope sets whose work a stopped set will count.
func (s *EventSet) SetScope(scope Scope) error {
	if scope > ThreadScope {
		return invalid(fmt.Sprintf("%d is no scope", scope), "use ProcessScope or ThreadScope")
	}
	return s.edit(func() error {
		s.scope = scope
		return nil
	})
}

// Events describes the set's events, in the order of its values.
func (s *EventSet) Events() []Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := make([]Event, len(s.plan.events))
	for i, e := range s.plan.events {
		events[i] = e.Event
	}
	return events
}

// State says whether the set is stopped, running or closed.
func (s *EventSet) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.usable() != nil:
		return Closed
	case s.run != nil:
		return Running
	default:
		return Stopped
	}
}
