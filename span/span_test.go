package span_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/span"
)

func Example() {
	poller, err := span.NewPoller(func(r span.Record) { fmt.Println(r.Name, r.Bytes, r.Err) })
	if err != nil {
		panic(err)
	}
	defer poller.Close()
	queue := emu.New().NewStream()
	stream, err := poller.Emu(queue) // or poller.CUDA or poller.HIP
	if err != nil {
		panic(err)
	}

	// Flush reports whatever Begin and End would have.
	step, _ := stream.Begin(span.Spec{Name: "step"})
	upload, _ := stream.Begin(span.Spec{Name: "upload", Bytes: 4096, Parent: step})
	if err := queue.Launch(emu.Kernel{Name: "copy", Items: 1024}); err != nil {
		panic(err)
	}
	_ = upload.End()
	_ = step.End()
	fmt.Println(poller.Flush(context.Background()))
	// Output:
	// upload 4096 <nil>
	// step 0 <nil>
	// <nil>
}

func onEmu(t *testing.T, p *span.Poller, device *emu.Device) (*emu.Stream, *span.Stream) {
	t.Helper()
	queue := device.NewStream()
	s, err := p.Emu(queue)
	require.NoError(t, err)
	return queue, s
}

func kernel(queue *emu.Stream, body func()) func() error {
	return func() error { return queue.Launch(emu.Kernel{Name: "k", Items: 1, Body: func(*emu.Wave) { body() }}) }
}

func TestASpanCoversItsWork(t *testing.T) {
	for _, timing := range []span.Timing{span.GPU, span.CPU} {
		p, records := newPoller(t, span.WithTiming(timing))
		queue, s := onEmu(t, p, emu.New())
		attrs, before := []slog.Attr{slog.Int("layer", 3)}, time.Now()
		require.NoError(t, around(s, span.Spec{Name: "copy", Bytes: 8, Attrs: attrs}, kernel(queue, func() { <-time.After(5 * time.Millisecond) })))
		attrs[0] = slog.Attr{}
		require.NoError(t, p.Flush(t.Context()))
		r := records()[0]
		assert.Equal(t, span.Record{
			ID: 1, Name: "copy", Stream: "emu stream 1", Bytes: 8, Attrs: []slog.Attr{slog.Int("layer", 3)},
			Start: r.Start, Duration: r.Duration, Estimated: timing == span.CPU,
		}, r)
		assert.WithinRange(t, r.Start, before, time.Now())
		if timing == span.GPU {
			assert.GreaterOrEqual(t, r.Duration, 5*time.Millisecond)
		}
	}
}

func TestKernelsThatWaitForEachOtherAreNotSerialized(t *testing.T) {
	p, records := newPoller(t)
	device, meet := emu.New(), make(chan struct{})
	for _, body := range []func(){func() { <-meet }, func() { meet <- struct{}{} }} {
		queue, s := onEmu(t, p, device)
		require.NoError(t, around(s, span.Spec{Name: "half"}, kernel(queue, body)))
	}
	require.NoError(t, p.Flush(t.Context()))
	assert.Len(t, records(), 2)
}

// On emu, as on a GPU, one query during a capture would break it.
func TestCapturesSurviveThePoller(t *testing.T) {
	p, _ := newPoller(t, span.WithInterval(10*time.Microsecond))
	device := emu.New()
	capturing, captured := onEmu(t, p, device)
	beside, timed := onEmu(t, p, device)
	for range 500 {
		require.NoError(t, around(timed, span.Spec{}, kernel(beside, func() {})))
		require.NoError(t, capturing.BeginCapture())
		require.NoError(t, around(timed, span.Spec{}, kernel(beside, func() {})))
		_, err := captured.Begin(span.Spec{})
		require.ErrorIs(t, err, counters.ErrCaptureActive)
		require.ErrorIs(t, p.Flush(t.Context()), counters.ErrCaptureActive)
		_, err = capturing.EndCapture()
		require.NoError(t, err)
		require.NoError(t, p.Flush(t.Context()))
	}
	assert.EqualValues(t, 1000, p.Stats().Completed)
	assert.EqualValues(t, 500, p.Stats().Captured)
}

func TestAFaultSpreadsToTheSpansThatWaitForIt(t *testing.T) {
	p, records := newPoller(t)
	devices, queued := emu.New(emu.WithDevices(2)).Devices(), make(chan struct{})
	faulty, first := onEmu(t, p, devices[0])
	dependent, second := onEmu(t, p, devices[1])
	require.NoError(t, around(first, span.Spec{Name: "faults"}, kernel(faulty, func() {
		<-queued
		panic("out of bounds")
	})))
	event, err := faulty.Record()
	require.NoError(t, err)
	require.NoError(t, around(second, span.Spec{Name: "waits"}, func() error { return dependent.Wait(event) }))
	close(queued)
	require.ErrorIs(t, p.Flush(t.Context()), counters.ErrDeviceFault)
	require.Len(t, records(), 2)
	for _, r := range records() {
		assert.ErrorIs(t, r.Err, counters.ErrDeviceFault, r.Name)
	}
}

func TestTheCapacityAndTheWatchdogApply(t *testing.T) {
	p, records := newPoller(t, span.WithCapacity(1), span.WithWatchdog(5*time.Millisecond))
	queue, s := onEmu(t, p, emu.New())
	hang := make(chan struct{})
	defer close(hang)
	hung, err := s.Begin(span.Spec{Name: "hangs"})
	require.NoError(t, err)
	require.NoError(t, kernel(queue, func() { <-hang })())
	_, err = s.Begin(span.Spec{Name: "dropped"})
	require.ErrorIs(t, err, counters.ErrLost)
	_ = hung.End() // on a slow machine the watchdog may have been first
	require.ErrorIs(t, p.Flush(t.Context()), counters.ErrLost)
	assert.ErrorIs(t, records()[0].Err, counters.ErrStalled)
}

func TestClosingTakesOneSecondMoreThanItsContextAtMost(t *testing.T) {
	for name, closeIt := range map[string]func(context.Context, *span.Poller, *span.Stream) error{
		"Shutdown": func(ctx context.Context, p *span.Poller, _ *span.Stream) error { return p.Shutdown(ctx) },
		"Close":    func(ctx context.Context, _ *span.Poller, s *span.Stream) error { return s.Close(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stuck := make(chan struct{})
				p, err := span.NewPoller(func(span.Record) { <-stuck }, span.WithInterval(time.Second))
				require.NoError(t, err)
				_, s := onEmu(t, p, emu.New())
				require.NoError(t, around(s, span.Spec{Name: "its handler hangs"}, func() error { return nil }))

				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				begin := time.Now()
				assert.ErrorIs(t, closeIt(ctx, p, s), context.DeadlineExceeded)
				assert.Equal(t, time.Minute+time.Second, time.Since(begin))
				close(stuck)
				assert.NoError(t, p.Close())
			})
		})
	}
}

func TestSpansThatAreOffDoNothing(t *testing.T) {
	p, records := newPoller(t)
	_, s := onEmu(t, p, emu.New())
	spec, nothing := span.Spec{Name: "empty", Attrs: []slog.Attr{slog.Int("n", 1)}}, func() error { return nil }
	p.SetEnabled(false)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = around(s, spec, nothing) }))
	assert.Zero(t, p.Stats())

	p.SetEnabled(true)
	on, err := s.Begin(spec)
	require.NoError(t, err)
	p.SetEnabled(false)
	require.NoError(t, on.End())
	require.NoError(t, p.Flush(t.Context()))
	require.Len(t, records(), 1)
	assert.Equal(t, on.ID(), records()[0].ID)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for _, option := range []span.Option{
		span.WithInterval(0), span.WithInterval(-time.Second), span.WithInterval(time.Hour),
		span.WithCapacity(0), span.WithCapacity(1 << 30), span.WithWatchdog(-1), span.WithTiming(7),
	} {
		_, err := span.NewPoller(func(span.Record) {}, option)
		assert.ErrorIs(t, err, counters.ErrInvalidArgument)
	}
	_, err := span.NewPoller(nil)
	assert.ErrorIs(t, err, counters.ErrInvalidArgument)
	p, _ := newPoller(t)
	_, err = p.Emu(nil)
	assert.ErrorIs(t, err, counters.ErrInvalidArgument)
}

func TestSpansJoinARecordersTrace(t *testing.T) {
	device, dir := emu.New(), t.TempDir()
	lib, err := counters.Open(t.Context(), counters.WithDriver(device))
	require.NoError(t, err)
	defer lib.Close()
	set, err := lib.NewEventSet("gpu:::waves")
	require.NoError(t, err)
	recorder, err := export.Record(t.Context(), set, dir, export.Options{})
	require.NoError(t, err)
	p, err := span.NewPoller(func(r span.Record) {
		recorder.AddSlice(export.Slice{Group: "spans", Track: r.Stream, Name: r.Name, Start: r.Start, End: r.Start.Add(r.Duration)})
	})
	require.NoError(t, err)
	queue, s := onEmu(t, p, device)
	require.NoError(t, around(s, span.Spec{Name: "upload"}, kernel(queue, func() {})))
	require.NoError(t, p.Close())
	_, err = recorder.Stop(t.Context())
	require.NoError(t, err)
	trace, err := os.ReadFile(filepath.Join(dir, "trace.json"))
	require.NoError(t, err)
	assert.Contains(t, string(trace), `"name":"upload"`)
}
