//go:build linux

package counters_test

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

// regionRig is regions whose helpers end the test on failure.
type regionRig struct {
	*rig
	regions *counters.Regions
}

func (r *rig) newRegions(options counters.RegionOptions, events ...string) regionRig {
	regions := r.set(events...).NewRegions(options)
	r.t.Cleanup(func() { assert.NoError(r.t, regions.Close()) })
	return regionRig{r, regions}
}

func (r regionRig) in(name string, f func()) {
	r.t.Helper()
	require.NoError(r.t, r.regions.Do(r.ctx, name, func() error { f(); return nil }))
}

// totals gives each region as "depth name calls+failed inclusive exclusive".
func (r regionRig) totals() (lines []string) {
	for _, g := range r.regions.Totals() {
		lines = append(lines, fmt.Sprintf("%d %s %d+%d %v %v", g.Depth, g.Name, g.Calls, g.Failed, g.Inclusive.Values(), g.Exclusive.Values()))
	}
	return lines
}

func TestRegionsNest(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		var calls []counters.RegionCall
		r := newRig(t, mode).newRegions(counters.RegionOptions{Handle: func(c counters.RegionCall) { calls = append(calls, c) }}, "SQ_WAVES", "GPUBusy")
		for range 2 {
			r.run(add) // outside every region
			r.in("outer", func() {
				r.run(working("a", 10, 100))
				r.in("inner", func() { r.run(working("b", 900, 900)) })
				r.in("idle", func() {})
			})
		}
		r.in("inner", func() { r.run(working("c", 1, 4)) })
		assert.Equal(t, []string{
			"0 outer 2+0 [4 91] [2 10]",
			"1 inner 2+0 [2 100] [2 100]",
			"1 idle 2+0 [0 undefined] [0 undefined]",
			"0 inner 1+0 [1 25] [1 25]",
		}, r.totals())

		all := r.regions.Totals()
		assert.Positive(t, all[0].ExclusiveTime)
		assert.Equal(t, all[0].Time, all[0].ExclusiveTime+all[1].Time+all[2].Time)
		var order []string
		for _, c := range calls {
			order = append(order, fmt.Sprintf("%s %d<%d", c.Name, c.ID, c.Parent))
		}
		assert.Equal(t, []string{"inner 2<1", "idle 3<1", "outer 1<0", "inner 5<4", "idle 6<4", "outer 4<0", "inner 7<0"}, order)
	})
}

func TestARegionWaitsForItsKernelsAndLabelsThem(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	r.fate(emu.DeliverOnFlush)
	set := r.set()
	rows := r.collect(set, counters.KernelOptions{})
	launch := func() { require.NoError(t, r.gpu.Launch(add)) }
	launch()
	r.in("a", func() {
		r.in("b", launch)
		launch()
	})
	launch()
	r.gives(4 * addWaves)(set.Stop(r.ctx))
	assert.Equal(t, []string{"0 a 1+0 [32768] [16384]", "1 b 1+0 [16384] [16384]"}, r.totals())
	labels := map[uint64]string{}
	for _, k := range *rows {
		labels[k.Iteration] = k.Region
	}
	assert.Equal(t, map[uint64]string{1: "", 2: "a/b", 3: "a", 4: ""}, labels)
}

func TestEachGoroutineHasRegionsOfItsOwn(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	const goroutines = 8
	var inside, all sync.WaitGroup
	inside.Add(goroutines)
	for range goroutines {
		all.Go(func() {
			assert.NoError(t, r.regions.Do(r.ctx, "work", func() error {
				inside.Done()
				inside.Wait()
				thread := syscall.Gettid()
				for range 50 {
					runtime.Gosched()
					assert.NoError(t, r.regions.Do(r.ctx, "one", func() error { return r.gpu.Launch(oneWave) }))
					assert.Equal(t, thread, syscall.Gettid())
				}
				return nil
			}))
		})
	}
	all.Wait()
	assert.Equal(t, []string{"0 work 8+0 [400] [0]", "1 one 400+0 [400] [400]"}, r.totals())
}

func TestAllThreadsCountsWorkThatIsHandedOn(t *testing.T) {
	for all, want := range map[bool]string{false: "0 fan 1+0 [0] [0]", true: "0 fan 1+0 [1] [1]"} {
		r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{AllThreads: all})
		r.in("fan", func() {
			var other sync.WaitGroup
			other.Go(func() { assert.NoError(t, r.gpu.Launch(oneWave)) })
			other.Wait()
		})
		assert.Equal(t, []string{want}, r.totals())
	}
}

func TestMisnestedRegionsChangeNothing(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	assert.ErrorIs(t, r.regions.End(r.ctx, "a"), counters.ErrMisnested)
	require.NoError(t, r.regions.Begin(r.ctx, "a"))
	require.NoError(t, r.regions.Begin(r.ctx, "b\x1b"))
	err := r.regions.End(r.ctx, "a")
	assert.ErrorIs(t, err, counters.ErrMisnested)
	assert.ErrorContains(t, err, `cannot end "a", since the innermost open region is "b\x1b"`)
	var other sync.WaitGroup
	other.Go(func() { assert.ErrorContains(t, r.regions.End(r.ctx, "b\x1b"), "on the goroutine that began it") })
	other.Wait()
	r.run(oneWave)
	require.NoError(t, r.regions.End(r.ctx, "b\x1b"))
	require.NoError(t, r.regions.End(r.ctx, "a"))
	assert.Equal(t, []string{"0 a 1+0 [1] [0]", "1 b\x1b 1+0 [1] [1]"}, r.totals())
}

func TestDoAlwaysEndsItsRegion(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	do := func(f func() error) error { return r.regions.Do(r.ctx, "do", f) }
	failure := errors.New("failure")
	assert.Equal(t, failure, do(func() error { return failure }))
	assert.PanicsWithValue(t, "oops", func() { _ = do(func() error { panic("oops") }) })
	assert.ErrorContains(t, do(func() error { return r.regions.Begin(r.ctx, "left") }), `"left" was left open within "do"`)
	assert.ErrorContains(t, do(func() error { return r.regions.End(r.ctx, "do") }), "within its own Do")
	assert.Equal(t, []string{"0 do 4+0 [0] [0]", "1 left 1+0 [0] [0]"}, r.totals())

	err := r.regions.Do(r.ctx, "", func() error { return failure })
	assert.ErrorIs(t, err, failure, "the work runs although its region cannot begin")
	assert.ErrorIs(t, err, counters.ErrInvalidArgument)
}

func TestACallThatCannotBeReadIsNoZero(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	r.in("outer", func() {
		require.NoError(t, r.regions.Begin(r.ctx, "slow"))
		release := r.block("slow")
		_, pending := errors.AsType[*counters.PendingError](r.regions.End(r.within(time.Millisecond), "slow"))
		assert.True(t, pending)
		assert.Error(t, r.regions.Begin(expired(), "never"))
		release()
	})
	assert.Equal(t, []string{"0 outer 1+0 [1] [1]", "1 slow 0+1 [] []"}, r.totals())
}

func TestCloseTellsOfOpenRegions(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode).newRegions(counters.RegionOptions{})
		require.NoError(t, r.regions.Begin(r.ctx, "open"))
		err := r.regions.Close()
		assert.ErrorIs(t, err, counters.ErrMisnested)
		assert.ErrorContains(t, err, `"open" is still open`)
		assert.ErrorIs(t, r.regions.End(r.ctx, "open"), counters.ErrClosed)
		assert.ErrorIs(t, r.regions.Begin(r.ctx, "late"), counters.ErrClosed)
	})
}

func TestRegionLimits(t *testing.T) {
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
	assert.ErrorIs(t, r.regions.Begin(r.ctx, strings.Repeat("x", 1025)), counters.ErrInvalidArgument)
	for range 1024 {
		require.NoError(t, r.regions.Begin(r.ctx, "deep"))
	}
	assert.ErrorContains(t, r.regions.Begin(r.ctx, "deep"), "1024 deep")
	for range 1023 {
		require.NoError(t, r.regions.End(r.ctx, "deep"))
	}
	for i := range 1<<16 - 1024 {
		r.in(strconv.Itoa(i), func() {})
	}
	assert.ErrorContains(t, r.regions.Begin(r.ctx, "one more"), "65536 regions already")
	r.in("7", func() {})
	require.NoError(t, r.regions.End(r.ctx, "deep"))
}

// BenchmarkRegion shows the cost of an empty call, and that calls leave nothing behind.
func BenchmarkRegion(b *testing.B) {
	for _, nested := range []bool{false, true} {
		b.Run(fmt.Sprint("nested=", nested), func(b *testing.B) {
			ctx := b.Context()
			lib, err := counters.Open(ctx, counters.WithDriver(emu.New()), counters.WithMode(counters.Intercept))
			require.NoError(b, err)
			defer lib.Close()
			set, err := lib.NewEventSet("SQ_WAVES")
			require.NoError(b, err)
			regions := set.NewRegions(counters.RegionOptions{})
			if nested {
				require.NoError(b, regions.Begin(ctx, "outer"))
				defer func() { require.NoError(b, regions.End(ctx, "outer")) }()
			}
			live := func() float64 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return float64(stats.HeapAlloc)
			}
			before := live()
			for b.Loop() {
				if err := regions.Do(ctx, "empty", func() error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(live()-before, "kept-B")
			runtime.KeepAlive(regions)
		})
	}
}
