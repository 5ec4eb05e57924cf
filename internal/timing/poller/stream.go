package poller

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
)

// ErrForeignParent is what [Stream.Begin] returns for a parent from another poller.
var ErrForeignParent = errors.New("the span's parent belongs to another poller")

var errClosed = fmt.Errorf("the span poller: %w", driver.ErrClosed)

// device has the pool of events that the streams of one device share. The pool is bounded, because
// a span holds two events at most, and a stream one more.
type device struct {
	gpuevent.Device
	streams int
	free    []*pooledEvent
	fault   error
}

// noteFaultLocked keeps err for all the device's streams if the device will not recover from it.
func (d *device) noteFaultLocked(err error) {
	if d.fault == nil && errors.Is(err, driver.ErrDeviceFault) {
		d.fault = err
	}
}

// pooledEvent is a GPU event that goes back to its device's pool when it has no users left.
type pooledEvent struct {
	event     gpuevent.Event // nil until it is first recorded
	users     int
	reachedAt time.Time
}

// mark is the start or end of a span, from when its event has been recorded until it is seen to be
// reached. It must not exist earlier, since vendors say that an unrecorded event has been reached.
type mark struct {
	*pooledEvent
	span       *spanState
	end        bool
	recordedAt time.Time
}

// Stream is a GPU stream on which spans can begin.
type Stream struct {
	poller *Poller
	queue  gpuevent.Queue
	device *device
	name   string

	// recordMu is held from recording an event until it is a mark, so that the marks are in the
	// order of the GPU's stream. It is locked before the poller's mutex.
	recordMu sync.Mutex

	// The poller's mutex covers these.
	marks        []mark
	marksRemoved uint64
	stalls       watchdog.Watchdog
	spans        int   // how many spans of this stream are not yet delivered
	active       bool  // it is in Poller.active, or has been removed
	err          error // a query has failed, so the stream's events can no longer be trusted
	closing      bool
	abandoned    bool // Close has run out of time, so the marks are to be failed
	removed      bool // closing is over, and closeErr is its outcome
	closeErr     error

	// Only the poller's goroutine uses the rest, in timeMark.
	lastTimed     *pooledEvent
	openSpans     int       // the spans whose start the device has timed, but not yet their end
	seenUnreached time.Time // when a query last found a mark that was not reached
}

// Attach makes a [Stream] that owns queue. If it fails, it closes the queue.
func (p *Poller) Attach(queue gpuevent.Queue) (*Stream, error) {
	s := &Stream{poller: p, queue: queue, name: queue.Name(), stalls: watchdog.Watchdog{Timeout: p.config.Watchdog}}
	key := queue.Device()
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return nil, cmp.Or(queue.Close(), errClosed)
	}
	defer p.mu.Unlock()
	if p.devices[key] == nil {
		p.devices[key] = &device{Device: key}
	}
	s.device = p.devices[key]
	s.device.streams++
	p.streams[s] = struct{}{}
	return s, nil
}

// Span refers to a span that has begun. The zero Span is no span, and ending it does nothing. A
// Span stays safe to use after it has been delivered.
type Span struct {
	stream *Stream
	state  *spanState // belongs to another span by now if its id differs from ours
	id     uint64
}

// ID returns a number that is unique within the poller, or 0 for the zero Span.
func (s Span) ID() uint64 { return s.id }

func (s *Stream) failureLocked() error { return cmp.Or(s.device.fault, s.err) }

// Begin starts a span behind the work that is queued on the stream so far. After an error there is
// no span, and the observer is not called. The error counts as a loss for [Poller.Flush], unless
// it is about a closed stream, a graph capture or a parent from another poller.
func (s *Stream) Begin(spec Spec) (Span, error) {
	if spec.Flags&(driver.Spans|driver.Progress) == 0 {
		return Span{}, nil
	}
	p := s.poller
	if spec.Parent.id != 0 && spec.Parent.stream.poller != p {
		return Span{}, ErrForeignParent
	}
	s.recordMu.Lock()
	defer s.recordMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.closing {
		return Span{}, fmt.Errorf("%s: %w", s.name, driver.ErrClosed)
	}
	if err := s.failureLocked(); err != nil {
		return Span{}, p.countRefusalLocked(err)
	}
	span := p.allocateLocked(s)
	if span == nil {
		p.stats.Dropped++
		p.losses.add(p.errFull)
		return Span{}, p.errFull
	}
	if err := s.addMarkLocked(mark{span: span}); err != nil {
		p.freeLocked(span)
		return Span{}, p.countRefusalLocked(err)
	}
	p.begun++
	span.id, span.spec = p.begun, spec
	if parent := spec.Parent.state; parent != nil && parent.id == spec.Parent.id && parent.sealNumber == 0 {
		span.parent = parent
		parent.unsealedChildren++
		parent.incompleteChildren++
	}
	return Span{stream: s, state: span, id: span.id}, nil
}

// countRefusalLocked counts a span that could not begin because of err, and returns err.
func (p *Poller) countRefusalLocked(err error) error {
	if errors.Is(err, driver.ErrCaptureActive) {
		p.stats.Captured++
	} else {
		p.stats.Failed++
		p.losses.add(err)
	}
	return err
}

// End ends the span behind the work that is queued on its stream so far. Later calls do nothing.
// After an error the span is still delivered, with that error.
func (s Span) End() error {
	if s.id == 0 {
		return nil
	}
	stream, span, p := s.stream, s.state, s.stream.poller
	stream.recordMu.Lock()
	defer stream.recordMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if span.id != s.id || span.ending {
		return nil
	}
	span.ending = true
	span.failLocked(stream.failureLocked())
	if span.err == nil {
		span.failLocked(stream.addMarkLocked(mark{span: span, end: true}))
	}
	span.ended = true
	p.updateLocked(span)
	return span.err
}

// addMarkLocked records an event for m, and adds m to the stream. The caller holds both mutexes,
// and the poller's is unlocked during the driver call.
func (s *Stream) addMarkLocked(m mark) error {
	d := s.device
	if last := len(d.free) - 1; last >= 0 {
		m.pooledEvent, d.free = d.free[last], d.free[:last]
	} else {
		m.pooledEvent = new(pooledEvent)
	}
	isNew := m.event == nil
	err := s.recordLocked(&m)
	if isNew && m.event != nil {
		s.poller.stats.Events++
	}
	if err != nil {
		d.free = append(d.free, m.pooledEvent)
		d.noteFaultLocked(err)
		return err
	}
	m.users = 1
	m.span.marks++
	s.marks = append(s.marks, m)
	s.activateLocked()
	return nil
}

// recordLocked makes the driver call of addMarkLocked, and locks the mutex again even on a panic.
func (s *Stream) recordLocked(m *mark) (err error) {
	s.poller.mu.Unlock()
	defer s.poller.mu.Lock()
	m.recordedAt = time.Now()
	m.event, err = s.queue.Record(m.event)
	return err
}

// activateLocked has the stream polled.
func (s *Stream) activateLocked() {
	if !s.active {
		s.active = true
		s.poller.active = append(s.poller.active, s)
		s.poller.newWork.BroadcastLocked()
	}
}

// releaseEventLocked ends one use of an event, which may be nil. The last puts it back in the pool.
func (s *Stream) releaseEventLocked(e *pooledEvent) {
	if e == nil {
		return
	}
	e.users--
	if e.users == 0 {
		s.device.free = append(s.device.free, e)
	}
}
