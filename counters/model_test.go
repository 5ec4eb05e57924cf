//go:build linux

package counters_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

// TestModel drives random calls over several sets, threads and devices, with
// late, doubled, dropped and failed records, captures and faults. Each result
// must be exact, or the very error that a plain model predicts. A failure
// prints the -rapid.seed that repeats it.
func TestModel(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		rapid.Check(t, func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				w := newWorld(t, mode)
				defer w.end()
				for range 4 { // one stretch is too short for sets to get into trouble together
					t.Repeat(w.actions())
				}
			})
		})
	})
}

const (
	modelDevices  = 2
	modelThreads  = 3
	modelSets     = 3
	cyclesPerWave = 3
	// brief is the deadline of every call. Many of them add up to far less than
	// the time after which a record is lost.
	brief = time.Millisecond
)

// launched is a kernel as the model sees it.
type launched struct {
	device, thread int
	waves          uint64
	missing        bool // its record is held or dropped
	lost           bool
	record         *emu.Record
}

// modelSet is what a set should hold.
type modelSet struct {
	*counters.EventSet
	devices []int
	cycles  bool // its first event is cycles, not waves
	running bool
	thread  int         // -1 for all
	epoch   []*launched // on its devices, from any thread
	failure error       // the first sticky error
	good    []uint64    // the last successful reading of this epoch
	// A stopped set reads these.
	saved    []uint64
	savedErr error
}

func (s *modelSet) owns(k *launched) bool { return s.thread < 0 || s.thread == k.thread }

func (s *modelSet) totals() []uint64 {
	totals := make([]uint64, len(s.devices))
	for _, k := range s.epoch {
		if s.owns(k) && !k.lost {
			totals[slices.Index(s.devices, k.device)] += k.waves
		}
	}
	if s.cycles {
		totals[0] *= cyclesPerWave
	}
	return totals
}

// predicted is the error of a call that needs the barrier.
func (s *modelSet) predicted() error {
	if s.failure == nil && slices.ContainsFunc(s.epoch, func(k *launched) bool { return k.missing }) {
		return context.DeadlineExceeded
	}
	return s.failure
}

type world struct {
	mode    counters.Mode
	gpus    []*emu.Device
	library *counters.Library
	threads []chan func()
	sets    []*modelSet
	held    []*launched
	faulted [modelDevices]bool

	capturing *emu.Stream // on device 0
	captured  []uint64
}

func newWorld(t *rapid.T, mode counters.Mode) *world {
	w := &world{mode: mode, gpus: emu.New(emu.WithDevices(modelDevices)).Devices()}
	for range modelThreads {
		work := make(chan func())
		w.threads = append(w.threads, work)
		go func() {
			runtime.LockOSThread()
			for f := range work {
				f()
			}
		}()
	}
	w.open(t)
	return w
}

func (w *world) open(t *rapid.T) {
	var err error
	w.library, err = counters.Open(context.Background(),
		counters.WithDriver(w.gpus[0]), counters.WithMode(w.mode), counters.WithErrorHandler(func(error) {}))
	require.NoError(t, err)
	w.sets = make([]*modelSet, modelSets)
	for i := range w.sets {
		w.sets[i] = w.newSet(t)
	}
}

func (w *world) newSet(t *rapid.T) *modelSet {
	s := &modelSet{devices: rapid.SampledFrom([][]int{{0}, {0}, {1}, {1, 0}}).Draw(t, "devices")}
	var names []string
	for _, device := range s.devices {
		names = append(names, fmt.Sprintf("SQ_WAVES:device=%d", device))
	}
	// Only intercept mode can change its counters under running sets.
	s.cycles = w.mode == counters.Intercept && rapid.Bool().Draw(t, "cycles")
	if s.cycles {
		names[0] = fmt.Sprintf("GRBM_COUNT:device=%d", s.devices[0])
	}
	var err error
	s.EventSet, err = w.library.NewEventSet(names...)
	require.NoError(t, err)
	s.saved = make([]uint64, len(names))
	return s
}

func (w *world) end() {
	if w.capturing != nil {
		_, _ = w.capturing.EndCapture() // the test has failed or is over
	}
	_ = w.library.Shutdown(expired())
	for _, work := range w.threads {
		close(work)
	}
}

// on makes a call on one of the threads, and lets everything settle.
func (w *world) on(thread int, f func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), brief)
	defer cancel()
	done := make(chan struct{})
	w.threads[thread] <- func() {
		defer close(done)
		f(ctx)
	}
	<-done
	synctest.Wait()
}

func drawThread(t *rapid.T) int { return rapid.IntRange(0, modelThreads-1).Draw(t, "thread") }

func (w *world) drawSet(t *rapid.T) *modelSet {
	return w.sets[rapid.IntRange(0, modelSets-1).Draw(t, "set")]
}

func (w *world) call(t *rapid.T, f func(context.Context) ([]counters.Value, error)) (counts []uint64, err error) {
	w.on(drawThread(t), func(ctx context.Context) {
		var values []counters.Value
		values, err = f(ctx)
		counts = countsOf(values)
	})
	return counts, err
}

// actions repeats the common ones, so that most sequences get somewhere.
func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"start": w.start, "start too": w.start,
		"launch": w.launch, "launch too": w.launch, "launch again": w.launch,
		"read":  func(t *rapid.T) { w.read(t, w.drawSet(t)) },
		"accum": w.accum, "reset": w.reset, "stop": w.stop,
		"release": w.release, "wait": w.wait, "capture": w.capture, "rare": w.rare,
		"": func(t *rapid.T) {
			for _, s := range w.sets {
				require.Equal(t, s.running, s.State() == counters.Running)
			}
		},
	}
}

func (w *world) start(t *rapid.T) {
	s, thread := w.drawSet(t), drawThread(t)
	scope := counters.ProcessScope
	if w.mode == counters.Intercept && rapid.Bool().Draw(t, "thread scope") {
		scope = counters.ThreadScope
	}
	var err error
	w.on(thread, func(ctx context.Context) { err = errors.Join(s.SetScope(scope), s.Start(ctx)) })
	switch {
	case s.running:
		require.ErrorIs(t, err, counters.ErrRunning)
	case slices.ContainsFunc(s.devices, func(d int) bool { return w.faulted[d] }):
		require.ErrorIs(t, err, counters.ErrDeviceFault)
	default:
		require.NoError(t, err)
		s.running, s.thread, s.epoch, s.failure, s.good = true, -1, nil, nil, nil
		if scope == counters.ThreadScope {
			s.thread = thread
		}
	}
}

func kernelOf(waves uint64) emu.Kernel {
	return emu.Kernel{Name: "k", Items: int(waves) * emu.WaveSize, Body: func(w *emu.Wave) { w.Busy(cyclesPerWave) }}
}

func (w *world) launch(t *rapid.T) {
	k := &launched{
		device: rapid.IntRange(0, modelDevices-1).Draw(t, "device"), thread: drawThread(t),
		waves: rapid.Uint64Range(1, 50).Draw(t, "waves"),
	}
	fate := rapid.SampledFrom([]emu.Fate{
		emu.Deliver, emu.Deliver, emu.DeliverOnFlush, emu.DeliverOnFlush, emu.Double, emu.Hold, emu.Hold, emu.Drop, emu.Fail,
	}).Draw(t, "fate")
	gpu := w.gpus[k.device]
	gpu.SetFate(func(emu.Record) emu.Fate { return fate })
	var err error
	w.on(k.thread, func(ctx context.Context) {
		stream := gpu.NewStream()
		err = errors.Join(stream.Launch(kernelOf(k.waves)), stream.Synchronize(ctx))
	})
	if w.faulted[k.device] {
		require.ErrorIs(t, err, counters.ErrDeviceFault)
		return
	}
	require.NoError(t, err)
	w.ran(k)
	if w.mode == counters.Intercept {
		k.missing = fate == emu.Hold || fate == emu.Drop
		if fate == emu.Fail {
			w.lose(k)
		}
	}
	for _, record := range gpu.TakeHeld() {
		k.record, w.held = &record, append(w.held, k)
	}
}

func (w *world) ran(k *launched) {
	for _, s := range w.sets {
		if s.running && slices.Contains(s.devices, k.device) {
			s.epoch = append(s.epoch, k)
		}
	}
}

func (w *world) lose(k *launched) {
	k.missing, k.lost = false, true
	for _, s := range w.sets {
		if s.running && s.failure == nil && s.owns(k) && slices.Contains(s.epoch, k) {
			s.failure = counters.ErrLost
		}
	}
}

// release delivers a held record, perhaps not for the first time.
func (w *world) release(t *rapid.T) {
	if len(w.held) == 0 {
		t.Skip("no record is held")
	}
	k := w.held[rapid.IntRange(0, len(w.held)-1).Draw(t, "record")]
	k.record.Deliver()
	k.missing = false
	synctest.Wait()
}

func (w *world) check(t *rapid.T, s *modelSet, counts []uint64, err error) (succeeded bool) {
	want, wantErr := s.saved, s.savedErr
	if s.running {
		want, wantErr = s.totals(), s.predicted()
	}
	if wantErr != nil {
		require.ErrorIs(t, err, wantErr)
		return false
	}
	require.NoError(t, err)
	require.Equal(t, want, counts)
	s.good = counts
	return true
}

func (w *world) read(t *rapid.T, s *modelSet) {
	counts, err := w.call(t, s.Read)
	w.check(t, s, counts, err)
}

func (s *modelSet) zero() {
	s.epoch, s.good, s.saved, s.savedErr = nil, nil, make([]uint64, len(s.devices)), nil
}

func (w *world) accum(t *rapid.T) {
	s := w.drawSet(t)
	if counts, err := w.call(t, s.Accum); w.check(t, s, counts, err) {
		s.zero()
	}
}

func (w *world) reset(t *rapid.T) {
	s := w.drawSet(t)
	var err error
	w.on(drawThread(t), func(ctx context.Context) { err = s.Reset(ctx) })
	if s.running && s.failure != nil {
		require.ErrorIs(t, err, s.failure)
		return
	}
	require.NoError(t, err)
	s.zero()
}

func (w *world) stop(t *rapid.T) {
	s := w.drawSet(t)
	counts, err := w.call(t, s.Stop)
	if !s.running {
		require.ErrorIs(t, err, counters.ErrNotRunning)
		return
	}
	good := s.good
	if !w.check(t, s, counts, err) {
		for i, all := range s.totals() {
			require.LessOrEqual(t, counts[i], all)
			if good != nil {
				require.GreaterOrEqual(t, counts[i], good[i], "Stop returns at least the last good values")
			}
		}
	}
	s.saved, s.savedErr, s.running = counts, s.predicted(), false
}

// wait has every set look for its records, and lets their time run out. The
// watchdog's clock stands still during a capture.
func (w *world) wait(t *rapid.T) {
	var sought []*launched
	for _, s := range w.sets {
		w.read(t, s)
		if s.running && s.failure == nil {
			sought = append(sought, s.epoch...)
		}
	}
	<-time.After(6 * time.Second)
	synctest.Wait()
	for _, k := range sought {
		if k.missing && w.capturing == nil {
			w.lose(k)
		}
	}
}

// capture begins a capture of some kernels, or ends it and replays them.
func (w *world) capture(t *rapid.T) {
	if w.faulted[0] && w.capturing == nil {
		t.Skip("the device has faulted")
	}
	if w.capturing == nil {
		w.capturing, w.captured = w.gpus[0].NewStream(), rapid.SliceOfN(rapid.Uint64Range(1, 50), 0, 3).Draw(t, "captured")
		require.NoError(t, w.capturing.BeginCapture())
		for _, waves := range w.captured {
			require.NoError(t, w.capturing.Launch(kernelOf(waves)))
		}
		return
	}
	stream := w.capturing
	graph, err := stream.EndCapture()
	w.capturing = nil
	require.NoError(t, err, "nothing that the library did may break the capture")
	if w.faulted[0] {
		return
	}
	w.gpus[0].SetFate(nil)
	thread := drawThread(t)
	w.on(thread, func(ctx context.Context) { err = errors.Join(stream.Replay(graph), stream.Synchronize(ctx)) })
	require.NoError(t, err)
	for _, waves := range w.captured {
		w.ran(&launched{thread: thread, waves: waves})
	}
}

// rare faults a device, closes a set, or closes and reopens the library.
func (w *world) rare(t *rapid.T) {
	switch rapid.SampledFrom([]string{"close set", "close set", "close library", "fault"}).Draw(t, "what") {
	case "fault":
		device := rapid.IntRange(0, modelDevices-1).Draw(t, "device")
		w.gpus[device].Fault(errors.New("injected"))
		w.faulted[device] = true
		for _, s := range w.sets {
			if s.running && s.failure == nil && slices.Contains(s.devices, device) {
				s.failure = counters.ErrDeviceFault
			}
		}
	case "close set":
		w.wait(t) // Close would wait as long
		i := rapid.IntRange(0, modelSets-1).Draw(t, "set")
		s := w.sets[i]
		if err := s.Close(); s.running && s.predicted() != nil {
			require.ErrorIs(t, err, s.predicted())
		} else {
			require.NoError(t, err)
		}
		_, err := w.call(t, s.Read)
		require.ErrorIs(t, err, counters.ErrClosed)
		w.sets[i] = w.newSet(t)
	default:
		err := w.library.Close()
		for _, s := range w.sets {
			require.Equal(t, counters.Closed, s.State())
			if s.running && s.failure != nil {
				require.ErrorIs(t, err, s.failure)
			}
		}
		w.open(t)
	}
}
