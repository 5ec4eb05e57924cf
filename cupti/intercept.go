//go:build linux && amd64

package cupti

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
	"github.com/wavecount/wavecount/internal/nvidia/hook"
	"github.com/wavecount/wavecount/internal/nvidia/metric"
)

type interceptor struct{ *device }

func (d interceptor) Intercept(ctx context.Context, sink driver.Sink) (driver.Interception, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := &session{device: d.device, sink: sink, turn: worker.NewTurn()}
	var err error
	if s.detach, err = d.hub.Attach(d.info.Index, listener{s}); err != nil {
		return nil, err
	}
	return s, nil
}

// session is the hold on one device in intercept mode.
//
// No launch may reach the device while no range is open, or it would go
// uncounted. So a context's gate is open only while a range with a ticket is,
// and every change of range first closes the gate.
type session struct {
	device *device
	sink   driver.Sink
	detach func() error

	restarting, spinning atomic.Bool // hints for lock

	// turn is the lock over everything below. A channel serves the threads in
	// order, so a reader that never pauses cannot starve a launch, and lets the
	// core's calls give up.
	turn worker.Turn

	layout    *driver.Layout
	plan      *metric.Plan
	capturing bool  // some stream of the process is; CUPTI must not be called
	over      bool  // closed or faulted
	refusal   error // why a launch could not arm; launches do not try again until Configure

	// The device has one counter session, so only one context is armed.
	ranges  *cuptiapi.Ranges // nil if none is
	context uintptr
	gate    *hook.Gate

	open   *span  // the range that is open, or nil
	closed []span // the ranges that are closed and not yet collected

	kernels kernelTable
}

// lock takes the turn for a callback. Waking a thread that sleeps inside a C
// call can take a good part of the time that a restart does, so one launch spins
// through a restart if there are cores to spare.
func (s *session) lock() {
	const spareCores, patience = 4, 10 * time.Millisecond
	if s.restarting.Load() && runtime.GOMAXPROCS(0) >= spareCores && s.spinning.CompareAndSwap(false, true) {
		limit := hostNow() + patience
		for busy := true; busy; {
			busy = len(s.turn) > 0 && hostNow() < limit
		}
		s.spinning.Store(false)
	}
	_ = s.turn.Take(context.Background()) // This context never ends, so Take cannot fail.
}

// lockWithin takes the turn for a call from the core. Unlike Take, it refuses a ctx that has ended.
func (s *session) lockWithin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.turn.Take(ctx)
}

func duringCapture(what string) error {
	return &driver.Error{
		Kind: driver.ErrCaptureActive, Detail: what + " would invalidate it",
		Remedy: "try again when the capture has ended, or use sampling mode",
	}
}

func (s *session) Configure(ctx context.Context, layout *driver.Layout) error {
	// Arming now lets Start report a refusal. If the program has no primary
	// context, the first launch arms whichever context it uses.
	configured := false
	err := s.device.cuda.WithPrimary(s.device.info.Index, func(primary uintptr) error {
		configured = true
		return s.configure(ctx, layout, primary)
	})
	if configured || err != nil {
		return err
	}
	return s.configure(ctx, layout, 0)
}

func (s *session) configure(ctx context.Context, layout *driver.Layout, primary uintptr) error {
	if err := s.lockWithin(ctx); err != nil {
		return err
	}
	defer s.turn.Give()
	if s.over {
		return errors.New("the CUDA device's counter session has ended")
	}
	same := s.plan != nil && slices.Equal(s.plan.Counters, layout.Counters)
	if s.capturing && (!same || s.open == nil || s.open.stale) {
		return duringCapture("starting the counters")
	}
	target := primary
	if s.ranges != nil {
		target = s.context
	}
	if !same {
		if err := s.replan(layout.Counters, target); err != nil {
			return err
		}
	} else if s.ranges == nil && target != 0 {
		if err := s.arm(target); err != nil {
			return err
		}
	}
	s.layout, s.refusal = layout, nil
	// The flags have changed, and only the slow path reads them.
	if s.gate != nil {
		s.gate.Shut()
	}
	s.device.hub.EndBypass()
	return nil
}

// replan switches to other counters. After a failure the old plan stands, and
// the next launch arms it again.
func (s *session) replan(counters []driver.Counter, target uintptr) error {
	catalogue, err := s.device.catalogue()
	if err != nil {
		return err
	}
	plan, err := catalogue.Plan(counters)
	if err != nil {
		return err
	}
	if err = s.finish(); err == nil {
		plan, s.plan = s.plan, plan
		if target != 0 {
			err = s.arm(target)
		}
		if err != nil {
			plan, s.plan = s.plan, plan
		}
	}
	if plan != nil {
		plan.Close()
	}
	return err
}

// Synchronize also delivers, since CUPTI has nothing to show for a range until
// the profiler stops, and a launch in between would open another.
func (s *session) Synchronize(ctx context.Context, cut driver.Ticket) error {
	if err := s.deliver(ctx, cut); err != nil {
		return err
	}
	// The reader has its values, and yielding runs it on this thread at once.
	// If it launches straight away, it restarts the profiler itself.
	runtime.Gosched()
	s.restart()
	return nil
}

func (s *session) deliver(ctx context.Context, cut driver.Ticket) error {
	if err := s.lockWithin(ctx); err != nil {
		return err
	}
	defer s.turn.Give()
	due := func(r span) bool { return r.ticket != 0 && r.ticket <= cut }
	if !slices.ContainsFunc(s.closed, due) && (s.open == nil || !due(*s.open)) {
		return nil
	}
	if s.capturing {
		return duringCapture("collecting the kernels that ran since it began")
	}
	if err := s.onDevice(s.collect); errors.Is(err, driver.ErrDeviceFault) {
		return err
	}
	return nil // the tickets carry any other failure
}

// restart spares the next launch the wait for the profiler, unless that launch
// is already here.
func (s *session) restart() {
	select {
	case s.turn <- struct{}{}:
	default:
		return
	}
	defer s.turn.Give()
	if s.ranges != nil && !s.capturing {
		s.restarting.Store(true)
		_ = s.onDevice(s.ranges.Restart) // the sink hears of a fault, and a launch arms again
		s.restarting.Store(false)
	}
}

func (s *session) Flush(context.Context) error { return nil }

func (s *session) Close(ctx context.Context) error {
	if err := s.lockWithin(ctx); err != nil {
		return err
	}
	if s.capturing && s.ranges != nil {
		s.turn.Give()
		s.device.hub.AwaitRecord() // the core waits on the record before it tries again
		return duringCapture("releasing the counters")
	}
	err := s.finish()
	if errors.Is(err, driver.ErrDeviceFault) {
		err = nil // the sink has it, and the counters are released
	}
	if s.plan != nil {
		s.plan.Close()
	}
	s.plan, s.over = nil, true
	s.turn.Give()
	return multi.Join(err, s.detach())
}
