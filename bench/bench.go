// Package bench reports GPU counters from Go benchmarks, and fails tests that exceed a budget of
// them. Counts do not depend on how busy the machine is, so CI can compare them where times would
// be too noisy.
//
//	func BenchmarkAdd(tb *testing.B) {
//		b := bench.Count(tb, lib)
//		for b.Loop() {
//			launchAdd()
//		}
//	}
//
// prints, for benchstat or `wavecount diff`:
//
//	BenchmarkAdd-8   1000   1042 ns/op   8388608 bytes_read/op   16384 waves/op
//
// Open the library once, in TestMain, and in intercept mode. That counts every kernel that the
// measured code launched, finished or not. Sampling mode counts only what has finished, so the code
// must wait for its kernels, and it also counts other processes.
//
// The reported ns/op leaves out the time for which wavecount holds up the benchmark's goroutine, as
// when a launch has to wait for the counters to be set up, or a region reads them.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/activity"
)

// B is a benchmark whose counters follow its timer. Call [B.Loop], [B.StopTimer], [B.StartTimer]
// and [B.ResetTimer] on it, because the counters cannot see calls on the [testing.B] inside.
type B struct {
	*testing.B
	meter *meter
}

// Count resets the timer, counts events from now on, and reports them when the benchmark ends. An
// event whose values add up is reported for each iteration, and a ratio over all the iterations. If
// no events are named, it counts those of gpu:::waves, bytes_read, bytes_written and instructions
// that the first GPU can count in one pass.
//
// Call it within the function that has the loop, so within [testing.B.Run] if that is used. Any
// failure to count fails the benchmark.
func Count(b *testing.B, lib *counters.Library, events ...string) *B {
	b.Helper()
	return &B{B: b, meter: newMeter(b, func() int { return b.N }, os.Stdout, lib, events)}
}

// Loop is like [testing.B.Loop], and counts the loop alone. Unlike a direct call of that method, it
// does not keep the compiler from dropping unused results.
func (b *B) Loop() bool {
	m := b.meter
	if !m.looping {
		m.looping = true
		m.reset()
	}
	if m.b.Loop() {
		return true
	}
	m.report()
	return false
}

// StopTimer pauses the timer and the counters.
func (b *B) StopTimer() {
	b.meter.b.StopTimer()
	b.meter.setPaused(true)
}

// StartTimer resumes the counters and the timer.
func (b *B) StartTimer() {
	b.meter.setPaused(false)
	b.meter.b.StartTimer()
}

// ResetTimer zeroes the counts and the timer.
func (b *B) ResetTimer() { b.meter.reset() }

// SetBytes is like [testing.B.SetBytes]. The MB/s that it leads to agree with the reported ns/op.
func (b *B) SetBytes(n int64) {
	b.meter.bytes = n
	b.meter.b.SetBytes(n)
}

// Run fails the benchmark. A benchmark that has sub-benchmarks reports nothing itself, so its
// counts would be lost: call [Count] within each of them.
func (b *B) Run(name string, _ func(*testing.B)) bool {
	must(b.meter.b, fmt.Errorf("%s would not be counted; call Count within the sub-benchmark, not before Run", name))
	return false
}

// Report stops counting and reports. That happens by itself after [B.Loop], or else in one of the
// benchmark's cleanups. Call it after a loop over b.N if the library is closed before then, or if
// more kernels follow.
func (b *B) Report() { b.meter.report() }

// benchmark is the part of testing.B that a meter uses.
type benchmark interface {
	testing.TB
	Loop() bool
	StartTimer()
	StopTimer()
	ResetTimer()
	Elapsed() time.Duration
	SetBytes(n int64)
	ReportMetric(n float64, unit string)
}

// meter counts for one benchmark. It keeps its set running through a pause and subtracts readings,
// since restarting a set costs far more than reading it.
type meter struct {
	b          benchmark
	iterations func() int
	set        *counters.EventSet
	units      []string
	activity   *activity.Activity // gathers the time for which wavecount holds the benchmark up
	bytes      int64              // what SetBytes was given

	looping, paused, reported bool
	last, total               counters.Sums // the latest reading, and the total of the unpaused time
	since                     time.Time     // when the latest reading was taken
	counted                   time.Duration // how much time total covers
	lastOverhead, overhead    time.Duration // like last and total, for the activity's overhead
}

func newMeter(b benchmark, iterations func() int, out io.Writer, lib *counters.Library, events []string) *meter {
	b.Helper()
	m := &meter{b: b, iterations: iterations}
	if len(events) == 0 && lib != nil { // start refuses a nil library
		events = defaultEvents(b, lib)
	}
	m.set = start(b, lib, events)
	m.units = unitsOf(m.set.Events())
	m.activity = activity.Begin(activity.Goroutine())
	b.Cleanup(m.report)
	must(b, announce(out, lib, m.set.Events(), m.units))
	m.reset()
	return m
}

// start returns a running set. This package passes context.Background everywhere: the library's
// watchdog already bounds each wait, and a test's own context ends before its cleanups run.
func start(tb testing.TB, lib *counters.Library, events []string) *counters.EventSet {
	tb.Helper()
	if lib == nil {
		must(tb, errors.New("the library is nil; open one with counters.Open, in TestMain"))
	}
	set, err := lib.NewEventSet(events...)
	must(tb, err)
	must(tb, set.Start(context.Background()))
	return set
}

func must(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatalf("bench: %v", err)
	}
}

// update reads the counters and, unless the meter is paused, adds what they gained to the total.
func (m *meter) update() error {
	elapsed, overhead := time.Since(m.since), m.activity.Overhead()
	now, err := m.set.ReadSums(context.Background())
	if err == nil && !m.paused {
		var gained counters.Sums
		gained, err = now.Sub(m.last)
		if err == nil {
			m.total, err = m.total.Add(gained)
		}
		m.counted += elapsed
		m.overhead += overhead - m.lastOverhead
	}
	m.last, m.lastOverhead, m.since = now, overhead, time.Now()
	return err
}

func (m *meter) setPaused(paused bool) {
	if m.paused != paused && !m.reported {
		must(m.b, m.update())
		m.paused = paused
	}
}

func (m *meter) reset() {
	if m.reported {
		must(m.b, errors.New("the timer was reset after the counters were reported, which would drop them"))
	}
	must(m.b, m.update())
	m.total, m.counted, m.overhead = counters.Sums{}, 0, 0
	m.b.ResetTimer()
}

func (m *meter) report() {
	if m.reported {
		return
	}
	m.reported = true
	m.b.StopTimer()
	m.activity.End()
	defer func() {
		if err := m.set.Close(); err != nil && !m.b.Failed() {
			m.b.Errorf("bench: %v", err)
		}
	}()
	if m.b.Failed() || m.b.Skipped() {
		return
	}
	var err error
	if !m.paused {
		err = m.update()
	}
	switch {
	case errors.Is(err, counters.ErrClosed):
		m.b.Errorf("bench: %v; close it in TestMain or with b.Cleanup, or call Report first", err)
	case err != nil:
		m.b.Errorf("bench: %v", err)
	case m.total.Values() == nil:
		m.b.Error("bench: the timer was stopped throughout, so nothing was counted")
	case m.iterations() == 0:
		m.b.Error("bench: the loop has not ended, so its length is not known")
	default:
		m.publish()
	}
}

func (m *meter) publish() {
	for i, value := range m.total.Values() {
		switch {
		case value.Quality() == counters.Undefined:
			m.b.Logf("bench: %s is undefined, and is left out", value.Name())
		case value.Event().Additive:
			m.b.ReportMetric(value.Float64()/float64(m.iterations()), m.units[i])
		default:
			m.b.ReportMetric(value.Float64(), m.units[i])
		}
	}
	m.publishTime()
	if note := untimed(m.counted, m.b.Elapsed()); note != "" {
		m.b.Log(note)
	}
}

// publishTime replaces the figures that package testing derives from its timer, if the timer ran
// through some of wavecount's overhead. Stopping the timer for that is not possible, since the
// overhead arises inside the code that is timed. If there is more overhead than timed time, the
// timer was stopped on the inner testing.B, and it is not known how much of the overhead it saw.
func (m *meter) publishTime() {
	own := m.b.Elapsed() - m.overhead
	if m.overhead == 0 || own <= 0 {
		return
	}
	iterations := float64(m.iterations())
	m.b.ReportMetric(float64(own.Nanoseconds())/iterations, "ns/op")
	if m.bytes > 0 {
		m.b.ReportMetric(float64(m.bytes)*iterations/1e6/own.Seconds(), "MB/s")
	}
}

// untimed returns a note if the counters ran much longer than the timer, which suggests that the
// timer was stopped or reset on the inner testing.B. Clocks are noisy, so it is never a failure.
func untimed(counted, timed time.Duration) string {
	if counted < timed+timed/4+50*time.Millisecond {
		return ""
	}
	return fmt.Sprintf("bench: the counters ran for %v and the timer for %v; to leave set-up out of both, "+
		"call Loop, StopTimer and ResetTimer on the result of Count", counted.Round(time.Millisecond), timed.Round(time.Millisecond))
}
