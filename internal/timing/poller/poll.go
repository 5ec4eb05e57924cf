package poller

import (
	"errors"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// batch bounds the marks read in one go, and so how long a capture that is
// about to begin has to wait.
const batch = 128

// scratch is the memory that the poller's goroutine uses again at each poll.
type scratch struct {
	streams []*Stream
	marks   []mark
	spent   []*point // uses of events that have ended
	ready   []*record
}

// poll takes the marks that have been reached off a stream. Marks queued
// meanwhile wait for the next poll, so one busy stream cannot starve the rest.
func (p *Poller) poll(s *Stream, work *scratch) {
	p.mu.Lock()
	left := len(s.marks)
	if s.closing {
		s.endOpenSpans()
	}
	if err := s.failure(); err != nil || s.abandoned {
		if err == nil {
			err = fmt.Errorf("%s was closed before the span finished: %w", s.name, driver.ErrClosed)
		}
		s.failMarks(err)
		left = 0
	}
	p.mu.Unlock()

	for left > 0 {
		p.mu.Lock()
		work.marks = append(work.marks[:0], s.marks[:min(left, batch)]...)
		p.mu.Unlock()
		reached, err := s.read(work)
		for _, m := range work.marks[:reached] {
			if spec := &m.record.spec; !m.end && spec.Flags&driver.Progress != 0 {
				p.observe(spec.Observer.Started)
			}
		}
		s.advance(work, reached, err)
		if left -= reached; reached < len(work.marks) {
			return
		}
	}
}

// read returns how many of the marks have been reached, and why the next one
// could not be read.
func (s *Stream) read(work *scratch) (reached int, err error) {
	if !capture.Enter() {
		return 0, driver.ErrCaptureActive
	}
	defer capture.Leave()
	defer worker.Recover("an event query", func(panicked error) { err = panicked })
	failure := s.device.Run(func() {
		var count int
		asked := time.Now()
		count, err = search(work.marks)
		for ; reached < count; reached++ {
			if untimed := s.time(work.marks[reached], work); untimed != nil {
				err = untimed
				return
			}
		}
		if reached < len(work.marks) {
			s.missed = asked
		}
	})
	if err == nil {
		err = failure
	}
	return reached, err
}

// search counts the marks that have been reached, and returns the failure of the
// next. A stream keeps its order, so it bisects: each query takes a lock in the
// driver that the program's launches need too.
func search(marks []mark) (reached int, err error) {
	unreached := len(marks)
	// Most often the stream has either caught up or not moved.
	for probe, tries := unreached-1, 0; reached < unreached; tries++ {
		if done, failure := marks[probe].point.event.Reached(); done && failure == nil {
			reached = probe + 1
		} else {
			unreached, err = probe, failure
		}
		if probe = (reached + unreached) / 2; tries == 0 {
			probe = 0
		}
	}
	return reached, err
}

// time works out when a mark was reached. After an error nothing has changed.
//
// Devices give only the time between two events, so each start is measured from
// the last event before it. That chain is tied to the host's clock by two facts:
// an event is reached after it was queued or last seen unreached, and before it
// is seen reached. The tie is corrected only between spans, to keep them nested.
func (s *Stream) time(m mark, work *scratch) error {
	r, at := m.record, m.point
	switch {
	case r.spec.Flags&driver.Spans == 0:
		return nil
	case r.spec.HostTimed && m.end:
		r.duration = time.Since(r.start)
		return nil
	case r.spec.HostTimed:
		r.start = time.Now()
		return nil
	case m.end && r.first == nil: // the start was given up
		return nil
	case m.end:
		d, err := at.event.Since(r.first.event)
		if err != nil {
			return err
		}
		r.duration, at.at = d, r.start.Add(d)
		work.spent = append(work.spent, r.first)
		r.first = nil
		s.within--
	default:
		earliest := m.queued
		if s.missed.After(earliest) {
			earliest = s.missed
		}
		start := earliest
		if s.anchor != nil {
			d, err := at.event.Since(s.anchor.event)
			if err != nil {
				return err
			}
			start = s.anchor.at.Add(d)
		}
		if s.within == 0 {
			start = clamp(start, earliest, time.Now())
		}
		r.start, r.first, at.at = start, at, start
		at.users++
		s.within++
	}
	work.spent = append(work.spent, s.anchor)
	s.anchor = at
	at.users++
	return nil
}

// clamp's result has the wall clock of now, which follows the system's changes.
func clamp(t, earliest, now time.Time) time.Time {
	return now.Add(-max(0, min(now.Sub(t), now.Sub(earliest))))
}

// advance books what read found.
func (s *Stream) advance(work *scratch, reached int, err error) {
	p := s.poller
	stalled := s.watch(reached, reached < len(work.marks))
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, at := range work.spent {
		s.drop(at)
	}
	work.spent = work.spent[:0]
	s.takeMarks(reached, nil)

	switch {
	case errors.Is(err, driver.ErrCaptureActive):
	case err != nil:
		s.err = fmt.Errorf("%s: %w", s.name, err)
		if s.device.fault == nil && errors.Is(err, driver.ErrDeviceFault) {
			s.device.fault = s.err
		}
		s.failMarks(s.err)
	case stalled:
		s.failMarks(&driver.Error{
			Kind:   driver.ErrStalled,
			Detail: fmt.Sprintf("%s has waited %v at span %q", s.name, p.config.Watchdog, s.marks[0].record.spec.Name),
			Remedy: "look for work that hangs, or raise the watchdog's timeout",
		})
	}
}

// watch reports whether the first mark has stayed unreached for too long. A
// long queue that moves is no stall.
func (s *Stream) watch(reached int, blocked bool) bool {
	timeout := s.poller.config.Watchdog
	if timeout == 0 || !blocked {
		s.waiting = false
		return false
	}
	now := watchdog.Now()
	if reached > 0 || !s.waiting {
		s.waiting, s.since = true, now
	}
	return now-s.since >= timeout
}

// takeMarks removes the first n marks, failing their spans unless err is nil.
// It needs the mutex.
func (s *Stream) takeMarks(n int, err error) {
	for _, m := range s.marks[:n] {
		s.drop(m.point)
		m.record.marks--
		if err != nil {
			m.record.fail(err)
		}
		s.poller.settle(m.record)
	}
	if clear(s.marks[:n]); n == len(s.marks) {
		s.marks = s.marks[:0]
	} else {
		s.marks = s.marks[n:]
	}
}

// failMarks gives up everything that is queued. Its events can be used again,
// because recording an event replaces its earlier state. It needs the mutex.
func (s *Stream) failMarks(err error) {
	s.takeMarks(len(s.marks), err)
	s.waiting = false
}
