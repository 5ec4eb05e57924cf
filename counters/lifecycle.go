package counters

import (
	"context"
	"errors"
	"runtime"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

var errInterrupted = errors.New("the event set is being stopped")

// Start begins counting from zero. Kernels that finished before the call are
// never counted, and those launched after it all are. A failed Start leaves the
// set stopped and nothing behind, and disturbs no running set.
func (s *EventSet) Start(ctx context.Context) error { return s.start(ctx, 0) }

// start counts the given thread or, if that is 0, what the scope says.
func (s *EventSet) start(ctx context.Context, id driver.ThreadID) error {
	// A running set answers at once, without queueing behind its own waits.
	if err := s.edit(func() error { return nil }); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return worker.Why(ctx)
	}
	ctx, release, err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()

	r := &run{set: s, thread: id}
	if err := s.edit(func() error { return s.prepare(r) }); err != nil {
		return err
	}
	err = r.open(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.starting = false
	if err != nil {
		s.library.forget(r)
		s.unpin()
		return err
	}
	s.run, s.lastRows = r, r.rows
	return nil
}

// prepare fills in a run and reserves the set for it, under the mutex.
func (s *EventSet) prepare(r *run) error {
	if r.plan = s.plan; len(r.plan.events) == 0 {
		return invalid("the event set is empty", "add an event first")
	}
	if s.scope == ThreadScope && thread.ID() == 0 {
		return &driver.Error{Kind: ErrUnsupported, Detail: "thread scope needs Linux"}
	}
	if err := s.library.enrol(r); err != nil {
		return err
	}
	if s.scope == ThreadScope {
		s.unpin()
		runtime.LockOSThread()
		s.pinned = thread.ID()
		r.thread = s.pinned
	}
	r.rows = newRowQueue(s.library, s.kernels)
	s.starting = true
	return nil
}

// unpin undoes Start's lock if this is the goroutine that holds it, as no other
// runs on that thread. It needs the mutex.
func (s *EventSet) unpin() {
	if s.pinned != 0 && s.pinned == thread.ID() {
		runtime.UnlockOSThread()
		s.pinned = 0
	}
}

// Stop returns the final values, waiting as Read does, and always leaves the
// set stopped. If it cannot complete them, it returns the last good values with
// the error: those counted until the failure, or until ctx ended.
//
// Start, Reset, Accum and Stop take turns, and each takes its cut when its turn
// comes. If Stop's time runs out first, it ends the calls ahead of it.
//
// Counters that cannot be released yet, because a graph capture is open or a
// kernel still runs, are released as soon as that is safe.
func (s *EventSet) Stop(ctx context.Context) ([]Value, error) {
	s.mu.Lock()
	err := s.usable()
	if err != nil {
		s.unpin()
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	sums, err := s.stop(ctx)
	return sums.Values(), err
}

func (s *EventSet) stop(ctx context.Context) (Sums, error) {
	r, err := s.endRun(ctx)
	if r == nil {
		return Sums{}, err
	}
	// The handlers run with the turn given back, because they may call the set.
	return Sums{r.plan, r.result.sums}, multi.Join(err, r.rows.close(ctx))
}

func (s *EventSet) endRun(ctx context.Context) (*run, error) {
	ctx, release := s.seizeTurn(ctx)
	defer release()

	s.mu.Lock()
	s.unpin()
	r := s.run
	s.mu.Unlock()
	if r == nil {
		return nil, ErrNotRunning
	}

	result := reading{make([]uint64, r.plan.width), r.barrier(ctx, account.Stop)}
	s.mu.Lock()
	if err := r.gather(result.sums); result.err == nil {
		result.err = err
	}
	r.result, s.saved, s.run = &result, result, nil
	s.mu.Unlock()

	err := r.close(ctx, !s.library.closed.Load())
	s.library.forget(r)
	return r, multi.Join(result.err, err)
}

// halt stops the set if it is running.
func (s *EventSet) halt(ctx context.Context) error {
	if _, err := s.stop(ctx); !errors.Is(err, ErrNotRunning) {
		return err
	}
	return nil
}

// Close stops the set if it is running, waiting five seconds at most, and makes
// later calls return ErrClosed. It can be called twice. A stopped set holds
// nothing, so it need not be closed.
func (s *EventSet) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return s.halt(ctx)
}

// takeTurn waits for the calls ahead. The context that it returns also ends if
// a Stop runs out of time behind this call.
func (s *EventSet) takeTurn(ctx context.Context) (context.Context, func(), error) {
	if err := s.turn.Take(ctx); err != nil {
		return nil, nil, err
	}
	ctx, release := s.holdTurn(ctx)
	return ctx, release, nil
}

// seizeTurn is takeTurn for Stop, which must not fail. When its time is up, it
// ends the waits of the calls ahead of it.
func (s *EventSet) seizeTurn(ctx context.Context) (context.Context, func()) {
	if s.turn.Take(ctx) != nil {
		s.mu.Lock()
		s.evictions++
		if s.interrupt != nil {
			s.interrupt(errInterrupted)
		}
		s.mu.Unlock()
		s.turn <- struct{}{}
		s.mu.Lock()
		s.evictions--
		s.mu.Unlock()
	}
	return s.holdTurn(ctx)
}

func (s *EventSet) holdTurn(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interrupt = cancel; s.evictions > 0 {
		cancel(errInterrupted)
	}
	return ctx, func() {
		cancel(nil)
		s.turn.Give()
	}
}
