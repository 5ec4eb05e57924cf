package counters_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// tcc is five counters of a block with four slots.
var tcc = []string{"TCC_REQ", "TCC_READ", "TCC_WRITE", "TCC_READ_BYTES", "TCC_WRITE_BYTES"}

var copyKernel = emu.Kernel{Name: "copy", Items: 128, Body: func(w *emu.Wave) {
	w.Read(256)
	w.Write(64)
}}

func namesOf(set *counters.EventSet) []string {
	var names []string
	for _, e := range set.Events() {
		names = append(names, e.Name)
	}
	return names
}

func TestTooManyCountersAreRefusedAtAdd(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.set()
	err := set.Add(tcc...)
	require.ErrorIs(t, err, counters.ErrConflict)
	assert.ErrorContains(t, err, "emu device 0")
	assert.ErrorContains(t, err, "block TCC has 4 slots")
	assert.ErrorContains(t, err, "TCC_READ_BYTES:device=0] and [emu:::TCC_WRITE_BYTES:device=0]")
	assert.Equal(t, []string{"emu:::SQ_WAVES:device=0"}, namesOf(set))

	require.NoError(t, set.Add(tcc[:4]...))
	require.NoError(t, set.Add("FETCH_SIZE"), "it shares a counter that the set has")
	require.NoError(t, set.Start(r.ctx))
	r.run(copyKernel)
	values, err := set.Stop(r.ctx)
	r.gives(2, 4, 2, 2, 512, 1)(values, err)
	assert.InDelta(t, 0.5, values[5].Float64(), 0)
}

func TestPassesEachFit(t *testing.T) {
	r := newRig(t, counters.Sampling)
	passes, err := r.Passes(append(slices.Clone(tcc), "GPUBusy", "TCC_REQ", "WRITE_SIZE")...)
	require.NoError(t, err)
	require.Len(t, passes, 2)
	assert.Len(t, passes[0], 5)
	assert.Equal(t, []string{"emu:::TCC_WRITE_BYTES:device=0", "emu:::WRITE_SIZE:device=0"}, passes[1])
	for _, pass := range passes {
		assert.Equal(t, pass, namesOf(r.set(pass...)))
	}
}

func TestAddAndRemoveAreAllOrNothing(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.set("SQ_WAVES", "GPUBusy")
	before := namesOf(set)
	require.ErrorIs(t, set.Add("TCC_REQ", "nonsense"), counters.ErrUnknownEvent)
	require.ErrorIs(t, set.Add("TCC_REQ", "emu:::SQ_WAVES:device=0"), counters.ErrConflict)
	require.ErrorIs(t, set.Remove("GPUBusy", "TCC_REQ"), counters.ErrUnknownEvent)
	require.ErrorIs(t, set.Add(slices.Repeat([]string{"TCC_REQ"}, 4097)...), counters.ErrInvalidArgument)
	assert.Equal(t, before, namesOf(set))

	require.NoError(t, set.Remove("emu:::SQ_WAVES", "GPUBusy:device=0"))
	require.ErrorIs(t, set.Start(r.ctx), counters.ErrInvalidArgument, "an empty set cannot start")
}

func TestNames(t *testing.T) {
	gpu := emu.New(emu.WithDevices(2))
	r := newRigOn(t, gpu, counters.WithDriver(gpu))
	for name, want := range map[string]string{
		"SQ_WAVES":                "emu:::SQ_WAVES:device=0",
		"EMU:::GPUBusy:Device=01": "emu:::GPUBusy:device=1",
		"waves":                   "gpu:::waves:device=0",
		"emu:::busy:device=1":     "gpu:::busy:device=1",
	} {
		event, err := r.Lookup(name)
		require.NoError(t, err)
		assert.Equal(t, want, event.Name)
	}
	for _, bad := range []struct {
		name string
		kind error
		text string
	}{
		{"SQ_WAVE", counters.ErrUnknownEvent, "did you mean SQ_WAVES?"},
		{"gpubusi", counters.ErrUnknownEvent, "did you mean GPUBusy?"},
		{"gpu:::SQ_WAVES", counters.ErrUnknownEvent, "not a portable name"},
		{"amd:::SQ_WAVES", counters.ErrUnknownEvent, `"amd"`},
		{"rocp_sdk:::SQ_WAVES", counters.ErrNoDevice, `"rocm" is not open`},
		{"SQ_WAVES:device=2", counters.ErrNoDevice, "it has 0 (software GPU), 1"},
		{"SQ_WAVES:instance=0", counters.ErrInvalidName, `"instance"`},
		{"gpu:::instructions", counters.ErrUnsupported, "cannot count"},
		{strings.Repeat("x", 1025), counters.ErrInvalidName, "limit is 1024"},
	} {
		_, err := r.Lookup(bad.name)
		assert.ErrorIs(t, err, bad.kind)
		assert.ErrorContains(t, err, bad.text)
	}
}

func TestANameThatTwoBackendsHaveIsRefused(t *testing.T) {
	gpu := emu.New()
	r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithDriver(&scripted{Device: emu.New()}))
	_, err := r.Lookup("gpu:::waves")
	require.ErrorIs(t, err, counters.ErrInvalidName)
	assert.ErrorContains(t, err, "write emu:::waves:device=0 or scripted:::waves:device=0")
	assert.Len(t, r.set("emu:::waves", "scripted:::waves").Events(), 2)
}

func TestASetSpansDevices(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		gpu := emu.New(emu.WithDevices(2))
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(mode))
		set := r.start("SQ_WAVES:device=1", "SQ_WAVES:device=0", "GRBM_COUNT:device=1")
		r.runOn(gpu.Devices()[1], add, add)
		r.run(add)
		r.gives(2*addWaves, addWaves, 2*addWaves)(set.Accum(r.ctx))
		r.run(oneWave)
		r.gives(0, 1, 0)(set.Stop(r.ctx))
	})
}

func TestAFailedStartLeavesNothingBehind(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		gpu := emu.New(emu.WithDevices(2))
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(mode))
		rival := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(mode))
		held := rival.start("SQ_WAVES:device=1")

		set := r.set("SQ_WAVES:device=0", "SQ_WAVES:device=1")
		require.ErrorIs(t, set.Start(r.ctx), counters.ErrBusy)
		require.ErrorIs(t, set.Start(expired()), context.DeadlineExceeded)
		assert.Equal(t, counters.Stopped, set.State())
		require.NoError(t, rival.start("SQ_WAVES:device=0").Close(), "device 0 was given back")

		require.NoError(t, held.Close())
		require.NoError(t, set.Start(r.ctx))
		r.run(add)
		r.gives(addWaves, 0)(set.Stop(r.ctx))
	})
}

func TestInterceptReconfiguresUnderRunningSets(t *testing.T) {
	r := newRig(t, counters.Intercept)
	r.fate(emu.DeliverOnFlush)
	first := r.start("TCC_WRITE_BYTES", "SQ_WAVES")
	r.run(copyKernel) // its record arrives in the old layout
	second := r.start("GRBM_COUNT", "TCC_READ_BYTES")
	r.run(copyKernel)

	third := r.set(tcc[:3]...)
	require.ErrorIs(t, third.Start(r.ctx), counters.ErrConflict)
	r.run(copyKernel)
	r.gives(384, 6)(first.Stop(r.ctx))

	require.NoError(t, third.Start(r.ctx), "the first set's slots are free again")
	r.run(copyKernel)
	r.gives(12, 1536)(second.Stop(r.ctx))
	r.gives(4, 2, 2)(third.Stop(r.ctx))
}

func TestSamplingAcceptsOnlyCoveredEvents(t *testing.T) {
	r := newRig(t, counters.Sampling)
	first := r.start("SQ_WAVES", "GPUBusy")
	r.run(add)
	covered, uncovered := r.start("GRBM_COUNT"), r.set("FETCH_SIZE")
	require.ErrorIs(t, uncovered.Start(r.ctx), counters.ErrConflict)
	r.run(add)
	r.gives(2*addWaves, 100)(first.Stop(r.ctx))
	r.gives(addWaves)(covered.Stop(r.ctx))
	require.NoError(t, uncovered.Start(r.ctx))
}

func TestThreadScope(t *testing.T) {
	if thread.ID() == 0 {
		t.Skip("needs Linux")
	}
	r := newRig(t, counters.Intercept)
	everyone, mine := r.start(), r.set()
	require.NoError(t, mine.SetScope(counters.ThreadScope))
	require.NoError(t, mine.Start(r.ctx))
	id := thread.ID()

	r.run(oneWave)
	elsewhere := inBackground(r.ctx, func(ctx context.Context) ([]counters.Value, error) {
		if err := r.gpu.Launch(add); err != nil {
			return nil, err
		}
		return mine.Read(ctx)
	})
	r.gives(1)((<-elsewhere).get())
	r.run(oneWave)
	assert.Equal(t, id, thread.ID(), "the goroutine stays on its thread")
	r.gives(2)((<-inBackground(r.ctx, mine.Stop)).get())
	r.reads(everyone, addWaves+2)
	require.NoError(t, mine.Close())
}

func TestAClosedSetRefusesEverything(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.start()
	require.NoError(t, set.Close())
	require.NoError(t, set.Close())
	assert.Equal(t, counters.Closed, set.State())
	for _, call := range []func(context.Context) ([]counters.Value, error){set.Read, set.Accum, set.Stop} {
		_, err := call(r.ctx)
		assert.ErrorIs(t, err, counters.ErrClosed)
	}
	_, _, err := set.Peek()
	for _, err := range []error{err, set.Start(r.ctx), set.Reset(r.ctx), set.Add("GPUBusy"), set.SetScope(counters.ThreadScope)} {
		assert.ErrorIs(t, err, counters.ErrClosed)
	}
}

func TestNamesInAnyLetterCase(t *testing.T) {
	r := newRig(t, counters.Sampling)
	for name, want := range map[string]string{
		"sq_waves":               "emu:::SQ_WAVES:device=0",
		"EMU:::gpubusy:DEVICE=0": "emu:::GPUBusy:device=0",
		"GPU:::Waves":            "gpu:::waves:device=0",
		"BYTES_READ":             "gpu:::bytes_read:device=0",
	} {
		event, err := r.Lookup(name)
		require.NoError(t, err)
		assert.Equal(t, want, event.Name)
	}
}
