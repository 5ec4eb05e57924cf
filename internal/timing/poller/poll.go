package poller

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// batchSize bounds the marks that are queried at a time, and so how long a graph capture that is
// about to begin has to wait for the poller.
const batchSize = 128

// buffers is the memory that the poller's goroutine reuses at each poll.
type buffers struct {
	streams  []*Stream
	marks    []mark
	unneeded []*pooledEvent // to be released as soon as the mutex is held again
	ready    []*spanState
}

// poll removes the marks that the GPU has reached. Marks that are added meanwhile wait for the next
// poll, so that one busy stream cannot starve the others.
func (s *Stream) poll(buf *buffers) {
	p := s.poller
	p.mu.Lock()
	if s.closing && s.spans > 0 {
		s.failOpenSpansLocked()
	}
	if err := s.failureLocked(); err != nil {
		s.failMarksLocked(err)
	} else if s.abandoned {
		s.failMarksLocked(fmt.Errorf("%s was closed before the span finished: %w", s.name, driver.ErrClosed))
	}
	left := len(s.marks)
	p.mu.Unlock()

	for left > 0 {
		p.mu.Lock()
		buf.marks = append(buf.marks[:0], s.marks[:min(left, batchSize)]...)
		p.mu.Unlock()
		reached, err := s.query(buf)
		for _, m := range buf.marks[:reached] {
			if spec := &m.span.spec; !m.end && spec.Flags&driver.Progress != 0 {
				p.callObserver(spec.Observer.Started)
			}
		}
		s.advance(buf, reached, err)
		if reached < len(buf.marks) {
			return
		}
		left -= reached
	}
}

// query finds out how many of buf.marks the GPU has reached, and works out their times. Its error
// is about the mark after those.
func (s *Stream) query(buf *buffers) (reached int, err error) {
	if !capture.Enter() {
		return 0, driver.ErrCaptureActive
	}
	defer capture.Leave()
	defer worker.Recover("an event query", func(panicked error) { err = panicked })
	runErr := s.device.Run(func() {
		var count int
		asked := time.Now()
		count, err = countReached(buf.marks)
		for ; reached < count; reached++ {
			if timingErr := s.timeMark(buf.marks[reached], buf); timingErr != nil {
				err = timingErr
				return
			}
		}
		if reached < len(buf.marks) {
			s.seenUnreached = asked
		}
	})
	return reached, cmp.Or(err, runErr)
}

// countReached counts the marks that the GPU has reached, and returns the error of the next one if
// its query failed. Marks are reached in order, so it can bisect. Queries are worth saving, because
// each takes a lock in the vendor's driver that the program's launches need too.
func countReached(marks []mark) (reached int, err error) {
	unreached := len(marks)
	// Most often all marks are reached or none is, so it tries the last and then the first.
	for i, tries := unreached-1, 0; reached < unreached; tries++ {
		if done, failure := marks[i].event.Reached(); done && failure == nil {
			reached = i + 1
		} else {
			unreached, err = i, failure
		}
		i = (reached + unreached) / 2
		if tries == 0 {
			i = 0
		}
	}
	return reached, err
}

// timeMark works out when a mark was reached, and stores that in its span. After an error nothing
// has changed.
//
// A device gives only the time between two events, so each start is measured from the last event
// that was timed before it. Two facts tie this chain to the host's clock: an event is reached after
// it was recorded or last seen unreached, and before it is seen reached. A start is moved into that
// window only while no other span is open on the stream, so that children stay within parents.
func (s *Stream) timeMark(m mark, buf *buffers) error {
	span, e := m.span, m.pooledEvent
	switch {
	case span.spec.Flags&driver.Spans == 0:
		return nil
	case span.spec.HostTimed && m.end:
		span.duration = time.Since(span.start)
		return nil
	case span.spec.HostTimed:
		span.start = time.Now()
		return nil
	case m.end && span.startEvent == nil: // the span failed before its start was timed
		return nil
	case m.end:
		d, err := e.event.Since(span.startEvent.event)
		if err != nil {
			return err
		}
		span.duration, e.reachedAt = d, span.start.Add(d)
		buf.unneeded = append(buf.unneeded, span.startEvent)
		span.startEvent = nil
		s.openSpans--
	default:
		earliest := m.recordedAt
		if s.seenUnreached.After(earliest) {
			earliest = s.seenUnreached
		}
		start := earliest
		if s.lastTimed != nil {
			d, err := e.event.Since(s.lastTimed.event)
			if err != nil {
				return err
			}
			start = s.lastTimed.reachedAt.Add(d)
		}
		if s.openSpans == 0 {
			start = clamp(start, earliest, time.Now())
		}
		span.start, span.startEvent, e.reachedAt = start, e, start
		e.users++
		s.openSpans++
	}
	buf.unneeded = append(buf.unneeded, s.lastTimed)
	s.lastTimed = e
	e.users++
	return nil
}

// clamp moves t to between earliest and now. It computes the result from now, so that the result
// follows any change that was made to the system's wall clock.
func clamp(t, earliest, now time.Time) time.Time {
	return now.Add(-max(0, min(now.Sub(t), now.Sub(earliest))))
}

// advance removes the marks that query found reached. It fails the rest after an error or a stall.
func (s *Stream) advance(buf *buffers, reached int, err error) {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	for _, e := range buf.unneeded {
		s.releaseEventLocked(e)
	}
	buf.unneeded = buf.unneeded[:0]
	s.removeMarksLocked(reached, nil)
	if reached == len(buf.marks) && err == nil {
		return
	}

	_, stalled := s.stalls.Observe(s.marksRemoved + 1)
	switch {
	case errors.Is(err, driver.ErrCaptureActive):
	case err != nil:
		s.err = fmt.Errorf("%s: %w", s.name, err)
		s.device.noteFaultLocked(s.err)
		s.failMarksLocked(s.err)
	case stalled:
		s.failMarksLocked(&driver.Error{
			Kind:   driver.ErrStalled,
			Detail: fmt.Sprintf("%s has waited %v at span %q", s.name, s.stalls.Timeout, s.marks[0].span.spec.Name),
			Remedy: "look for work that hangs, or raise the watchdog's timeout",
		})
	}
}

// removeMarksLocked removes the first n marks, and fails their spans unless err is nil.
func (s *Stream) removeMarksLocked(n int, err error) {
	for _, m := range s.marks[:n] {
		s.releaseEventLocked(m.pooledEvent)
		m.span.marks--
		m.span.failLocked(err)
		s.poller.updateLocked(m.span)
	}
	s.marksRemoved += uint64(n)
	clear(s.marks[:n])
	if n == len(s.marks) {
		s.marks = s.marks[:0]
	} else {
		s.marks = s.marks[n:]
	}
}

// failMarksLocked gives up all marks. Their events can be reused although the GPU has not reached
// them, because recording an event replaces its earlier state.
func (s *Stream) failMarksLocked(err error) { s.removeMarksLocked(len(s.marks), err) }

// failOpenSpansLocked fails the spans of a closing stream on which End has not been called.
func (s *Stream) failOpenSpansLocked() {
	for _, span := range s.poller.spans {
		if span.stream == s && span.id != 0 && !span.ending {
			span.ending, span.ended = true, true
			span.failLocked(fmt.Errorf("%s was closed before the span ended: %w", s.name, driver.ErrClosed))
			s.poller.updateLocked(span)
		}
	}
}
