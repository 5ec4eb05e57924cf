//go:build linux

package counters_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/activity"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// The tests in this file run on synctest's clock, which moves only while every goroutine waits. So
// a region's time is exactly the sum of the waits that it includes.

const ms = time.Millisecond

func spend(d time.Duration) { <-time.After(d) }

// newSlowRig returns a rig whose driver takes long to claim, read and release the counters.
func newSlowRig(t *testing.T, mode counters.Mode) *rig {
	script := new(scripted)
	r := newScriptedRig(t, mode, script)
	for call, d := range map[string]time.Duration{"claim": 300 * ms, "read": 40 * ms, "release": 70 * ms} {
		script.on(call, func() error { spend(d); return nil })
	}
	return r
}

// launchFor launches a kernel that runs for d. It waits for the kernel only in sampling mode.
func (r *rig) launchFor(d time.Duration) {
	r.t.Helper()
	require.NoError(r.t, r.gpu.Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) { spend(d) }}))
	if r.Mode() == counters.Sampling {
		r.run()
	}
}

// times gives each region as "name time exclusive-time".
func (r regionRig) times() (lines []string) {
	for _, g := range r.regions.Totals() {
		lines = append(lines, fmt.Sprint(g.Name, " ", g.Time, " ", g.ExclusiveTime))
	}
	return lines
}

func inEveryKindOfRegions(t *testing.T, test func(*testing.T, counters.Mode, counters.RegionOptions)) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		for _, all := range []bool{false, true} {
			t.Run(fmt.Sprint("AllThreads=", all), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, mode, counters.RegionOptions{AllThreads: all}) })
			})
		}
	})
}

func TestARegionsTimeIsItsOwnWork(t *testing.T) {
	inEveryKindOfRegions(t, func(t *testing.T, mode counters.Mode, options counters.RegionOptions) {
		var calls []counters.RegionCall
		options.Handle = func(c counters.RegionCall) {
			calls = append(calls, c)
			spend(9 * ms)
		}
		slow := newSlowRig(t, mode)
		r := slow.newRegions(options)
		r.in("outer", func() {
			spend(1 * ms)
			r.launchFor(2 * ms) // In intercept mode, the next Begin waits for it.
			for range 2 {
				r.in("short", func() { r.launchFor(3 * ms) })
			}
			r.in("long", func() { r.launchFor(100 * ms) })
			r.launchFor(5 * ms)
		})
		assert.Equal(t, []string{"outer 114ms 8ms", "short 6ms 6ms", "long 100ms 100ms"}, r.times())

		outer := calls[3]
		assert.Equal(t, 114*ms, outer.End.Sub(outer.Start)-outer.Overhead)
		earliest := outer.Start
		for i, want := range []time.Duration{3 * ms, 3 * ms, 100 * ms} {
			assert.Equal(t, want, calls[i].End.Sub(calls[i].Start))
			assert.Zero(t, calls[i].Overhead)
			assert.False(t, calls[i].Start.Before(earliest) || calls[i].End.After(outer.End), "the calls nest")
			earliest = calls[i].End
		}
	})
}

func TestARegionLeavesOutTheColdStartOfAnother(t *testing.T) {
	inEveryKindOfRegions(t, func(t *testing.T, mode counters.Mode, options counters.RegionOptions) {
		fast := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
		slow := newSlowRig(t, mode)
		cold := slow.newRegions(options)
		fast.in("around", func() {
			cold.in("cold", func() { cold.launchFor(2 * ms) })
		})
		assert.Equal(t, []string{"around 2ms 2ms"}, fast.times())
		assert.Equal(t, []string{"cold 2ms 2ms"}, cold.times())
	})
}

func TestARegionLeavesOutWhatADriverAddsToItsLaunches(t *testing.T) {
	inEveryKindOfRegions(t, func(t *testing.T, mode counters.Mode, options counters.RegionOptions) {
		r := newRig(t, mode).newRegions(options)
		heldUpLaunch := func() {
			since := time.Now()
			spend(250 * ms)
			activity.Owner{}.Charge(since)
		}
		r.in("outer", func() {
			r.in("inner", func() { heldUpLaunch(); spend(2 * ms) })
			var other sync.WaitGroup
			other.Go(heldUpLaunch) // This is no overhead of ours, since we choose to wait for it.
			other.Wait()
		})
		assert.Equal(t, []string{"outer 252ms 250ms", "inner 2ms 2ms"}, r.times())
	})
}

func TestARegionLeavesOutTheKernelsOfOtherThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
		r.in("mine", func() {
			r.launchFor(2 * ms)
			var other sync.WaitGroup
			other.Go(func() { r.launchFor(50 * ms) })
			other.Wait()
		})
		assert.Equal(t, []string{"mine 2ms 2ms"}, r.times())
	})
}

// On NVIDIA a ticket is held until a read closes its range, and runs only while that read waits for
// the range's kernels.
func TestARegionCountsOnlyTheRunningPartOfClosingARange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := new(scripted)
		var call counters.RegionCall
		r := newScriptedRig(t, counters.Intercept, script).newRegions(counters.RegionOptions{Handle: func(c counters.RegionCall) { call = c }})
		r.in("range", func() {
			sink := script.ledger()
			ticket := sink.Begin(driver.Launch{Layout: &driver.Layout{Counters: []driver.Counter{"SQ_WAVES"}}, Stage: driver.Held, Thread: thread.ID()})
			script.on("read", func() error {
				spend(10 * ms)
				sink.Mark(ticket, driver.Running)
				spend(2 * ms)
				sink.Mark(ticket, driver.Finished)
				spend(30 * ms)
				sink.Deliver(ticket, driver.Record{Values: []uint64{1}})
				return nil
			})
		})
		assert.Equal(t, []string{"range 2ms 2ms"}, r.times())
		assert.Equal(t, [2]time.Duration{12 * ms, 10 * ms}, [2]time.Duration{call.End.Sub(call.Start), call.Overhead})
	})
}

func TestKernelsOnTwoDevicesShareTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New(emu.WithDevices(2))
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Intercept)).
			newRegions(counters.RegionOptions{}, "SQ_WAVES:device=0", "SQ_WAVES:device=1")
		r.in("outer", func() {
			r.in("both", func() {
				r.launchFor(3 * ms)
				require.NoError(t, gpu.Devices()[1].Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) { spend(5 * ms) }}))
			})
		})
		assert.Equal(t, []string{"outer 5ms 0s", "both 5ms 5ms"}, r.times())
	})
}

func TestTheTimeOfAFailedCallIsTheOuterRegionsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := newSlowRig(t, counters.Intercept)
		r := slow.newRegions(counters.RegionOptions{})
		r.in("outer", func() {
			require.NoError(t, r.regions.Begin(r.ctx, "late"))
			r.launchFor(7 * ms)
			require.ErrorIs(t, r.regions.End(r.within(4*ms), "late"), context.DeadlineExceeded)
		})
		assert.Equal(t, []string{"outer 7ms 7ms", "late 0s 0s"}, r.times())
	})
}

func TestAHandlerThatOpensRegionsMakesNoTimeNegative(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r regionRig
		r = newRig(t, counters.Intercept).newRegions(counters.RegionOptions{Handle: func(c counters.RegionCall) {
			if c.Name == "inner" {
				r.in("logging", func() { spend(5 * ms) })
			}
		}})
		r.in("outer", func() { r.in("inner", func() { spend(ms) }) })
		assert.Equal(t, []string{"outer 6ms 0s", "inner 1ms 1ms", "logging 5ms 5ms"}, r.times())
	})
}

func TestShutdownOfRegionsEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{})
		r.in("first", func() {})
		r.block("endless")
		assert.Equal(t, time.Second, took(func() {
			assert.ErrorIs(t, r.regions.Shutdown(r.within(time.Second)), context.DeadlineExceeded)
		}))
	})
}
