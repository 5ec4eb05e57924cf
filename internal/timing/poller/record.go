package poller

import (
	"fmt"
	"time"

	"github.com/wavecount/wavecount/internal/core/worker"
)

// record is a span from Begin until it is delivered. Then it is used again,
// under a new id.
//
// It is sealed once it and all its children have ended: from then on it waits
// for the device alone. It is complete once it is sealed, has no marks, and its
// children are complete.
type record struct {
	id     uint64 // 0 while free or only reserved
	spec   Spec
	stream *Stream
	parent *record
	err    error

	ending     bool // End has been called
	ended      bool // and has queued its mark, or failed to
	marks      int
	unsealed   int // children
	incomplete int // children
	complete   bool

	seal       uint64 // its place in the order of sealing, from 1
	prev, next *record

	// Only the poller's goroutine uses the rest.
	first    *point // the start, until the end is reached
	start    time.Time
	duration time.Duration
}

// fail keeps the first failure.
func (r *record) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// sealedList holds the sealed records that are not yet delivered, oldest first.
type sealedList struct {
	head, tail *record
	last       uint64
}

func (l *sealedList) push(r *record) {
	l.last++
	r.seal, r.prev = l.last, l.tail
	if l.tail == nil {
		l.head = r
	} else {
		l.tail.next = r
	}
	l.tail = r
}

func (l *sealedList) remove(r *record) {
	if r.prev == nil {
		l.head = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.tail = r.prev
	} else {
		r.next.prev = r.prev
	}
}

// reserve returns nil if the pool is full. It needs the mutex.
func (p *Poller) reserve(s *Stream) (r *record) {
	switch last := len(p.free) - 1; {
	case last >= 0:
		r, p.free = p.free[last], p.free[:last]
	case len(p.records) < p.config.Capacity:
		r = new(record)
		p.records = append(p.records, r)
	default:
		return nil
	}
	r.stream = s
	s.spans++
	return r
}

// release needs the mutex.
func (p *Poller) release(r *record) {
	r.stream.spans--
	*r = record{}
	p.free = append(p.free, r)
}

// settle seals and completes whatever a change to r allows. It needs the mutex.
func (p *Poller) settle(r *record) {
	for ; r != nil; r = r.parent {
		seals := r.seal == 0 && r.ended && r.unsealed == 0
		if seals {
			p.sealed.push(r)
			if r.parent != nil {
				r.parent.unsealed--
			}
		}
		if r.complete || r.seal == 0 || r.marks > 0 || r.incomplete > 0 {
			if seals {
				continue
			}
			return
		}
		r.complete = true
		p.ready = append(p.ready, r)
		p.rouse()
		if r.parent != nil {
			r.parent.incomplete--
			if r.err != nil {
				r.parent.fail(childFailed(r))
			}
		}
	}
}

// childError names the span that failed, however deep it lies.
type childError struct{ error }

func (e childError) Unwrap() error { return e.error }

func childFailed(child *record) error {
	if _, deeper := child.err.(childError); deeper { //nolint:errorlint // only this package's own wrapping counts
		return child.err
	}
	return childError{fmt.Errorf("span %q within it failed: %w", child.spec.Name, child.err)}
}

func (r *record) result() Result {
	result := Result{
		ID: r.id, Parent: r.spec.Parent.id, Name: r.spec.Name, Stream: r.stream.name,
		Bytes: r.spec.Bytes, Attrs: r.spec.Attrs, HostTimed: r.spec.HostTimed, Err: r.err,
	}
	if r.err == nil {
		result.Start, result.Duration = r.start, r.duration
	}
	return result
}

// deliver hands the complete records to their observers, and only then frees
// them, so that Flush waits for the observers too.
func (p *Poller) deliver(work *scratch) {
	p.mu.Lock()
	work.ready, p.ready = p.ready, work.ready[:0]
	p.mu.Unlock()
	if len(work.ready) == 0 {
		return
	}
	for _, r := range work.ready {
		p.observe(func() { r.spec.Observer.Done(r.result()) })
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range work.ready {
		if r.err == nil {
			p.stats.Completed++
		} else {
			p.stats.Failed++
			p.losses.add(r.err)
		}
		r.stream.dropFirst(r)
		p.sealed.remove(r)
		p.release(r)
	}
}

func (p *Poller) observe(f func()) {
	defer worker.Recover("a span's handler", p.report)
	f()
}
