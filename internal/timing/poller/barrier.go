package poller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

// losses counts the spans that were dropped or failed.
type losses struct {
	count    uint64
	reported uint64 // the value of count at the last call of since
	// cause is the first loss after that call. It stays until there is a newer one, because another
	// Flush that is in progress may have to report it too.
	cause error
}

func (l *losses) add(cause error) {
	if l.count == l.reported {
		l.cause = cause
	}
	l.count++
}

// since returns an error if there are more losses than the given number. Callers pass the value
// that reported had when they began, so two calls that overlap both learn of a loss.
func (l *losses) since(reported uint64) error {
	l.reported = l.count
	if l.count == reported {
		return nil
	}
	return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("%d dropped or failed among the spans", l.count-reported), Cause: l.cause}
}

// flush is a call of Flush that is in progress.
type flush struct {
	cut  uint64 // it waits for the spans whose sealNumber is at most this
	left uint64 // how many of them are not yet delivered
}

// Flush waits until every span that had ended before the call, along with all its children, is
// delivered. It then returns the losses since the last Flush, or else the failure of any stream.
func (p *Poller) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errClosed
	}
	reported := p.losses.reported
	f := &flush{cut: p.sealed, left: p.sealed - p.delivered}
	p.flushes[f] = struct{}{}
	defer delete(p.flushes, f)
	// Nothing is polled during a graph capture, and the caller may be the one who has to end it.
	err := p.waitLocked(ctx, func() bool { return f.left == 0 || ctx.Err() == nil && capture.Active() })
	if err != nil {
		return fmt.Errorf("%s: %w", p.describeLocked(f), err)
	}
	if f.left > 0 {
		return &driver.Error{Kind: driver.ErrCaptureActive, Detail: p.describeLocked(f), Remedy: "flush when the capture has ended"}
	}
	err = p.losses.since(reported)
	for s := range p.streams {
		err = cmp.Or(err, s.failureLocked())
	}
	return err
}

// describeLocked says what a flush is still waiting for.
func (p *Poller) describeLocked(f *flush) string {
	var oldest *spanState
	for _, span := range p.spans {
		if span.sealNumber != 0 && (oldest == nil || span.sealNumber < oldest.sealNumber) {
			oldest = span
		}
	}
	return fmt.Sprintf("%d pending among the spans, the oldest %q on %s", f.left, oldest.spec.Name, oldest.stream.name)
}

// waitLocked waits until done returns true or ctx ends, and keeps the pauses short meanwhile.
func (p *Poller) waitLocked(ctx context.Context, done func() bool) error {
	p.waiters++
	defer func() { p.waiters-- }()
	select {
	case p.hurry <- struct{}{}:
	default:
	}
	return p.polled.WaitLocked(ctx, &p.mu, done)
}

// Close waits for the stream's spans, and then gives up its events. Spans that have not ended fail
// at once, and the rest fail when ctx ends. It then waits [worker.Grace] at most for the poller's
// goroutine to deliver them, which needs nothing from the GPU. It may be called again.
func (s *Stream) Close(ctx context.Context) error {
	grace, cancel := worker.WithGrace(ctx)
	defer cancel()
	return s.close(ctx, grace)
}

func (s *Stream) close(ctx, grace context.Context) error {
	s.Release()
	p := s.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	removed := func() bool { return s.removed }
	timedOut := p.waitLocked(ctx, removed)
	if timedOut == nil {
		return s.closeErr
	}

	s.abandoned = true
	var err error
	if s.spans > 0 {
		err = fmt.Errorf("%s: gave up %d of its spans: %w", s.name, s.spans, timedOut)
	}
	if p.waitLocked(grace, removed) != nil {
		return multi.Join(err, fmt.Errorf("%s is still held by a driver call, a handler or a child span elsewhere: %w", s.name, timedOut))
	}
	return multi.Join(err, s.closeErr)
}

// Release begins to close the stream, and does not wait.
func (s *Stream) Release() {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	if !s.closing {
		s.closing = true
		s.activateLocked()
	}
}

// pruneStreams takes idle streams off the active list, and removes those that are closing and have
// no span left.
func (p *Poller) pruneStreams() {
	var finished []*Stream
	p.mu.Lock()
	p.active = slices.DeleteFunc(p.active, func(s *Stream) bool {
		if s.closing && s.spans == 0 {
			finished = append(finished, s)
			return true
		}
		s.active = s.closing || len(s.marks) > 0
		return !s.active
	})
	p.mu.Unlock()
	for _, s := range finished {
		p.remove(s)
	}
}

// remove closes a stream's queue. With a device's last stream, it destroys the device's events.
func (p *Poller) remove(s *Stream) {
	d := s.device
	p.mu.Lock()
	s.releaseEventLocked(s.lastTimed)
	var events []*pooledEvent
	d.streams--
	if d.streams == 0 {
		events = d.free
		delete(p.devices, d.Device)
	}
	p.mu.Unlock()

	destroyed, err := d.destroy(events)
	closeErr := worker.Guard("closing a stream", s.queue.Close)

	p.mu.Lock()
	defer p.mu.Unlock()
	if d.fault != nil {
		err = nil // a device that has faulted only repeats the error that was already reported
	}
	p.stats.Events -= destroyed
	s.removed, s.closeErr = true, multi.Join(err, closeErr)
	delete(p.streams, s)
	p.polled.BroadcastLocked()
}

// destroy destroys events and counts them. Unlike a query, this is safe during a graph capture.
func (d *device) destroy(events []*pooledEvent) (destroyed int, err error) {
	if len(events) == 0 {
		return 0, nil
	}
	defer worker.Recover("destroying events", func(panicked error) { err = panicked })
	runErr := d.Run(func() {
		for _, e := range events {
			if e.event == nil {
				continue
			}
			refused := e.event.Destroy()
			if refused == nil {
				destroyed++
			}
			err = cmp.Or(err, refused)
		}
	})
	return destroyed, multi.Join(err, runErr)
}

// Shutdown closes every stream and then stops the poller. It also returns the losses that no
// [Poller.Flush] has reported. It outlasts ctx by [worker.Grace] at most, and may be called again.
func (p *Poller) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	again := p.closed
	p.closed = true
	streams, reported := slices.Collect(maps.Keys(p.streams)), p.losses.reported
	p.mu.Unlock()

	grace, cancel := worker.WithGrace(ctx)
	defer cancel()
	err := multi.Each(len(streams), func(i int) error { return streams[i].close(ctx, grace) })
	if again {
		return err
	}
	joined := p.workers.Join(grace)
	p.mu.Lock()
	defer p.mu.Unlock()
	return multi.Join(err, joined, p.losses.since(reported))
}
