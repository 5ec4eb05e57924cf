package counters

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// State says whether an [EventSet] is stopped, running or closed.
type State uint8

const (
	// Stopped is a set that can be changed and started.
	Stopped State = iota
	// Running is a set that is counting.
	Running
	// Closed is a set that has been closed, or whose library has been closed.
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
	// ProcessScope counts every thread. It is the default, because goroutines move between threads.
	// In sampling mode it counts the whole device.
	ProcessScope Scope = iota
	// ThreadScope counts only the goroutine that calls [EventSet.Start], which is locked to its OS
	// thread until its call of [EventSet.Stop] or [EventSet.Close] has the final values. Any
	// goroutine may read or stop the set, but only the locked one can unlock itself, and only until
	// another goroutine starts the set again. GPU events need intercept mode.
	//
	// Go ends the program if an [iter.Pull] iterator is used under a different thread lock than it
	// was made under. So an iterator that is used while the set runs must be made after Start, and
	// stopped before Stop.
	ThreadScope
)

var errSetClosed = fmt.Errorf("the event set is %w", ErrClosed)

// EventSet is a group of events that are counted together. It may span devices and backends.
// Several sets may run at once, and every method is safe from any goroutine.
type EventSet struct {
	library *Library
	// turn is a lock that makes Start, Reset, Accum and Stop run one at a time, even while they
	// wait for the GPU. Reads never take it, so they wait only for the work up to their own cut.
	turn worker.Turn
	// editing makes Add and Remove run one at a time. They hold it, and not mu, while the driver
	// checks their events, so that a slow check holds up no other call.
	editing sync.Mutex

	mu       sync.Mutex // covers everything below, and is never held while waiting
	plan     *plan
	scope    Scope
	kernels  *KernelOptions
	starting bool
	closed   bool
	run      *run            // nil while stopped
	saved    reading         // what Read returns while the set is stopped
	lastRows *rowQueue       // the rows of the latest run, kept for DroppedKernels
	pinned   driver.ThreadID // the thread that Start locked, until it is unlocked

	sums, inputs []uint64 // buffers that let a read work without allocating

	interrupt    context.CancelCauseFunc // cancels the call that holds turn
	overdueStops int                     // how many Stops have timed out waiting for turn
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
	s.setPlanLocked(p)
	return s
}

func (s *EventSet) setPlanLocked(p *plan) {
	s.plan, s.saved = p, reading{sums: make([]uint64, p.width)}
	s.sums, s.inputs = make([]uint64, p.width), make([]uint64, p.widest)
}

func (s *EventSet) usableLocked() error {
	switch {
	case s.closed:
		return errSetClosed
	case s.library.closed.Load():
		return errLibraryClosed
	default:
		return nil
	}
}

// edit calls change with the mutex held, or returns an error if the set is running or closed.
func (s *EventSet) edit(change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usableLocked(); err != nil {
		return err
	}
	if s.run != nil || s.starting {
		return &driver.Error{Kind: ErrRunning, Remedy: "stop it first"}
	}
	return change()
}

// Add appends events to a stopped set. After an error, none has been added. If they do not fit the
// hardware together, the [ErrConflict] suggests a split that does. Adding or removing events
// discards the values saved by [EventSet.Stop].
//
// Add takes as long as the driver needs to look the events up and check them. The set's other
// methods do not wait for that, except Remove and another Add.
func (s *EventSet) Add(names ...string) error {
	return s.editEvents(names, func(present, events []*event) (*plan, error) {
		return checkedPlan(slices.Concat(present, events))
	})
}

// Remove takes events out of a stopped set. After an error, none has been removed.
func (s *EventSet) Remove(names ...string) error {
	return s.editEvents(names, func(present, events []*event) (*plan, error) {
		left := slices.Clone(present)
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

// editEvents gives the set the plan that replan makes from its present events and the named ones.
// Resolving and checking events can be slow, so both are done without the mutex, between two checks
// of the set's state.
func (s *EventSet) editEvents(names []string, replan func(present, named []*event) (*plan, error)) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	var present []*event
	err := s.edit(func() error {
		present = s.plan.events
		return nil
	})
	if err != nil || len(names) == 0 {
		return err
	}
	named, err := s.library.resolveAll(names)
	if err != nil {
		return err
	}
	p, err := replan(present, named)
	if err != nil {
		return err
	}
	return s.edit(func() error {
		s.setPlanLocked(p)
		return nil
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
	case s.usableLocked() != nil:
		return Closed
	case s.run != nil:
		return Running
	default:
		return Stopped
	}
}
