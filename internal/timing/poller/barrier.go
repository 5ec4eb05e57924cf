package poller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

// grace is how long a close that has run out of time still waits for the poller
// to give up the spans, which takes no wait for the device.
const grace = 2 * time.Second

// losses counts the spans that were dropped or failed.
type losses struct {
	count uint64
	told  uint64 // how many a Flush has reported
	cause error  // of the first that is not yet reported, or else of the last that was first
}

func (l *losses) add(cause error) {
	if l.count == l.told {
		l.cause = cause
	}
	l.count++
}

// tell reports the losses after the first told, as it stood when the caller
// began. So two calls at once both hear of a loss.
func (l *losses) tell(told uint64) error {
	if l.told = l.count; l.count == told {
		return nil
	}
	return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("%d dropped or failed among the spans", l.count-told), Cause: l.cause}
}

// Flush waits until every span that was sealed before the call is delivered.
func (p *Poller) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return fmt.Errorf("the span poller: %w", driver.ErrClosed)
	}
	cut, told := p.sealed.last, p.losses.told
	defer p.beginWait()()
	for p.sealed.head != nil && p.sealed.head.seal <= cut {
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%s: %w", p.pending(cut), worker.Why(ctx))
		case capture.Active():
			return &driver.Error{Kind: driver.ErrCaptureActive, Detail: p.pending(cut), Remedy: "flush when the capture has ended"}
		}
		polled := p.nextPoll()
		p.mu.Unlock()
		select {
		case <-polled:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	if err := p.losses.tell(told); err != nil {
		return err
	}
	for s := range p.streams {
		if err := s.failure(); err != nil {
			return err
		}
	}
	return nil
}

// pending needs the mutex.
func (p *Poller) pending(cut uint64) string {
	count, oldest := 0, p.sealed.head
	for r := oldest; r != nil && r.seal <= cut; r = r.next {
		count++
	}
	return fmt.Sprintf("%d pending among the spans, the oldest %q on %s", count, oldest.spec.Name, oldest.stream.name)
}

// Close waits for the stream's spans and then lets go of its events. Spans that
// have not ended fail at once, and the rest when ctx ends. It can be repeated.
func (s *Stream) Close(ctx context.Context) error {
	p := s.poller
	s.Release()
	p.mu.Lock()
	endWait := p.beginWait()
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		endWait()
	}()
	select {
	case <-s.gone:
		return s.closeErr
	case <-ctx.Done():
	}

	p.mu.Lock()
	s.abandoned = true
	var err error
	if s.spans > 0 {
		err = fmt.Errorf("%s: gave up %d of its spans: %w", s.name, s.spans, worker.Why(ctx))
	}
	p.mu.Unlock()
	limit := time.NewTimer(grace)
	defer limit.Stop()
	select {
	case <-s.gone:
		return multi.Join(err, s.closeErr)
	case <-limit.C:
		return multi.Join(err, fmt.Errorf("%s is still held by a driver call, a handler or a child span elsewhere: %w", s.name, worker.Why(ctx)))
	}
}

// Release begins to close the stream, and does not wait.
func (s *Stream) Release() {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	if !s.closing {
		s.closing = true
		s.activate()
	}
}

// endOpenSpans needs the mutex.
func (s *Stream) endOpenSpans() {
	if s.spans == 0 {
		return
	}
	for _, r := range s.poller.records {
		if r.stream == s && r.id != 0 && !r.ending {
			r.ending, r.ended = true, true
			r.fail(fmt.Errorf("%s was closed before the span ended: %w", s.name, driver.ErrClosed))
			s.poller.settle(r)
		}
	}
}

// retire takes idle streams off the active list, and ends those that are closing
// and have no span left.
func (p *Poller) retire() {
	var ended []*Stream
	p.mu.Lock()
	p.active = slices.DeleteFunc(p.active, func(s *Stream) bool {
		if s.closing && s.spans == 0 {
			ended = append(ended, s)
			return true
		}
		s.listed = s.closing || len(s.marks) > 0
		return !s.listed
	})
	p.mu.Unlock()

	for _, s := range ended {
		p.mu.Lock()
		s.drop(s.anchor)
		var pool []*point
		if s.device.streams--; s.device.streams == 0 {
			pool = s.device.free
			delete(p.devices, s.device.Device)
		}
		faulted := s.device.fault != nil
		p.mu.Unlock()

		err := worker.Guard("destroying events", func() error { return p.destroy(s.device, pool) })
		if faulted { // the device only repeats what has been told already
			err = nil
		}
		s.closeErr = multi.Join(err, worker.Guard("closing a stream", s.queue.Close))
		p.mu.Lock()
		delete(p.streams, s)
		p.mu.Unlock()
		close(s.gone)
	}
}

// destroy is no query, so it need not wait for a capture to end.
func (p *Poller) destroy(d *device, pool []*point) (err error) {
	if len(pool) == 0 {
		return nil
	}
	destroyed := 0
	failure := d.Run(func() {
		for _, at := range pool {
			if at.event == nil {
				continue
			}
			if refused := at.event.Destroy(); refused == nil {
				destroyed++
			} else if err == nil {
				err = refused
			}
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Events -= destroyed
	return multi.Join(err, failure)
}

// Shutdown closes every stream and then stops the poller. It also returns the
// losses that no Flush has reported. It can be repeated.
func (p *Poller) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	again := p.closed
	p.closed = true
	streams, told := slices.Collect(maps.Keys(p.streams)), p.losses.told
	p.mu.Unlock()

	err := multi.Each(len(streams), func(i int) error { return streams[i].Close(ctx) })
	if again {
		return err
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	joined := p.workers.Join(last)
	p.mu.Lock()
	defer p.mu.Unlock()
	return multi.Join(err, joined, p.losses.tell(told))
}
