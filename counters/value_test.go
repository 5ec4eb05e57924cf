package counters_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

// busyFor is a kernel that works for some of its cycles.
func busyFor(busy, of uint64) emu.Kernel {
	return emu.Kernel{Name: "busy", Items: 1, Body: func(w *emu.Wave) {
		w.Busy(busy)
		w.Idle(of - busy)
	}}
}

func TestCountsAreSummedAsIntegers(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		set := r.start("GRBM_GUI_ACTIVE")
		r.run(busyFor(3e9, 3e9), busyFor(3e9, 3e9))
		r.gives(6_000_000_000)(set.Accum(r.ctx))

		r.run(busyFor(1<<53, 1<<53), busyFor(1, 1))
		values, err := set.Stop(r.ctx)
		r.gives(1<<53+1)(values, err)
		assert.Equal(t, "9007199254740993", values[0].String())
	})
}

func TestAnOverflowIsAnError(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		set := r.start("GRBM_GUI_ACTIVE")
		for round := range uint64(3) {
			r.run(busyFor(1<<62, 1<<62))
			r.reads(set, (round+1)<<62)
		}
		r.run(busyFor(1<<62, 1<<62))
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost)
	})
}

func TestRatiosComeFromSums(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		for _, readBetween := range []bool{false, true} {
			r := newRig(t, mode)
			set := r.start("GPUBusy")
			values, err := set.Read(r.ctx)
			require.NoError(t, err)
			assert.Equal(t, counters.Undefined, values[0].Quality())
			assert.True(t, math.IsNaN(values[0].Float64()))
			assert.Equal(t, "undefined", values[0].String())

			r.run(busyFor(10, 100))
			if readBetween {
				r.reads(set, 10)
			}
			r.run(busyFor(900, 900))
			values, err = set.Stop(r.ctx)
			require.NoError(t, err)
			assert.InDelta(t, 91, values[0].Float64(), 0)
			assert.Equal(t, counters.Exact, values[0].Quality())
			assert.Equal(t, "%", values[0].Unit())
			assert.Equal(t, "emu:::GPUBusy:device=0", values[0].Name())
			assert.False(t, values[0].Event().Additive)
		}
	})
}

func TestSumsKeepRatiosRight(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.start("GPUBusy", "SQ_WAVES")
	sumsAfter := func(k emu.Kernel) counters.Sums {
		r.run(k)
		sums, err := set.ReadSums(r.ctx)
		require.NoError(t, err)
		return sums
	}
	first, both := sumsAfter(busyFor(10, 100)), sumsAfter(busyFor(900, 900))

	second, err := both.Sub(first)
	r.gives(100, 1)(second.Values(), err)
	total, err := counters.Sums{}.Add(second)
	require.NoError(t, err)
	total, err = total.Add(first)
	r.gives(91, 2)(total.Values(), err)

	_, err = first.Sub(both)
	require.ErrorIs(t, err, counters.ErrInvalidArgument)
	other, err := r.set("SQ_WAVES", "GPUBusy").ReadSums(r.ctx)
	require.NoError(t, err)
	_, err = first.Add(other)
	require.ErrorIs(t, err, counters.ErrInvalidArgument)
}

func TestTheZeroValueIsUndefined(t *testing.T) {
	var v counters.Value
	assert.Equal(t, counters.Undefined, v.Quality())
	assert.True(t, math.IsNaN(v.Float64()))
	assert.Empty(t, v.Name())
}
