package counters_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// addWaves is the number of waves in one launch of the kernel add.
const addWaves = 16384

var (
	add       = emu.Kernel{Name: "add", Items: 1 << 20}
	oneWave   = emu.Kernel{Name: "one", Items: 1}
	bothModes = []counters.Mode{counters.Intercept, counters.Sampling}
)

// rig is a library on a software GPU. Its helpers end the test on failure.
type rig struct {
	*counters.Library
	t   *testing.T
	ctx context.Context
	gpu *emu.Device
	// reports has what went to the error handler.
	reports chan error
}

func newRig(t *testing.T, mode counters.Mode, options ...counters.Option) *rig {
	t.Helper()
	gpu := emu.New()
	return newRigOn(t, gpu, append(options, counters.WithDriver(gpu), counters.WithMode(mode))...)
}

func newRigOn(t *testing.T, gpu *emu.Device, options ...counters.Option) *rig {
	t.Helper()
	r := &rig{t: t, ctx: t.Context(), gpu: gpu, reports: make(chan error, 100)}
	var err error
	r.Library, err = counters.Open(r.ctx, append(options, counters.WithErrorHandler(func(err error) { r.reports <- err }))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Shutdown(expired()) }) // tests of Close look at its error themselves
	return r
}

func inBothModes(t *testing.T, test func(t *testing.T, mode counters.Mode)) {
	t.Helper()
	for _, mode := range bothModes {
		t.Run(mode.String(), func(t *testing.T) { test(t, mode) })
	}
}

func expired() context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
	cancel()
	return ctx
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.t.Cleanup(cancel)
	return ctx
}

// set makes a stopped set, of SQ_WAVES unless other names are given.
func (r *rig) set(names ...string) *counters.EventSet {
	r.t.Helper()
	if names == nil {
		names = []string{"SQ_WAVES"}
	}
	set, err := r.NewEventSet(names...)
	require.NoError(r.t, err)
	return set
}

func (r *rig) start(names ...string) *counters.EventSet {
	r.t.Helper()
	set := r.set(names...)
	require.NoError(r.t, set.Start(r.ctx))
	return set
}

// run launches the kernels and waits for the device.
func (r *rig) run(kernels ...emu.Kernel) {
	r.t.Helper()
	r.runOn(r.gpu, kernels...)
}

func (r *rig) runOn(gpu *emu.Device, kernels ...emu.Kernel) {
	r.t.Helper()
	for _, k := range kernels {
		require.NoError(r.t, gpu.Launch(k))
	}
	require.NoError(r.t, gpu.Synchronize(r.ctx))
}

// block launches a kernel of one wave that runs until release is called.
func (r *rig) block(name string) (release func()) {
	r.t.Helper()
	ctx, release := context.WithCancel(context.Background())
	r.t.Cleanup(release)
	require.NoError(r.t, r.gpu.Launch(emu.Kernel{Name: name, Items: 1, Body: func(*emu.Wave) { <-ctx.Done() }}))
	return release
}

func (r *rig) fate(fate emu.Fate) { r.gpu.SetFate(func(emu.Record) emu.Fate { return fate }) }

func countsOf(values []counters.Value) []uint64 {
	counts := make([]uint64, len(values))
	for i, v := range values {
		counts[i] = v.Uint64()
	}
	return counts
}

// gives returns a check that a call succeeded with these counts.
func (r *rig) gives(want ...uint64) func([]counters.Value, error) {
	return func(values []counters.Value, err error) {
		r.t.Helper()
		require.NoError(r.t, err)
		require.Equal(r.t, want, countsOf(values))
	}
}

func (r *rig) reads(set *counters.EventSet, want ...uint64) {
	r.t.Helper()
	r.gives(want...)(set.Read(r.ctx))
}

// outcome is the result of a call made on another goroutine.
type outcome struct {
	values []counters.Value
	err    error
}

func (o outcome) get() ([]counters.Value, error) { return o.values, o.err }

func inBackground(ctx context.Context, call func(context.Context) ([]counters.Value, error)) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		values, err := call(ctx)
		result <- outcome{values, err}
	}()
	return result
}
