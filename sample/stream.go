package sample

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// stream is an unbroken sequence of samples of one device, with the worker that polls for them.
//
// The worker serves readers in numbered rounds. A round reads the device's clock, and polls until
// it has a sample from that time or later. A reader needs a round that begins after it arrived, so
// readers that arrive together share one.
type stream struct {
	monitor  *Monitor
	source   driver.SampleStream
	counters []driver.Counter
	totals   *account.Tracker // used by the worker alone
	wake     chan struct{}    // holds a value while a round is requested and has not begun
	cancel   context.CancelFunc
	ended    chan struct{} // closed when the worker has returned

	// The monitor's mutex covers the rest.
	accounts               []*streamAccount
	requested, begun, done account.Cut // the last round to have reached each stage
	stalls                 watchdog.Watchdog
	err                    error
}

func newStream(m *Monitor, source driver.SampleStream, counters []driver.Counter) *stream {
	s := &stream{
		monitor: m, source: source, counters: counters, totals: account.NewTracker(counters, m.info.CounterBits),
		wake: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	s.stalls = watchdog.Watchdog{Timeout: m.claim.Watchdog, Timer: watchdog.NewTimer(&m.mu, s.checkStallLocked, m.claim.Workers.Report)}
	return s
}

// start starts the worker, which runs until the stream fails or is closed.
func (s *stream) start() {
	m := s.monitor
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	name := "sampling of " + m.claim.Name
	m.claim.Workers.Go(name, func(group context.Context) {
		defer close(s.ended)
		defer context.AfterFunc(group, cancel)()
		err := worker.Guard(name, func() error { return s.serve(ctx) })
		if ctx.Err() != nil {
			err = driver.ErrClosed
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		s.failLocked(fmt.Errorf("%s: %w", m.claim.Name, err))
	})
}

// serve runs the rounds that readers request, and polls between them as often as the driver needs.
// Any error ends it, since the samples may then have a gap. The next start makes a new stream.
func (s *stream) serve(ctx context.Context) (err error) {
	pollDue := time.Tick(s.monitor.info.PollEvery) // nil if the driver needs no such polls
	for err == nil {
		select {
		case <-s.wake:
			err = s.round(ctx)
		case <-pollDue:
			_, err = s.poll(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// requestRoundLocked makes sure that another round will begin, and returns its number.
func (s *stream) requestRoundLocked() account.Cut {
	if s.requested == s.begun {
		s.requested++
		s.wake <- struct{}{} // never blocks, as the worker empties wake before it raises begun
		s.observeLocked()
	}
	return s.requested
}

func (s *stream) round(ctx context.Context) error {
	m := s.monitor
	m.mu.Lock()
	s.begun++
	m.mu.Unlock()

	now, err := s.source.Now()
	for fresh := false; err == nil && !fresh; {
		var stamp driver.Timestamp
		stamp, err = s.poll(ctx)
		fresh, err = stamp >= now, cmp.Or(err, ctx.Err())
	}
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s.done++
	s.observeLocked()
	m.changed.BroadcastLocked()
	return nil
}

// poll takes the newest sample, and adds the increases since the previous one to every account.
func (s *stream) poll(ctx context.Context) (driver.Timestamp, error) {
	stamp, err := s.source.Poll(ctx, s.totals.Reading)
	if err == nil {
		err = s.totals.Update()
	}
	if err != nil {
		return 0, err
	}
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	for _, a := range s.accounts {
		a.AddLocked(s.totals.Increases)
	}
	return stamp, nil
}

// observeLocked shows the watchdog the oldest round that readers are waiting for, and reports
// whether that round has stalled.
func (s *stream) observeLocked() bool {
	var oldest account.Cut
	if s.requested > s.done && s.err == nil {
		oldest = s.done + 1
	}
	_, stalled := s.stalls.Observe(uint64(oldest))
	return stalled
}

// checkStallLocked runs on the watchdog's timer, so it works even if the worker hangs in a poll.
func (s *stream) checkStallLocked() error {
	if !s.observeLocked() {
		return nil
	}
	s.failLocked(&driver.Error{
		Kind: driver.ErrStalled, Detail: fmt.Sprintf("%s has given no new sample for %v", s.monitor.claim.Name, s.stalls.Timeout),
		Remedy: "stop the set and start it again",
	})
	return s.err
}

// failLocked stops the worker and fails every account, unless the stream has failed already.
func (s *stream) failLocked(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	s.cancel()
	s.stalls.Timer.StopLocked()
	if m := s.monitor; m.fault == nil && errors.Is(err, driver.ErrDeviceFault) {
		m.fault = err
	}
	for _, a := range s.accounts {
		a.FailLocked(err)
	}
}
