//go:build linux && (amd64 || arm64)

package cupti_test

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/cupti"
	"github.com/wavecount/wavecount/internal/kernels/cudakernels"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

const intervalVariable = "WAVECOUNT_CUDA_SAMPLE_INTERVAL"

func TestSampleInterval(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		for _, bad := range []string{"fast", "5", "-1ms", "99us", "1s"} {
			t.Setenv(intervalVariable, bad)
			_, err := counters.Open(t.Context(), counters.WithDriver(cupti.New()), counters.WithMode(counters.Sampling))
			assert.ErrorContains(t, err, intervalVariable+" is "+strconv.Quote(bad))
		}
		_, stream := (&rig{t: t}).load(0)
		for interval, rounds := range map[string]uint64{"100us": 500, "5ms": 20, "125ms": 3} {
			t.Setenv(intervalVariable, interval)
			r := open(t, counters.Sampling)
			set := r.start()
			for round := range rounds {
				r.run(stream, 1)
				r.expect(set.Read, round+1)
			}
			require.NoError(t, r.lib.Close())
		}
	})
}

// The pause is longer than the image of samples lasts, and shorter than the hardware's buffer does.
func TestSamplingOutlastsAStoppedProcess(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		t.Setenv(intervalVariable, "250us")
		r := open(t, counters.Sampling)
		_, stream := r.load(0)
		set := r.start()
		r.run(stream, 1)
		pause := exec.CommandContext(t.Context(), "sh", "-c", `kill -STOP $0; sleep 0.6; kill -CONT $0`, strconv.Itoa(os.Getpid()))
		require.NoError(t, pause.Run())
		r.run(stream, 1)
		r.expect(set.Stop, 2)
	})
}

// countCalls runs f, and returns how often the process called each of CUPTI's functions meanwhile.
func countCalls(f func()) map[string]int {
	counts := map[string]int{}
	for _, call := range cuptiapi.Observe(f) {
		counts[call.Name]++
	}
	return counts
}

const (
	clearCall   = "cuptiPmSamplingCounterDataImageInitialize"
	decodeCall  = "cuptiPmSamplingDecodeData"
	sampleCall  = "cuptiPmSamplingCounterDataGetSampleInfo"
	requestCall = "NVPW_GPU_PeriodicSampler_CpuTrigger"
)

// Clearing the image takes as long as a read or two, so it is left to the polls that no reader
// waits for.
func TestBackgroundPollsClearTheImage(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		const capacity = 512
		t.Setenv(intervalVariable, "1ms")
		ctx := t.Context()
		conn, err := cupti.NewWithPace(cupti.Pace{ImageSamples: capacity}).Open(ctx, driver.Config{Mode: driver.Sampling})
		require.NoError(t, err)
		devices, err := conn.Devices(ctx)
		require.NoError(t, err)
		stream, err := devices[0].(driver.Sampler).Sample(ctx, []driver.Counter{"sm__warps_launched.sum"})
		require.NoError(t, err)
		poll := func() {
			_, err := stream.Poll(ctx, make([]uint64, 1))
			require.NoError(t, err)
		}
		reads := countCalls(func() {
			for samples := 0; samples < capacity/2; {
				_, err := stream.Now()
				require.NoError(t, err)
				samples += countCalls(poll)[sampleCall]
			}
		})
		assert.Zero(t, reads[clearCall], "a reader does not wait for room that it has no use for")
		assert.Equal(t, 1, countCalls(poll)[clearCall], "a background poll makes room for the next")
		require.NoError(t, stream.Close(ctx))
		require.NoError(t, conn.Close(ctx))
	})
}

// A busy GPU always has a part of the running sample in the image, which clearing would lose. The
// small image is used up many times, both with a reader and without.
func TestABusyGPULosesNothingWhenTheImageIsReused(t *testing.T) {
	for name, interval := range map[string]string{"on request": "", "by the timer": "250us"} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T) {
				t.Setenv(intervalVariable, interval)
				const capacity = 8
				r := openDriver(t, cupti.NewWithPace(cupti.Pace{ImageSamples: capacity}), counters.Sampling)
				events, work := busyWork(t)
				set := r.start(events...)
				for _, reading := range []bool{true, false} {
					calls := countCalls(func() {
						done := make(chan uint64, 1)
						go func() { done <- work() }()
						var err error
						for reading && len(done) == 0 && err == nil {
							_, err = set.Read(r.ctx) // A failure shows again below, when the work has ended.
						}
						assert.Equal(t, <-done, r.first(set.Accum))
					})
					if reading {
						assert.Greater(t, calls[sampleCall], capacity)
					}
				}
			})
		})
	}
}

// busyWork returns events that begin with the waves, and work that keeps the GPU busy for about 0.3
// s and returns its waves.
func busyWork(t *testing.T) (events []string, work func() uint64) {
	t.Helper()
	if isStandIn() {
		return []string{"gpu:::waves"}, func() uint64 {
			const waves, duration = 1_327_616_000, 300 * time.Millisecond
			keepBusy(t, waves, duration)
			<-time.After(duration)
			return waves
		}
	}
	mix, err := cudakernels.NewMix(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, mix.Close()) })
	// So many signals of one unit make its counters narrow on Hopper, and they then overflow often.
	events = []string{
		"gpu:::waves", "lts__t_bytes.sum", "sm__pipe_tensor_cycles_active_realtime.sum", "sm__warps_active_realtime.sum",
		"TPC.TriageCompute.sm__inst_executed_pipe_fma_realtime.sum", "TPC.TriageCompute.sm__pipe_fp64_cycles_active_realtime.sum",
	}
	return events, func() uint64 {
		const launches = 1500
		assert.NoError(t, mix.Run(launches))
		return launches * mix.WavesPerLaunch()
	}
}

func TestSamplingDoesLittleWhileNobodyReads(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		r := open(t, counters.Sampling)
		_, stream := r.load(0)
		set := r.start()
		began := time.Now()
		idle := countCalls(func() { <-time.After(300 * time.Millisecond) })
		periods := int(time.Since(began)/(80*time.Millisecond)) + 1
		assert.LessOrEqual(t, idle[decodeCall], periods)
		assert.LessOrEqual(t, idle[sampleCall], periods+1, "one for each request, and rarely one from the timer")

		r.run(stream, 1)
		assert.NotZero(t, countCalls(func() { r.expect(set.Read, 1) })[requestCall])
	})
}

func TestSamplingFallsBackToTheTimerIfRequestsDoNotWork(t *testing.T) {
	for name, setting := range map[string]string{
		"refused": "STANDIN_REQUESTS=1", "ignored": "STANDIN_REQUESTS=2", "interval too long": "STANDIN_REQUESTS=3",
		"no ring": "STANDIN_REQUESTS=4", "no Perfworks": "STANDIN_NO_PERFWORKS=1",
	} {
		t.Run(name, func(t *testing.T) {
			onStandIn(t, func(t *testing.T) {
				r := open(t, counters.Sampling, counters.WithKeepWarm(0))
				_, stream := r.load(0)
				for _, enables := range []int{2, 1} { // The second Start remembers.
					var set *counters.EventSet
					assert.Equal(t, enables, countCalls(func() { set = r.start() })["cuptiPmSamplingEnable"])
					for round := range uint64(50) {
						r.run(stream, 1)
						assert.Zero(t, countCalls(func() { r.expect(set.Read, round+1) })[requestCall])
					}
					r.expect(set.Stop, 50)
				}
			}, setting)
		})
	}
}

func TestWithoutPerfworksAFullImageLosesTheCounts(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		t.Setenv(intervalVariable, "1ms")
		r := openDriver(t, cupti.NewWithPace(cupti.Pace{ImageSamples: 8}), counters.Sampling)
		set := r.newSet()
		err := set.Start(r.ctx)
		if err == nil {
			<-time.After(20 * time.Millisecond) // More samples come than the image holds.
			_, err = set.Stop(r.ctx)
		}
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "gap")
	}, "STANDIN_NO_PERFWORKS=1")
}

func TestARequestThatGivesNoSampleIsRepeated(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		r := open(t, counters.Sampling)
		_, stream := r.load(0)
		set := r.start()
		r.run(stream, 1)
		failNext(t, requestCall, silently)
		r.expect(set.Stop, 1)
	})
}

func TestADecodeThatFailsLosesTheCounts(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		const invalidParameter = 1
		r := open(t, counters.Sampling)
		set := r.start()
		failNext(t, decodeCall, invalidParameter)
		_, err := set.Stop(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "could not decode the samples")
	})
}

func TestACounterThatNeverReportsIsNamed(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		for _, interval := range []string{"", "250us", "100ms"} {
			t.Setenv(intervalVariable, interval)
			r := open(t, counters.Sampling, counters.WithKeepWarm(0))
			set := r.newSet("dram__bytes_read.sum", "nvlrx__bytes.sum")
			var err error
			calls := cuptiapi.Observe(func() { err = set.Start(r.ctx) })
			if err == nil && !isStandIn() {
				t.Skip("this GPU reports NVLink")
			}
			require.ErrorIs(t, err, counters.ErrUnsupported)
			assert.ErrorContains(t, err, "no sample ever completes, because this GPU does not report nvlrx__bytes.sum;")
			t.Logf("at the interval %q, Start said so after %v", interval, calls[len(calls)-1].Ended.Sub(calls[0].Began))
			r.first(r.start("dram__bytes_read.sum").Stop)
		}
	})
}

func TestAUnitThatStopsReportingLosesTheCounts(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		r := open(t, counters.Sampling)
		_, stream := r.load(0)
		set := r.start()
		silenceUnit(t)
		r.run(stream, 1)
		_, err := set.Stop(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "out of a sample")
	})
}

// Clearing the image would lose the part of the last sample that it holds.
func TestAnImageThatFillsWithAnUnfinishedSampleLosesTheCounts(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		t.Setenv(intervalVariable, "1ms")
		r := openDriver(t, cupti.NewWithPace(cupti.Pace{ImageSamples: 2}), counters.Sampling)
		set := r.start()
		silenceUnit(t)
		_, err := set.Stop(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "out of a sample")
	})
}

// Samples that nobody asked for can overrun the ring if the process is stopped for many minutes.
func TestAnOverrunRingLosesTheCounts(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		r := openDriver(t, cupti.NewWithPace(cupti.Pace{Timer: 10 * time.Millisecond, ImageSamples: 16}), counters.Sampling)
		set := r.newSet()
		err := set.Start(r.ctx)
		if err == nil {
			pause := exec.CommandContext(t.Context(), "sh", "-c", `kill -STOP $0; sleep 0.3; kill -CONT $0`, strconv.Itoa(os.Getpid()))
			require.NoError(t, pause.Run())
			_, err = set.Stop(r.ctx)
		}
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "gap")
	})
}

func TestCountersThatClashAreSplit(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const culprit = "cuda:::tpc__warps_active_shader_cs_realtime.sum:device=0"
		r := open(t, counters.Sampling)
		_, err := r.lib.NewEventSet("gpu:::waves", culprit)
		require.ErrorIs(t, err, counters.ErrConflict)
		assert.ErrorContains(t, err, "the GPU miscounts when it samples")
		assert.ErrorContains(t, err, "separate passes: [gpu:::waves:device=0] and ["+culprit+"]")
	})
}

func TestASamplerThatGivesNothingStallsAtTheWatchdogsTimeout(t *testing.T) {
	onStandIn(t, func(t *testing.T) {
		reports := make(chan error, 1)
		r := open(t, counters.Sampling, counters.WithWatchdog(time.Second), counters.WithErrorHandler(func(err error) { reports <- err }))
		_, stream := r.load(0)
		set := r.start()
		withholdSamples(t, true)
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, counters.ErrStalled)
		assert.ErrorContains(t, err, "no new sample for 1s")
		assert.ErrorIs(t, <-reports, counters.ErrStalled)
		_, err = set.Stop(r.ctx)
		require.ErrorIs(t, err, counters.ErrStalled)

		withholdSamples(t, false)
		require.NoError(t, set.Start(r.ctx))
		r.run(stream, 1)
		r.expect(set.Stop, 1)
	})
}

// The driver has no time limit of its own, so a silence of any length only delays a read.
func TestASilenceWithinTheWatchdogsTimeoutLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("takes six seconds")
	}
	onStandIn(t, func(t *testing.T) {
		t.Setenv(intervalVariable, "10ms")
		r := open(t, counters.Sampling, counters.WithWatchdog(time.Hour))
		_, stream := r.load(0)
		set := r.start()
		withholdSamples(t, true)
		r.run(stream, 1)
		ctx, cancel := context.WithTimeout(r.ctx, 6*time.Second)
		defer cancel()
		var err error
		calls := cuptiapi.Observe(func() { _, err = set.Read(ctx) })
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Less(t, len(calls), 1000, "the driver backs off, and does not decode without pause")

		withholdSamples(t, false)
		r.expect(set.Stop, 1)
	})
}
