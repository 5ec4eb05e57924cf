package poller

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
)

// device is the pool of events that the streams of one context share. A span
// holds two events at most and a stream one more, which bounds the pool.
type device struct {
	gpuevent.Device
	streams int
	free    []*point
	fault   error
}

// point is an event, and the time that was worked out for it.
type point struct {
	event gpuevent.Event
	users int
	at    time.Time
}

// mark is an event that has been recorded and not yet seen reached. An event
// becomes a mark only after it is recorded, so no query comes too early.
type mark struct {
	point  *point
	record *record
	end    bool
	queued time.Time // the event was not reached before this
}

// Stream is a queue that spans can begin on.
type Stream struct {
	poller   *Poller
	queue    gpuevent.Queue
	device   *device
	name     string
	gone     chan struct{} // closed when nothing of the stream is left
	closeErr error         // set before that

	// order is held from recording an event until it is a mark, so that marks
	// are in the stream's own order. It comes before the poller's mutex.
	order sync.Mutex

	// The poller's mutex covers these.
	marks     []mark
	spans     int  // records that point here
	listed    bool // in Poller.active
	closing   bool
	abandoned bool
	err       error // a failed query, after which the stream's events mean nothing

	// Only the poller's goroutine uses the rest.
	anchor  *point        // the last event that was timed on the device
	within  int           // device-timed spans whose start is reached and whose end is not
	missed  time.Time     // when a query last found the first mark unreached
	waiting bool          // the first mark has been seen unreached
	since   time.Duration // from then, on the watchdog's clock
}

// Attach takes over a queue, and closes it if it returns an error.
func (p *Poller) Attach(queue gpuevent.Queue) (*Stream, error) {
	s := &Stream{poller: p, queue: queue, name: queue.Name(), gone: make(chan struct{})}
	key := queue.Device()
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return nil, cmp.Or(queue.Close(), fmt.Errorf("the span poller: %w", driver.ErrClosed))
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

// Span names a span that has begun. The zero Span is none, and ending it does
// nothing. A Span stays safe to use after its record has gone to another.
type Span struct {
	stream *Stream
	record *record
	id     uint64
}

// ID is unique within the poller, and 0 for the zero Span.
func (s Span) ID() uint64 { return s.id }

// failure needs the mutex.
func (s *Stream) failure() error { return cmp.Or(s.device.fault, s.err) }

// Begin starts a span behind the work queued so far. With an error there is no
// span, and the observer hears nothing. The loss is counted, except for a closed
// stream or a foreign parent.
func (s *Stream) Begin(spec Spec) (Span, error) {
	if spec.Flags&(driver.Spans|driver.Progress) == 0 {
		return Span{}, nil
	}
	p := s.poller
	if spec.Parent.id != 0 && spec.Parent.stream.poller != p {
		return Span{}, ErrForeignParent
	}
	s.order.Lock()
	defer s.order.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.closing {
		return Span{}, fmt.Errorf("%s: %w", s.name, driver.ErrClosed)
	}
	if err := s.failure(); err != nil {
		return Span{}, p.refuse(err)
	}
	r := p.reserve(s)
	if r == nil {
		p.stats.Dropped++
		p.losses.add(p.errFull)
		return Span{}, p.errFull
	}
	m, err := s.record()
	if err != nil {
		p.release(r)
		return Span{}, p.refuse(err)
	}
	p.lastID++
	r.id, r.spec = p.lastID, spec
	if parent := spec.Parent.record; parent != nil && parent.id == spec.Parent.id && parent.seal == 0 {
		r.parent = parent
		parent.unsealed++
		parent.incomplete++
	}
	s.push(m, r)
	return Span{stream: s, record: r, id: r.id}, nil
}

// ErrForeignParent is what Begin returns for a parent from another poller.
var ErrForeignParent = errors.New("the span's parent belongs to another poller")

// refuse counts a span that could not begin. It needs the mutex.
func (p *Poller) refuse(err error) error {
	if errors.Is(err, driver.ErrCaptureActive) {
		p.stats.Captured++
	} else {
		p.stats.Failed++
		p.losses.add(err)
	}
	return err
}

// End ends the span behind the work queued so far. Only the first call counts.
// With an error the span is still delivered, as failed.
func (s Span) End() error {
	if s.id == 0 {
		return nil
	}
	stream, r, p := s.stream, s.record, s.stream.poller
	stream.order.Lock()
	defer stream.order.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.id != s.id || r.ending {
		return nil
	}
	r.ending = true
	if r.fail(stream.failure()); r.err == nil {
		m, err := stream.record()
		if r.fail(err); err == nil {
			m.end = true
			stream.push(m, r)
		}
	}
	r.ended = true
	p.settle(r)
	return r.err
}

// record needs both mutexes, and lets go of the poller's for the driver call.
func (s *Stream) record() (mark, error) {
	p, d := s.poller, s.device
	var at *point
	if last := len(d.free) - 1; last >= 0 {
		at, d.free = d.free[last], d.free[:last]
	} else {
		at = new(point)
	}
	fresh := at.event == nil
	queued, err := s.unlockedRecord(at)
	if fresh && at.event != nil {
		p.stats.Events++
	}
	if err != nil {
		d.free = append(d.free, at)
		if d.fault == nil && errors.Is(err, driver.ErrDeviceFault) {
			d.fault = err
		}
		return mark{}, err
	}
	at.users = 1
	return mark{point: at, queued: queued}, nil
}

func (s *Stream) unlockedRecord(at *point) (queued time.Time, err error) {
	s.poller.mu.Unlock()
	defer s.poller.mu.Lock()
	queued = time.Now()
	at.event, err = s.queue.Record(at.event)
	return queued, err
}

// push needs the mutex.
func (s *Stream) push(m mark, r *record) {
	m.record = r
	r.marks++
	s.marks = append(s.marks, m)
	s.activate()
}

// activate needs the mutex.
func (s *Stream) activate() {
	if !s.listed {
		s.listed = true
		s.poller.active = append(s.poller.active, s)
		s.poller.rouse()
	}
}

// drop returns an event to the pool after its last use. It needs the mutex.
func (s *Stream) drop(at *point) {
	if at == nil {
		return
	}
	if at.users--; at.users == 0 {
		s.device.free = append(s.device.free, at)
	}
}

// dropFirst lets go of the start of a span whose end will not be timed. It
// needs the mutex, and the poller's goroutine.
func (s *Stream) dropFirst(r *record) {
	if r.first != nil {
		s.drop(r.first)
		r.first = nil
		s.within--
	}
}
