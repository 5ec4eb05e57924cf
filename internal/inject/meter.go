package inject

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/sample"
)

const (
	// stopWait bounds how long Stop waits for kernels that still run.
	stopWait = 10 * time.Second
	// Counts are saved every hundredth of the time so far, within these bounds.
	minSavePeriod, maxSavePeriod = 100 * time.Millisecond, 5 * time.Second
)

// Meter serves a Request in one process, in either mode.
type Meter struct {
	set      *counters.EventSet
	recorder *result.Recorder
	tell     func(Entry)

	cancel  context.CancelFunc
	workers sync.WaitGroup
	failure sync.Once
}

// Start begins counting. Tell hears of intervals and problems, from any goroutine.
func Start(ctx context.Context, lib *counters.Library, r Request, tell func(Entry)) (*Meter, error) {
	groups, err := r.byDevice(ctx, lib)
	if err != nil {
		return nil, err
	}
	m := &Meter{tell: tell}
	err = m.start(ctx, lib, r.options(), groups)
	if err != nil && len(groups) > 1 {
		// One GPU that is taken, or of another kind, must not cost the rest.
		if usable, refusals := sift(ctx, lib, groups); usable != nil {
			options := r.options()
			options.Missing = refusals
			if err = m.start(ctx, lib, options, usable); err == nil && refusals != nil {
				m.fail(refusals)
			}
		}
	}
	if err != nil {
		return nil, err
	}

	m.save()
	ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.spawn(func() { m.keepSaving(ctx) })
	if r.Interval > 0 {
		m.spawn(func() { m.tellIntervals(ctx, r.Interval) })
	}
	return m, nil
}

// Refused leaves a result that says why a process counted nothing.
func (r Request) Refused(cause error, tell func(Entry)) {
	tell(Entry{Problem: explain(cause)})
	if err := result.WriteFailure(r.options(), cause); err != nil {
		tell(Entry{Problem: err.Error()})
	}
}

func explain(err error) string {
	if errors.Is(err, counters.ErrBusy) {
		return err.Error() + " (only one process at a time can count on a GPU; this one runs on regardless)"
	}
	return err.Error()
}

// byDevice returns the events of each device that this process has.
func (r Request) byDevice(ctx context.Context, lib *counters.Library) ([][]string, error) {
	devices, err := lib.Devices(ctx)
	if err != nil {
		return nil, err
	}
	var groups [][]string
	for _, d := range devices {
		var group []string
		for _, event := range r.Events {
			name, err := eventname.Parse(event)
			if err != nil {
				return nil, err
			}
			if d.Backend == r.Backend && (r.EveryGPU || name.Device == d.Index) {
				name.Device = d.Index
				group = append(group, name.String())
			}
		}
		if group != nil {
			groups = append(groups, group)
		}
	}
	if groups == nil {
		return nil, fmt.Errorf("%w: the process sees none of the GPUs that the events name", counters.ErrNoDevice)
	}
	return groups, nil
}

func (r Request) options() result.Options {
	o := result.Options{Dir: r.Results, Shared: true, Job: r.Job, Run: r.Run, Pass: r.Pass, Program: r.Program}
	if r.Rows {
		o.Kernels = &counters.KernelOptions{Include: r.Filter.Include, Exclude: r.Filter.Exclude}
		for _, span := range r.Filter.Iterations {
			o.Kernels.Iterations = append(o.Kernels.Iterations, counters.Iterations{First: max(span.First, 1), Last: span.Last})
		}
	}
	return o
}

func (m *Meter) start(ctx context.Context, lib *counters.Library, o result.Options, groups [][]string) (err error) {
	if m.set, err = lib.NewEventSet(slices.Concat(groups...)...); err == nil {
		m.recorder, err = result.Start(ctx, m.set, o)
	}
	return err
}

// sift returns the groups that can be counted, and why the others cannot.
func sift(ctx context.Context, lib *counters.Library, groups [][]string) (usable [][]string, refusals error) {
	for _, group := range groups {
		set, err := lib.NewEventSet(group...)
		if err == nil {
			if err = set.Start(ctx); err == nil {
				err = set.Close()
			}
		}
		if err == nil {
			usable = append(usable, group)
		} else {
			refusals = multi.Join(refusals, fmt.Errorf("a GPU is left out: %w", err))
		}
	}
	return usable, refusals
}

func (m *Meter) spawn(work func()) {
	m.workers.Go(func() {
		defer worker.Recover("the meter", m.fail)
		work()
	})
}

// fail tells the first failure. They last, so the rest are the same again.
func (m *Meter) fail(err error) {
	m.failure.Do(func() { m.tell(Entry{Problem: explain(err)}) })
}

// keepSaving bounds what is lost if Stop never comes. It does not Read: on
// NVIDIA that holds launches until the running kernels end, and those may be
// waiting for a later launch.
func (m *Meter) keepSaving(ctx context.Context) {
	began := time.Now()
	timer := time.NewTimer(minSavePeriod)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			m.save()
			timer.Reset(min(max(time.Since(began)/100, minSavePeriod), maxSavePeriod))
		}
	}
}

// Unfinished is what is known of a process that has not run its exit handlers.
const Unfinished = "it was killed, left through _exit or exec, or outlived the command, so its last kernels may be missing"

func (m *Meter) save() {
	if err := m.recorder.Checkpoint(Unfinished); err != nil {
		m.fail(err)
	}
}

// catchUp saves every kernel so far. Call it only when none is running.
func (m *Meter) catchUp() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = m.set.ReadSums(ctx) // a failure that lasts shows in the saving
	m.save()
}

func (m *Meter) tellIntervals(ctx context.Context, every time.Duration) {
	var last, step counters.Sums
	cut := func(ctx context.Context) error {
		now, err := m.set.ReadSums(ctx)
		if err == nil {
			step, err = now.Sub(last)
			last = now
		}
		return err
	}
	for span, err := range sample.Series(ctx, every, stopWait, cut) {
		if err != nil {
			return // Stop meets the same failure
		}
		interval := &Interval{Start: span.Start, End: span.End}
		for _, v := range step.Values() {
			interval.Values = append(interval.Values, Reading{v.Name(), result.NumberOf(v)})
			m.recorder.AddSample(fmt.Sprintf("%s device %d", v.Event().Backend, v.Event().Device), result.CounterName(v.Name()), span.Start, v.Float64())
		}
		// First, so that whatever has been shown survives the process.
		m.save()
		m.tell(Entry{Interval: interval})
	}
}

// Stop waits a bounded time for the kernels that still run, and writes the results.
func (m *Meter) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), stopWait)
	defer cancel()
	m.cancel()
	m.workers.Wait()
	_, err := m.recorder.Stop(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("kernels still ran, or had faulted, %v after the program's end: %w", stopWait, err)
	}
	if err != nil {
		m.fail(err)
	}
}
