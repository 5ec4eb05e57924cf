package counters_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/multi"
)

// This replays a bug report against PAPI, in which each kernel showed up one read late.
func TestReadsDoNotLag(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		r.fate(emu.DeliverOnFlush)
		set := r.start()
		r.reads(set, 0)
		for round := range uint64(3) {
			r.run(add)
			values, pending, err := set.Peek()
			r.gives(round*addWaves)(values, err)
			assert.Equal(t, 1, pending)
			r.reads(set, (round+1)*addWaves)
			r.reads(set, (round+1)*addWaves)
		}
		r.gives(49152)(set.Stop(r.ctx))
	})
}

// The kernel has finished and the flush has returned, which is all that a user of PAPI can
// arrange. The record has still not arrived, so only the drain keeps Read from missing it.
func TestReadWaitsForARecordThatTrailsTheFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		r.fate(emu.Hold)
		set := r.start()
		r.run(add)

		read := inBackground(r.ctx, set.Read)
		synctest.Wait()
		require.Empty(t, read, "Read returned while the record was still out")
		r.gpu.TakeHeld()[0].Deliver()
		r.gives(addWaves)((<-read).get())
	})
}

func TestALaterRecordDoesNotStandInForAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		r.fate(emu.Hold)
		set := r.start()
		r.run(add)
		read := inBackground(r.ctx, set.Read)
		synctest.Wait()

		r.run(oneWave)
		held := r.gpu.TakeHeld()
		held[1].Deliver()
		synctest.Wait()
		require.Empty(t, read)
		held[0].Deliver()
		r.gives(addWaves + 1)((<-read).get())
	})
}

func TestLaterLaunchesDoNotProlongARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		finishFirst := r.block("first")
		read := inBackground(r.ctx, set.Read)
		synctest.Wait()
		r.block("endless")
		finishFirst()
		r.gives(1)((<-read).get())
	})
}

func TestIdleReadsRepeat(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		set := r.start()
		r.run(add)
		for range 10 {
			r.reads(set, addWaves)
		}
		r.run(add)
		r.reads(set, 2*addWaves)
	})
}

func TestShuffledDoubledMissingAndLateRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const launches = 10_000
		r := newRig(t, counters.Intercept)
		r.fate(emu.Hold)
		set := r.start()
		for range launches {
			require.NoError(t, r.gpu.Launch(oneWave))
		}
		r.run()
		held := r.gpu.TakeHeld()
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
		missing := held[0]
		for _, record := range append(held[1:], held[7]) {
			record.Deliver()
		}

		_, err := set.Read(r.within(100 * time.Millisecond))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var pending *counters.PendingError
		require.ErrorAs(t, err, &pending)
		assert.Equal(t, 1, pending.Count)
		assert.True(t, pending.Oldest[0].Finished)
		values, count, err := set.Peek()
		r.gives(launches-1)(values, err)
		assert.Equal(t, 1, count)

		require.ErrorIs(t, r.Close(), counters.ErrLost)
		missing.Deliver()
		assert.Equal(t, counters.Closed, set.State())
	})
}

func TestATimeoutLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		r.run(add)
		r.reads(set, addWaves)
		r.fate(emu.Hold)
		r.run(oneWave)

		accum := inBackground(r.within(time.Second), set.Accum)
		synctest.Wait()
		r.fate(emu.Deliver)
		r.run(add) // lands beyond the cut of an Accum that will fail
		require.ErrorIs(t, (<-accum).err, context.DeadlineExceeded)

		r.gpu.TakeHeld()[0].Deliver()
		r.gives(2*addWaves + 1)(set.Accum(r.ctx))
		r.reads(set, 0)
	})
}

func TestEpochsDivideAtTheirCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		r.fate(emu.Hold)
		keeper := r.start()
		deliver := func() {
			for _, record := range r.gpu.TakeHeld() {
				record.Deliver()
			}
		}

		r.run(add)
		set := r.start()
		r.reads(set, 0) // without waiting for the other set's record
		r.run(add)
		require.NoError(t, set.Reset(r.ctx))
		deliver()
		r.reads(set, 0)

		r.run(add)
		before := r.gpu.TakeHeld()[0]
		accum := inBackground(r.ctx, set.Accum)
		synctest.Wait()
		r.run(oneWave)
		deliver()
		before.Deliver()
		r.gives(addWaves)((<-accum).get())
		r.reads(set, 1)
		r.reads(keeper, 3*addWaves+1)
	})
}

func TestResetLosesNoRow(t *testing.T) {
	r := newRig(t, counters.Intercept)
	r.fate(emu.DeliverOnFlush)
	set, rows := r.set(), 0
	require.NoError(t, set.RecordKernels(&counters.KernelOptions{Handle: func(counters.Kernel) { rows++ }}))
	require.NoError(t, set.Start(r.ctx))
	r.run(add, add)
	require.NoError(t, set.Reset(r.ctx))
	r.gives(0)(set.Stop(r.ctx))
	assert.Equal(t, 2, rows)
}

func TestEightLaunchersBesideAReader(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		set := r.start()
		launching, done := context.WithCancel(r.ctx)
		reader := inBackground(launching, func(launching context.Context) (values []counters.Value, err error) {
			for last := uint64(0); launching.Err() == nil; last = values[0].Uint64() {
				values, err = set.Read(r.ctx)
				if err != nil || !assert.GreaterOrEqual(t, values[0].Uint64(), last) {
					break
				}
				runtime.Gosched()
			}
			return values, err
		})
		require.NoError(t, multi.Each(8, func(int) (err error) {
			stream := r.gpu.NewStream()
			for range 100 {
				err = multi.Join(err, stream.Launch(add))
			}
			return multi.Join(err, stream.Synchronize(r.ctx))
		}))
		done()
		require.NoError(t, (<-reader).err)
		r.reads(set, 13_107_200)

		second := r.start()
		r.run(add)
		r.gives(addWaves)(second.Stop(r.ctx))
		r.gives(13_107_200 + addWaves)(set.Stop(r.ctx))
	})
}

// Intercept mode runs kernels one at a time, so these two deadlock.
func TestCodependentKernels(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, mode)
			set := r.start()
			begun := r.block("A")
			require.NoError(t, r.gpu.NewStream().Launch(emu.Kernel{Name: "B", Items: 1, Body: func(*emu.Wave) { begun() }}))
			synctest.Wait()

			values, err := set.Read(r.within(100 * time.Millisecond))
			if mode == counters.Sampling {
				r.gives(2)(values, err)
				return
			}
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, `emu device 0: 2 pending (kernel "A" from thread`)
			assert.ErrorContains(t, err, `not finished after 100ms; kernel "B"`)
		})
	})
}

func TestSamplingDoesNotWaitForARunningKernel(t *testing.T) {
	r := newRig(t, counters.Sampling)
	set := r.start()
	r.run(add)
	r.block("endless")
	r.reads(set, addWaves)
	r.gives(addWaves)(set.Stop(r.ctx))
}

func TestSamplingFollowsWraparound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New(emu.WithCounterBits(16))
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Sampling))
		r.run(add)
		set := r.start()
		for range 21 { // five wraps, with only the poller looking
			r.run(add)
			<-r.within(50 * time.Millisecond).Done()
		}
		r.reads(set, 21*addWaves)

		r.run(emu.Kernel{Items: 5 << 20})
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost, "a whole lap between two samples")
	})
}

func TestReadIntoDoesNotAllocate(t *testing.T) {
	gpu := emu.New(emu.WithDevices(2))
	r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	for second, want := range map[string]uint64{"GPUBusy": 100, "SQ_WAVES:device=1": 0} {
		set := r.start("SQ_WAVES", second)
		r.run(add)
		values, err := set.Read(r.ctx)
		require.NoError(t, err)
		assert.Zero(t, testing.AllocsPerRun(100, func() { values, err = set.ReadInto(r.ctx, values) }))
		r.gives(addWaves, want)(values, err)
	}
}
