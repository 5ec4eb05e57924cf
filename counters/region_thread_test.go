//go:build linux

package counters_test

import (
	"iter"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

// Go ends the program if an iter.Pull iterator meets a thread lock other than the one that it was
// made under. So the tests with iterators fail by ending the test binary.

func TestRegionsThatCountEveryThreadTakeNoLock(t *testing.T) {
	for mode, all := range map[counters.Mode]bool{counters.Sampling: false, counters.Intercept: true} {
		r := newRig(t, mode).newRegions(counters.RegionOptions{AllThreads: all})
		next, stop := iter.Pull(func(yield func(int) bool) {
			r.in("in the loader", func() { yield(1) })
		})
		r.in("load", func() {
			next()
			r.run(oneWave)
		})
		stop()
		assert.Equal(t, []string{"0 load 1+0 [1] [1]", "0 in the loader 1+0 [1] [1]"}, r.totals())
	}
}

func TestNestedRegionsShareTheOutermostsLock(t *testing.T) {
	outside, stopOutside := iter.Pull(slices.Values([]int{1, 2}))
	defer stopOutside()
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{Handle: func(c counters.RegionCall) {
		if c.Parent == 0 {
			outside() // The thread has been unlocked by now.
		}
	}})
	r.in("epoch", func() {
		next, stop := iter.Pull(slices.Values([]int{1, 2}))
		defer stop()
		r.in("step", func() {
			next()
			r.run(oneWave)
			assert.Error(t, r.regions.Begin(r.ctx, ""))
			next()
		})
	})
	assert.Error(t, r.regions.Begin(r.ctx, ""))
	outside()
	assert.Equal(t, []string{"0 epoch 1+0 [1] [0]", "1 step 1+0 [1] [1]"}, r.totals())
}

func TestUnlockedGoroutinesKeepTheirRegionsApart(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that they begin on the same thread
	const goroutines = 8
	var mu sync.Mutex // covers calls
	calls := map[uint64]counters.RegionCall{}
	r := newRig(t, counters.Intercept).newRegions(counters.RegionOptions{AllThreads: true, Handle: func(c counters.RegionCall) {
		mu.Lock()
		defer mu.Unlock()
		calls[c.ID] = c
	}})
	set := r.set()
	rows := r.collect(set, counters.KernelOptions{})
	var inside, all sync.WaitGroup
	inside.Add(goroutines)
	for i := range goroutines {
		name := string(rune('a' + i))
		all.Go(func() {
			assert.NoError(t, r.regions.Begin(r.ctx, name))
			inside.Done()
			inside.Wait()
			for range 20 {
				assert.NoError(t, r.regions.Do(r.ctx, "step", func() error {
					runtime.Gosched()
					return r.gpu.Launch(emu.Kernel{Name: name, Items: 1})
				}))
			}
			assert.NoError(t, r.regions.End(r.ctx, name))
		})
	}
	all.Wait()
	r.gives(20 * goroutines)(set.Stop(r.ctx))

	require.Len(t, *rows, 20*goroutines)
	for _, k := range *rows {
		assert.Equal(t, k.Name+"/step", k.Region)
	}
	threads := map[int]bool{}
	for _, c := range calls {
		threads[c.Thread] = true
		if c.Parent != 0 {
			assert.Equal(t, calls[c.Parent].Thread, c.Thread)
		}
	}
	assert.Len(t, threads, goroutines, "calls that overlap have different threads")
}

func TestOverlappingRegionsLabelAKernelWithTheLatestThatIsOpen(t *testing.T) {
	for _, all := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		r := newRig(t, counters.Intercept)
		set := r.set()
		rows := r.collect(set, counters.KernelOptions{})
		a, b := set.NewRegions(counters.RegionOptions{AllThreads: all[0]}), set.NewRegions(counters.RegionOptions{AllThreads: all[1]})
		// Each step is followed by a kernel that is named after the label that it should get.
		step := func(err error, want string) {
			require.NoError(t, err)
			r.run(emu.Kernel{Name: want, Items: 1})
		}
		runtime.LockOSThread() // so that a label that is left on the thread shows
		step(a.Begin(r.ctx, "a"), "a")
		step(b.Begin(r.ctx, "b"), "b")
		step(a.Begin(r.ctx, "inner"), "a/inner")
		step(a.End(r.ctx, "inner"), "b")
		step(a.End(r.ctx, "a"), "b")
		step(b.End(r.ctx, "b"), "")
		step(a.Begin(r.ctx, "left open"), "left open")
		require.ErrorIs(t, a.Close(), counters.ErrMisnested)
		step(b.Close(), "")
		require.ErrorIs(t, a.End(r.ctx, "left open"), counters.ErrClosed)
		runtime.UnlockOSThread()

		r.gives(8)(set.Stop(r.ctx))
		require.Len(t, *rows, 8)
		for _, k := range *rows {
			assert.Equal(t, k.Name, k.Region, "launch %d, with AllThreads %v", k.Dispatch, all)
		}
	}
}
