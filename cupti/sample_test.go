//go:build linux && amd64

package cupti_test

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/cupti"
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
