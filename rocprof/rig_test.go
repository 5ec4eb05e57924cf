//go:build linux && amd64

package rocprof_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/kernels/hipkernels"
	"github.com/wavecount/wavecount/rocprof"
)

// waves is what one launch counts on a GPU with 64 threads in a wave.
const waves = 16384

var modes = []counters.Mode{counters.Intercept, counters.Sampling}

// rig is an open library in a process that runs on the stand-in.
type rig struct {
	*testing.T
	ctx context.Context
	lib *counters.Library
}

func tryOpen(t *testing.T, mode counters.Mode, options ...counters.Option) (*counters.Library, error) {
	t.Helper()
	return counters.Open(t.Context(), append(options, counters.WithDriver(rocprof.New()), counters.WithMode(mode))...)
}

func open(t *testing.T, mode counters.Mode, options ...counters.Option) rig {
	t.Helper()
	lib, err := tryOpen(t, mode, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lib.Close() })
	return rig{t, t.Context(), lib}
}

// on runs body in a process of its own on the machine.
func on(t *testing.T, m amdtest.Machine, body func(*testing.T)) {
	t.Helper()
	if amdtest.Child(t, m) {
		body(t)
	}
}

// inEachMode runs body once for each mode, on an open library.
func inEachMode(t *testing.T, m amdtest.Machine, body func(rig)) {
	t.Helper()
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) { on(t, m, func(t *testing.T) { body(open(t, mode)) }) })
	}
}

func intercepting(t *testing.T, m amdtest.Machine, body func(rig), options ...counters.Option) {
	t.Helper()
	on(t, m, func(t *testing.T) { body(open(t, counters.Intercept, options...)) })
}

func (r rig) set(names ...string) *counters.EventSet {
	r.Helper()
	set, err := r.lib.NewEventSet(names...)
	require.NoError(r, err)
	return set
}

func (r rig) start(names ...string) *counters.EventSet {
	r.Helper()
	set := r.set(names...)
	require.NoError(r, set.Start(r.ctx))
	return set
}

// stream loads the kernels on a device, which launches a few. Call it before Start.
func (r rig) stream(device int) kernels.Stream {
	r.Helper()
	kernels, err := hipkernels.NewRuntime(device)
	require.NoError(r, err)
	s, err := kernels.NewStream()
	require.NoError(r, err)
	return s
}

// run launches n vector adds and waits for them.
func (r rig) run(s kernels.Stream, n int) {
	r.Helper()
	for range n {
		require.NoError(r, s.Launch(kernels.VecAdd))
	}
	require.NoError(r, s.Synchronize())
}

func (r rig) counts(values []counters.Value, err error) []uint64 {
	r.Helper()
	require.NoError(r, err)
	counts := make([]uint64, len(values))
	for i, v := range values {
		counts[i] = v.Uint64()
	}
	return counts
}

func (r rig) expect(set *counters.EventSet, want ...uint64) {
	r.Helper()
	require.Equal(r, want, r.counts(set.Read(r.ctx)))
}

// gpus lists the devices of the rocm backend.
func (r rig) gpus() []counters.Device {
	r.Helper()
	all, err := r.lib.Devices(r.ctx)
	require.NoError(r, err)
	var gpus []counters.Device
	for _, d := range all {
		if d.Backend == "rocm" {
			gpus = append(gpus, d)
		}
	}
	return gpus
}

// briefly returns a context with a short deadline, for a call that is expected to time out.
func (r rig) briefly() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}

// onEachROCm runs body in intercept mode, on the stand-ins and on the installed ROCm.
func onEachROCm(t *testing.T, m amdtest.Machine, body func(rig, amdtest.Machine)) {
	t.Helper()
	amdtest.OnEach(t, m, func(t *testing.T, m amdtest.Machine) {
		intercepting(t, m, func(r rig) { body(r, m) })
	})
}

// patiently returns a context for a call that must not hang. Its deadline only turns a hang into a
// failure.
func (r rig) patiently() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	r.Cleanup(cancel)
	return ctx
}

// startOwn starts a set that counts the calling goroutine's waves.
func (r rig) startOwn() *counters.EventSet {
	r.Helper()
	set := r.set("SQ_WAVES")
	require.NoError(r, set.SetScope(counters.ThreadScope))
	require.NoError(r, set.Start(r.ctx))
	return set
}
