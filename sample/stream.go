package sample

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// stream is one claim on a device's sampler, with the worker that polls it.
//
// The worker serves readers in rounds. A round reads the device's clock and
// polls until a sample reaches it. A reader needs a round that begins after
// its cut, so readers that arrive together share one.
type stream struct {
	monitor  *Monitor
	source   driver.SampleStream
	counters []driver.Counter
	wake     chan struct{}
	cancel   context.CancelFunc
	ended    chan struct{} // closed when the worker has returned
	dog      *watchdog.Timer

	// The worker alone uses these.
	raw, last, deltas []uint64
	primed            bool

	// The monitor's mutex covers the rest.
	accounts            []*streamAccount
	wanted, begun, done account.Cut   // rounds
	progress            chan struct{} // closed and replaced when done rises
	err                 error
}

func newStream(m *Monitor, source driver.SampleStream, counters []driver.Counter) *stream {
	n := len(counters)
	s := &stream{
		monitor: m, source: source, counters: counters,
		wake: make(chan struct{}, 1), ended: make(chan struct{}), progress: make(chan struct{}),
		raw: make([]uint64, n), last: make([]uint64, n), deltas: make([]uint64, n),
	}
	s.dog = watchdog.NewTimer(s.stalled)
	return s
}

func (s *stream) start() {
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	name := "sampling of " + s.monitor.hold.Name
	s.monitor.hold.Workers.Go(name, func(group context.Context) {
		defer close(s.ended)
		defer context.AfterFunc(group, cancel)()
		err := worker.Guard(name, func() error { return s.serve(ctx) })
		if ctx.Err() != nil {
			err = driver.ErrClosed
		}
		s.dog.Stop()
		s.fail(fmt.Errorf("%s: %w", s.monitor.hold.Name, err))
	})
}

// serve returns only with an error. A stream with a gap cannot go on, and the
// next Start replaces it.
func (s *stream) serve(ctx context.Context) error {
	var due <-chan time.Time
	if every := s.monitor.info.PollEvery; every > 0 {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		due = ticker.C
	}
	for {
		var err error
		select {
		case <-s.wake:
			err = s.round(ctx)
		case <-due:
			_, err = s.poll(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// request returns the next round to begin. The monitor's mutex is held.
func (s *stream) request() account.Cut {
	if s.wanted == s.done && s.err == nil {
		s.watch()
	}
	if s.wanted == s.begun {
		s.wanted++
		s.wake <- struct{}{} // has room: the last token was taken before begun rose
	}
	return s.wanted
}

func (s *stream) watch() {
	if timeout := s.monitor.hold.Watchdog; timeout > 0 {
		s.dog.Arm(timeout)
	}
}

func (s *stream) round(ctx context.Context) error {
	m := s.monitor
	m.mu.Lock()
	s.begun++
	m.mu.Unlock()

	now, err := s.source.Now()
	for fresh := false; err == nil && !fresh; {
		var stamp driver.Timestamp
		if stamp, err = s.poll(ctx); err == nil {
			fresh, err = stamp >= now, ctx.Err()
		}
	}
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s.done++
	close(s.progress)
	s.progress = make(chan struct{})
	if s.wanted == s.done {
		s.dog.Stop()
	} else {
		s.watch()
	}
	return s.err
}

// poll takes the newest sample and adds what is new in it to every account.
func (s *stream) poll(ctx context.Context) (driver.Timestamp, error) {
	stamp, err := s.source.Poll(ctx, s.raw)
	if err != nil {
		return 0, err
	}
	if s.primed {
		if i := subtract(s.deltas, s.raw, s.last, s.monitor.info.CounterBits); i >= 0 {
			return 0, &driver.Error{
				Kind: driver.ErrLost, Detail: fmt.Sprintf("%s fell from %d to %d", s.counters[i], s.last[i], s.raw[i]),
				Remedy: "make sure that no other profiler resets the counters, then stop the set and start it again",
			}
		}
	}
	s.primed = true
	copy(s.last, s.raw)

	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	for _, a := range s.accounts {
		if a.err == nil && !account.Fold(a.sums, s.deltas, a.columns) {
			a.fail(account.ErrOverflow)
		}
	}
	return stamp, nil
}

// subtract stores now minus last for counters that wrap at the given width. At
// 64 bits no counter can gain half its range between two samples, so it returns
// the index of one that seems to have, or else -1.
func subtract(deltas, now, last []uint64, bits uint) int {
	mask := uint64(math.MaxUint64)
	if bits > 0 && bits < 64 {
		mask = 1<<bits - 1
	}
	for i := range deltas {
		if deltas[i] = (now[i] - last[i]) & mask; deltas[i] > math.MaxInt64 {
			return i
		}
	}
	return -1
}

func (s *stream) stalled() {
	h := s.monitor.hold
	err := &driver.Error{
		Kind: driver.ErrStalled, Detail: fmt.Sprintf("%s has given no new sample for %v", h.Name, h.Watchdog),
		Remedy: "stop the set and start it again",
	}
	s.fail(err)
	h.Workers.Report(err)
}

// fail keeps the first failure and passes it to every account.
func (s *stream) fail(err error) {
	m := s.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = err
	if m.fault == nil && errors.Is(err, driver.ErrDeviceFault) {
		m.fault = err
	}
	for _, a := range s.accounts {
		a.fail(err)
	}
}

func (s *stream) close(ctx context.Context) error {
	s.cancel()
	<-s.ended // the driver gets one call at a time, so a stuck Poll keeps the claim
	return s.source.Close(ctx)
}
