//go:build linux && amd64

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
		for interval, rounds := range map[string]uint64{"100us": 500, "5ms": 20} {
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

// The pause is longer than the usual image of samples lasts, and shorter than
// the hardware's buffer does.
func TestSamplingOutlastsAStoppedProcess(t *testing.T) {
	onBoth(t, func(t *testing.T) {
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

// Clearing the image takes as long as several reads, so it is left to the polls
// that no reader waits for.
func TestBackgroundPollsClearTheImage(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		ctx := t.Context()
		conn, err := cupti.New().Open(ctx, driver.Config{Mode: driver.Sampling})
		require.NoError(t, err)
		devices, err := conn.Devices(ctx)
		require.NoError(t, err)
		stream, err := devices[0].(driver.Sampler).Sample(ctx, []driver.Counter{"sm__warps_launched.sum"})
		require.NoError(t, err)

		// endsWithClear polls until an image is cleared after a decode, or so many
		// samples have come.
		endsWithClear := func(samples int, before func()) bool {
			for samples > 0 {
				before()
				calls := cuptiapi.Observe(func() { _, err = stream.Poll(ctx, make([]uint64, 1)) })
				require.NoError(t, err)
				if calls[len(calls)-1].Name == "cuptiPmSamplingCounterDataImageInitialize" {
					return true
				}
				for _, call := range calls {
					if call.Name == "cuptiPmSamplingCounterDataGetSampleInfo" {
						samples--
					}
				}
			}
			return false
		}
		assert.True(t, endsWithClear(20_000, func() {}), "a background poll makes room for the next")
		assert.False(t, endsWithClear(1500, func() {
			_, err := stream.Now()
			require.NoError(t, err)
		}), "a reader does not wait for room that it has no use for")
		require.NoError(t, stream.Close(ctx))
		require.NoError(t, conn.Close(ctx))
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
