//go:build linux && amd64

package rocprof_test

import (
	"context"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/kernels/hipkernels"
)

func TestReadWaitsForARecordThatFollowsTheCompletion(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("rocm:::SQ_WAVES:device=0")
		r.expect(set, 0)
		for round := range uint64(3) {
			amdtest.Hold.Set(1)
			r.run(s, 1)
			amdtest.Held.Await(1)

			values, pending, err := set.Peek()
			assert.Equal(r, []uint64{round * waves}, r.counts(values, err))
			assert.Equal(r, 1, pending)
			_, err = set.Read(r.briefly())
			require.ErrorIs(r, err, context.DeadlineExceeded)

			go amdtest.Hold.Set(0)
			r.expect(set, (round+1)*waves)
			r.expect(set, (round+1)*waves)
			amdtest.Held.Await(0)
		}
		assert.Equal(r, []uint64{3 * waves}, r.counts(set.Stop(r.ctx)))
	})
}

func TestCountsAreNotNarrowed(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		for _, pair := range [][2]int64{{3_000_000_000, 3_000_000_000}, {1 << 53, 1}} {
			require.NoError(r, set.Reset(r.ctx))
			for _, n := range pair {
				amdtest.Waves.Set(n)
				r.run(s, 1)
			}
			r.expect(set, uint64(pair[0]+pair[1]))
		}
	})
}

func TestASetTooLargeForABlockIsRefusedWhole(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.set()
		five := []string{"TCC_REQ", "TCC_HIT", "TCC_MISS", "TCC_EA_RDREQ", "TCC_EA_WRREQ"}
		err := set.Add(five...)
		require.ErrorIs(r, err, counters.ErrConflict)
		for _, word := range append(five, "device") {
			assert.ErrorContains(r, err, word)
		}
		assert.Empty(r, set.Events())
		assert.Zero(r, amdtest.LiveConfigs.Get())

		require.NoError(r, set.Add(five[:4]...))
		require.NoError(r, set.Start(r.ctx))
		r.run(s, 1)
		r.expect(set, 1<<18, 1<<16, 3<<16, 3<<16)
	})
}

func TestDerivedAndPortableEvents(t *testing.T) {
	for _, arch := range []string{"gfx90a", "gfx942"} {
		t.Run(arch, func(t *testing.T) {
			intercepting(t, amdtest.Machine{GPUs: []string{arch}}, func(r rig) {
				s := r.stream(0)
				for name, want := range map[string]struct {
					value float64
					unit  string
					same  bool
				}{
					"gpu:::waves":           {2 * waves, "waves", true},
					"gpu:::instructions":    {2 * 20 * waves, "instructions", true},
					"gpu:::bytes_read":      {2 * 8 * kernels.Items, "bytes", false},
					"gpu:::bytes_written":   {2 * 4 * kernels.Items, "bytes", false},
					"gpu:::busy":            {90, "%", false},
					"rocp_sdk:::FETCH_SIZE": {2 * 8 * kernels.Items / 1024, "KiB", false},
					"GRBM_COUNT":            {2 * 10 * waves, "cycles", false},
					"VALUBusy":              {100 * 26 / 104, "%", false},
					"MeanOccupancyPerCU":    {416.0 / 9 / 104, "", false},
					"CU_NUM":                {104, "", true},
				} {
					set := r.start(name)
					r.run(s, 2)
					values, err := set.Stop(r.ctx)
					require.NoError(r, err, name)
					assert.InEpsilon(r, want.value, values[0].Float64(), 1e-12, name)
					assert.Equal(r, want.unit, set.Events()[0].Unit, name)
					assert.Equal(r, want.same, set.Events()[0].Deterministic, name)
				}
				values, err := r.start("gpu:::busy").Stop(r.ctx)
				require.NoError(r, err)
				assert.True(r, math.IsNaN(values[0].Float64()), "a ratio of nothing")
			})
		})
	}
}

func TestRowsDescribeEachDispatch(t *testing.T) {
	for _, abi := range amdtest.ABIs() {
		t.Run(abi.String(), func(t *testing.T) {
			intercepting(t, amdtest.Machine{ABI: abi}, func(r rig) {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				var rows []counters.Kernel
				set := r.set("SQ_WAVES")
				require.NoError(r, set.RecordKernels(&counters.KernelOptions{Handle: func(k counters.Kernel) { rows = append(rows, k) }}))
				require.NoError(r, set.Start(r.ctx))
				began := time.Now()
				launchByName(r, "_Z5saxpyIfEvPT_i", 6, 128)
				assert.Equal(r, []uint64{12}, r.counts(set.Stop(r.ctx)))

				require.Len(r, rows, 1)
				k := rows[0]
				assert.Equal(r, "void saxpy<float>(float*, int)", k.Name)
				assert.Equal(r, [3]uint64{6 * 128, 1, 1}, k.Grid)
				assert.Equal(r, [3]uint32{128, 1, 1}, k.Workgroup)
				assert.Equal(r, []uint32{512, 16, 8, 4, 24}, []uint32{k.SharedBytes, k.ScratchBytes, k.VGPRs, k.AccumVGPRs, k.SGPRs})
				assert.Equal(r, []uint64{1, 5001}, []uint64{k.Stream, k.Correlation})
				assert.EqualValues(r, thread.ID(), k.Thread)
				assert.True(r, k.End.After(k.Start))
				assert.WithinDuration(r, began, k.Start, time.Minute, "times are on the wall clock")
			})
		})
	}
}

func TestEightLaunchersAReaderAndASecondSet(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		loaded, err := hipkernels.NewRuntime(0)
		require.NoError(r, err)
		set := r.start("SQ_WAVES")
		var launchers sync.WaitGroup
		for range 8 {
			launchers.Go(func() {
				s, err := loaded.NewStream()
				for i := 0; i < 100 && err == nil; i++ {
					err = s.Launch(kernels.VecAdd)
				}
				if assert.NoError(r, err) {
					assert.NoError(r, s.Synchronize())
				}
			})
		}
		for last := uint64(0); last < 800*waves && !r.Failed(); runtime.Gosched() {
			now := r.counts(set.Read(r.ctx))[0]
			require.GreaterOrEqual(r, now, last)
			last = now
		}
		launchers.Wait()
		r.expect(set, 13_107_200)

		s, err := loaded.NewStream()
		require.NoError(r, err)
		second := r.start("SQ_WAVES")
		r.run(s, 1)
		assert.Equal(r, []uint64{waves}, r.counts(second.Stop(r.ctx)))
		r.run(s, 1)
		r.expect(set, 802*waves)
	})
}

func TestStartReadAndStopOnThreeThreads(t *testing.T) {
	inEachMode(t, amdtest.Machine{GPUs: []string{"gfx90a", "gfx90a"}}, func(r rig) {
		s, set := r.stream(0), r.set("SQ_WAVES:device=0")
		for _, step := range []func(){
			func() { assert.NoError(r, set.Start(r.ctx)) },
			func() { r.run(s, 1); r.expect(set, waves) },
			func() { assert.Equal(r, []uint64{waves}, r.counts(set.Stop(r.ctx))) },
		} {
			var done sync.WaitGroup
			done.Go(func() {
				// The thread ends with the goroutine, so each step has a new one.
				runtime.LockOSThread()
				assert.Zero(r, callHIP(r, "hipSetDevice", 1))
				step()
				assert.EqualValues(r, 1, int32(createInHIP(r, "hipGetDevice")))
			})
			done.Wait()
		}
	})
}

func TestStopWithAKernelInFlight(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.set("SQ_WAVES")
		amdtest.KernelMicroseconds.Set(100)
		for range 1000 {
			require.NoError(r, set.Start(r.ctx))
			require.NoError(r, s.Launch(kernels.VecAdd))
			require.Equal(r, []uint64{waves}, r.counts(set.Stop(r.ctx)))
			r.run(s, 1)
		}
		assert.EqualValues(r, 1, amdtest.LiveConfigs.Get())
	})
}

// The stand-in aborts if the dispatch context starts or stops under any kernel. On ROCm 6 it does
// neither, so Start need not wait.
func TestStartStopAndCloseUnderAnUncountedKernel(t *testing.T) {
	intercepting(t, amdtest.Machine{ABI: amdtest.ROCm64, GPUs: fourGPUs[:2]}, func(r rig) {
		other := r.stream(1)
		amdtest.Pause.Set(1)
		require.NoError(r, other.Launch(kernels.VecAdd))
		for range 2 {
			assert.Equal(r, []uint64{0}, r.counts(r.start("SQ_WAVES:device=0").Stop(r.ctx)))
			require.NoError(r, r.lib.Close())
			r = open(r.T, counters.Intercept)
		}
		amdtest.Pause.Set(0)
		require.NoError(r, other.Synchronize())
		countOnce(r)
	})
}

func TestSamplingStartsOnManyDevicesAtOnce(t *testing.T) {
	on(t, amdtest.Machine{GPUs: fourGPUs}, func(t *testing.T) {
		r := open(t, counters.Sampling)
		var starters sync.WaitGroup
		for device := range fourGPUs {
			set := r.set("SQ_WAVES:device=" + strconv.Itoa(device))
			starters.Go(func() {
				for range 50 {
					assert.NoError(t, set.Start(r.ctx))
					_, err := set.Stop(r.ctx)
					assert.NoError(t, err)
				}
			})
		}
		starters.Wait()
	})
}

func TestAStalledKernelEndsAfterClose(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		amdtest.Pause.Set(1)
		require.NoError(r, s.Launch(kernels.VecAdd))
		_, err := set.Stop(r.ctx)
		require.ErrorIs(r, err, counters.ErrStalled)
		assert.ErrorContains(r, err, "vecadd")
		require.NoError(r, r.lib.Close())

		amdtest.Pause.Set(0)
		require.NoError(r, s.Synchronize())
		countOnce(open(r.T, counters.Intercept))
	}, counters.WithWatchdog(20*time.Millisecond), counters.WithErrorHandler(func(error) {}))
}

func TestShuffledDoubledMissingAndLateRecords(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		amdtest.Hold.Set(1)
		amdtest.Double.Set(77)
		r.run(s, 9999)
		amdtest.Held.Await(9999)
		amdtest.Hold.Set(0)
		r.expect(set, 9999*waves)

		// This record is held back until the library has closed.
		amdtest.Held.Await(0)
		amdtest.Late.Set(1)
		r.run(s, 1)
		amdtest.Held.Await(1)
		_, err := set.Read(r.briefly())
		var pending *counters.PendingError
		require.ErrorAs(r, err, &pending)
		assert.Equal(r, 1, pending.Count)
		assert.Error(r, r.lib.Shutdown(r.briefly()))

		// The late record must not be mistaken for that of the next library's first ticket.
		next := open(r.T, counters.Intercept)
		again := next.start("SQ_WAVES")
		amdtest.Late.Set(0)
		amdtest.Held.Await(0)
		next.run(s, 1)
		next.expect(again, waves)
	}, counters.WithLostAfter(time.Hour), counters.WithErrorHandler(func(error) {}))
}

func TestARecordThatIsMissingOrShortIsLost(t *testing.T) {
	for _, fault := range []amdtest.Knob{amdtest.Drop, amdtest.Truncate} {
		t.Run(string(fault), func(t *testing.T) {
			intercepting(t, amdtest.Machine{}, func(r rig) {
				s, set := r.stream(0), r.start("SQ_WAVES")
				fault.Set(1)
				r.run(s, 1)
				// Only the SDK's report that the kernel completed tells this apart from a slow kernel.
				_, err := set.Stop(r.ctx)
				require.ErrorIs(r, err, counters.ErrLost)
				require.NoError(r, set.Start(r.ctx))
				r.expect(set, 0)
			}, counters.WithLostAfter(20*time.Millisecond), counters.WithErrorHandler(func(error) {}))
		})
	}
}

func TestABadSampleIsAnError(t *testing.T) {
	for fault, word := range map[amdtest.Knob]string{
		amdtest.Truncate: "empty sample", amdtest.Reset: "went backwards", amdtest.SampleStatus: "sample_device_counting_service",
	} {
		t.Run(string(fault), func(t *testing.T) {
			on(t, amdtest.Machine{}, func(t *testing.T) {
				r := open(t, counters.Sampling, counters.WithErrorHandler(func(error) {}))
				s, set := r.stream(0), r.start("SQ_WAVES")
				r.run(s, 1)
				r.expect(set, waves)
				fault.Set(1)
				_, err := set.Stop(r.ctx)
				require.ErrorContains(t, err, word)

				fault.Set(0)
				require.NoError(t, set.Start(r.ctx))
				r.run(s, 1)
				r.expect(set, waves)
			})
		})
	}
}

func TestAnotherToolIsCountingDispatches(t *testing.T) {
	intercepting(t, amdtest.Machine{Env: []string{amdtest.StartStatus.Env(12)}}, func(r rig) {
		err := r.set("SQ_WAVES").Start(r.ctx)
		require.ErrorIs(r, err, counters.ErrBusy)
		assert.ErrorContains(r, err, "rocprofiler_start_context returned 12")
	})
}

func TestForbiddenThenTakenThenFree(t *testing.T) {
	on(t, amdtest.Machine{}, func(t *testing.T) {
		r := open(t, counters.Sampling)
		s, set := r.stream(0), r.set("SQ_WAVES")
		for _, refusal := range []struct {
			status       int64
			kind         error
			call, remedy string
		}{
			{40, counters.ErrPermission, "rocprofiler_start_context returned 40 (ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED)", "CAP_PERFMON"},
			{12, counters.ErrBusy, "rocprofiler_start_context returned 12 (ROCPROFILER_STATUS_ERROR_CONTEXT_CONFLICT)", "rocprofv3"},
		} {
			amdtest.StartStatus.Set(refusal.status)
			err := set.Start(r.ctx)
			require.ErrorIs(r, err, refusal.kind)
			assert.ErrorContains(r, err, refusal.call)
			assert.ErrorContains(r, err, refusal.remedy)
			assert.Equal(r, counters.Stopped, set.State())
			assert.Zero(r, amdtest.Counting.Get())
		}
		amdtest.StartStatus.Set(0)
		require.NoError(r, set.Start(r.ctx))
		r.run(s, 1)
		r.expect(set, waves)
	})
}

// Each parameter of this kernel is a pair of the one before, so its name doubles in length with
// each. The symbol has about 200 bytes, and the whole name would have megabytes.
func TestKernelNameThatExplodesIsCutOff(t *testing.T) {
	symbol := "_Z1f1PIiiE"
	for i := range int64(18) {
		previous := "S" + strings.ToUpper(strconv.FormatInt(i, 36)) + "_"
		symbol += "S_I" + previous + previous + "E"
	}
	intercepting(t, amdtest.Machine{}, func(r rig) {
		var name string
		set := r.set("SQ_WAVES")
		require.NoError(r, set.RecordKernels(&counters.KernelOptions{Handle: func(k counters.Kernel) { name = k.Name }}))
		require.NoError(r, set.Start(r.ctx))
		launchByName(r, symbol, 1, 64)
		assert.Equal(r, []uint64{1}, r.counts(set.Stop(r.ctx)))
		require.Equal(r, 16<<10, len(name))
		assert.Regexp(r, `^f\(P<int, int>, P<P<int, int>, P<int, int> >, `, name)
	})
}
