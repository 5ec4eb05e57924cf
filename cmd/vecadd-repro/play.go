package main

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

const (
	wavesEvent = "gpu:::waves"
	busyEvent  = "gpu:::busy"
)

// player launches kernels, reads the counters, and notes in result how they compare.
type player struct {
	library *counters.Library
	runtime kernels.Runtime
	result  *result
	regions *counters.Regions // nil without --out
}

// playReport plays both workflows of the bug report: one launch between two reads, and then three
// launches with a read after each.
func (p player) playReport(ctx context.Context) (err error) {
	// The bug report also counted how busy the GPU was, which not every GPU can do in every mode.
	set, err := p.library.NewEventSet(wavesEvent, busyEvent)
	if errors.Is(err, counters.ErrUnsupported) || errors.Is(err, counters.ErrConflict) {
		set, err = p.library.NewEventSet(wavesEvent)
	}
	if err != nil {
		return err
	}
	stream, err := p.runtime.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = multi.Join(err, set.Close(), stream.Close()) }()

	if err := p.playWorkflow(ctx, set, stream, 1, "launch"); err != nil {
		return err
	}
	return p.playWorkflow(ctx, set, stream, 2, "launch A", "launch B", "launch C")
}

func (p player) playWorkflow(ctx context.Context, set *counters.EventSet, stream kernels.Stream, workflow int, launches ...string) error {
	var expected uint64
	observe := func(name string, peek bool, read func(context.Context) ([]counters.Value, error)) error {
		s := step{Workflow: workflow, Name: name, Expected: expected}
		if peek {
			values, _, err := set.Peek()
			if err != nil {
				return err
			}
			s.WithoutBarrier = new(values[0].Uint64())
		}
		values, err := read(ctx)
		if err != nil {
			return err
		}
		s.WithBarrier = values[0].Uint64()
		if len(values) > 1 && !math.IsNaN(values[1].Float64()) {
			s.Busy = new(values[1].Float64())
		}
		p.result.Steps = append(p.result.Steps, s)
		return nil
	}

	if err := set.Start(ctx); err != nil {
		return err
	}
	if err := observe("start", true, set.Read); err != nil {
		return err
	}
	for _, name := range launches {
		if err := launchAndWait(stream); err != nil {
			return err
		}
		expected += p.result.WavesPerLaunch
		if err := observe(name, true, set.Read); err != nil {
			return err
		}
	}
	return observe("stop", false, set.Stop)
}

func launchAndWait(stream kernels.Stream) error {
	if err := stream.Launch(kernels.VecAdd); err != nil {
		return err
	}
	return stream.Synchronize()
}

// meter is a set, with the waves launched and finished under it. A right reading lies between.
type meter struct {
	set                *counters.EventSet
	launched, finished atomic.Uint64 // in waves
}

// tallies are the findings of all threads.
type tallies struct {
	reads, stale, stalePeeks, wrongStops atomic.Int64
}

// repeat launches and reads on several threads at once. In intercept mode each thread has a set of
// its own, so every read has one right answer. In sampling mode they share the device, so a read
// need only lie between the waves that finished before it and those launched by its end.
func (p player) repeat(ctx context.Context, rounds, threads int) (err error) {
	streams := make([]kernels.Stream, threads)
	for i := range streams {
		stream, failed := p.runtime.NewStream()
		if failed != nil {
			return failed
		}
		defer func() { err = multi.Join(err, stream.Close()) }()
		streams[i] = stream
	}

	var t tallies
	everyThread := func(f func(stream kernels.Stream) error) error {
		return multi.Each(threads, func(i int) error {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			return p.region(ctx, "rounds", func() error { return f(streams[i]) })
		})
	}
	if p.library.Mode() == counters.Intercept {
		err = everyThread(func(stream kernels.Stream) error {
			return p.measure(ctx, counters.ThreadScope, &t, func(m *meter) error { return p.rounds(ctx, m, stream, rounds, &t) })
		})
	} else {
		err = p.measure(ctx, counters.ProcessScope, &t, func(m *meter) error {
			return everyThread(func(stream kernels.Stream) error { return p.rounds(ctx, m, stream, rounds, &t) })
		})
	}
	r := p.result
	r.Reads, r.StaleReads = t.reads.Load(), t.stale.Load()
	r.StaleWithoutBarrier, r.WrongStops = t.stalePeeks.Load(), t.wrongStops.Load()
	return err
}

// measure runs work between Start and Stop, whose value must be exact.
func (p player) measure(ctx context.Context, scope counters.Scope, t *tallies, work func(*meter) error) error {
	set, err := p.library.NewEventSet(wavesEvent)
	if err != nil {
		return err
	}
	if err := set.SetScope(scope); err != nil {
		return err
	}
	if err := set.Start(ctx); err != nil {
		return err
	}
	m := &meter{set: set}
	if err := work(m); err != nil {
		_ = set.Close() // its error would only repeat this one
		return err
	}
	values, err := set.Stop(ctx)
	if err == nil && values[0].Uint64() != m.finished.Load() {
		t.wrongStops.Add(1)
	}
	return err
}

func (p player) rounds(ctx context.Context, m *meter, stream kernels.Stream, rounds int, t *tallies) error {
	waves := p.result.WavesPerLaunch
	outside := func(values []counters.Value, low uint64) bool {
		return values[0].Uint64() < low || values[0].Uint64() > m.launched.Load()
	}
	for range rounds {
		m.launched.Add(waves)
		if err := multi.Join(ctx.Err(), launchAndWait(stream)); err != nil {
			return err
		}

		low := m.finished.Add(waves)
		values, _, err := m.set.Peek()
		if err != nil {
			return err
		}
		if outside(values, low) {
			t.stalePeeks.Add(1)
		}

		low = m.finished.Load()
		values, err = m.set.ReadInto(ctx, values)
		if err != nil {
			return err
		}
		t.reads.Add(1)
		if outside(values, low) {
			t.stale.Add(1)
		}
	}
	return nil
}
