package emu_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

func TestItCountsWhatRan(t *testing.T) {
	dev := emu.New()
	lib, err := counters.Open(t.Context(), counters.WithDriver(dev), counters.WithMode(counters.Intercept))
	require.NoError(t, err)
	defer lib.Close()
	set, err := lib.NewEventSet("SQ_WAVES", "FETCH_SIZE", "WRITE_SIZE", "TCC_READ", "GRBM_GUI_ACTIVE", "GRBM_COUNT")
	require.NoError(t, err)
	require.NoError(t, set.Start(t.Context()))

	const items = 4*emu.WaveSize + 32
	x, y := make([]float32, items), make([]float32, items)
	for i := range x {
		x[i] = float32(i)
	}
	require.NoError(t, dev.Launch(emu.Kernel{Name: "square", Items: items, Body: func(w *emu.Wave) {
		a, b, out := w.Load(x), w.Load(x), w.Store(y)
		for lane := range w.Lanes() {
			out[lane] = a[lane] * b[lane]
		}
		if w.First() == 0 {
			w.Idle(7)
		}
	}}))
	values, err := set.Stop(t.Context())
	require.NoError(t, err)
	var got []float64
	for _, v := range values {
		got = append(got, v.Float64())
	}
	assert.Equal(t, []float64{5, 2.25, 1.125, 10, 15, 22}, got)
	assert.InDelta(t, (items-1)*(items-1), y[items-1], 0)
}

func TestStreamsAreOrderedAndOverlap(t *testing.T) {
	dev := emu.New()
	first, second := dev.NewStream(), dev.NewStream()
	gate := make(chan struct{})
	var order []string
	note := func(name string, before func()) emu.Kernel {
		return emu.Kernel{Name: name, Items: 1, Body: func(*emu.Wave) {
			before()
			order = append(order, name)
		}}
	}
	require.NoError(t, first.Launch(note("waits", func() { <-gate })))
	event, err := first.Record()
	require.NoError(t, err)
	at, err := event.Query()
	require.NoError(t, err)
	assert.Zero(t, at)

	require.NoError(t, second.Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) { close(gate) }}))
	require.NoError(t, second.Wait(event))
	require.NoError(t, second.Launch(note("follows", func() {})))
	require.NoError(t, dev.Synchronize(t.Context()))
	assert.Equal(t, []string{"waits", "follows"}, order)
	at, err = event.Query()
	require.NoError(t, err)
	assert.NotZero(t, at)
}

// Without this, the conformance suite's captures could never break.
func TestForbiddenCallsInvalidateACapture(t *testing.T) {
	dev := emu.New()
	stream := dev.NewStream()
	event, err := dev.NewStream().Record()
	require.NoError(t, err)
	for name, call := range map[string]func(context.Context) error{
		"Device.Synchronize": dev.Synchronize,
		"Stream.Synchronize": stream.Synchronize,
		"Event.Query": func(context.Context) error {
			_, err := event.Query()
			return err
		},
	} {
		require.NoError(t, stream.BeginCapture())
		require.Error(t, stream.BeginCapture())
		require.ErrorIs(t, call(t.Context()), emu.ErrCaptureInvalidated, name)
		_, err := stream.EndCapture()
		require.ErrorIs(t, err, emu.ErrCaptureInvalidated, name)
		require.NoError(t, call(t.Context()), name)
	}
}

func TestAKernelThatDoesNotReturnFaultsTheDevice(t *testing.T) {
	for name, body := range map[string]func(*emu.Wave){
		"outside a vector": func(w *emu.Wave) { w.Load(make([]float32, 10, 100)) },
		"negative size":    func(w *emu.Wave) { w.Read(-1) },
		"its goroutine":    func(*emu.Wave) { runtime.Goexit() },
	} {
		dev := emu.New()
		require.NoError(t, dev.Launch(emu.Kernel{Items: 64, Body: body}))
		err := dev.Synchronize(t.Context())
		require.ErrorIs(t, err, counters.ErrDeviceFault)
		assert.ErrorContains(t, err, name)
		assert.Equal(t, err, dev.Launch(emu.Kernel{Items: 1}))
	}
}

func TestBadInput(t *testing.T) {
	assert.ErrorContains(t, emu.New().Launch(emu.Kernel{Name: "empty"}), "needs at least 1")
	assert.ErrorContains(t, emu.New(emu.WithCounterBits(8)).Launch(emu.Kernel{Items: 1}), "16 to 64")
	_, err := counters.Open(t.Context(), counters.WithDriver(emu.New(emu.WithDevices(0))))
	assert.ErrorContains(t, err, "0 devices")
}
