package profile

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/core/tracing"
)

// plannedKernel is a kernel that launches its waves at an even rate.
type plannedKernel struct {
	name   string
	length time.Duration
	waves  uint64
}

// waveErrorOf runs some kernels in turn for 30 ms, samples them every 10 us, and returns the check
// of the fit. The trace's times are up to 400 ns wrong.
func waveErrorOf(t *testing.T, kernels ...plannedKernel) float64 {
	t.Helper()
	const length, interval, jitter = 30 * time.Millisecond, 10 * time.Microsecond, 400 * time.Nanosecond
	s, g, p := startUnsampled(t)

	random, began := rand.New(rand.NewPCG(1, 2)), tracing.Now()
	sampledWaves := make([]uint64, 2*length/interval)
	for now := time.Duration(0); now < length; {
		for _, k := range kernels {
			for wave := range k.waves {
				sampledWaves[(now+k.length*time.Duration(wave)/time.Duration(k.waves))/interval]++
			}
			start := began.Add(now + time.Duration(random.Int64N(int64(2*jitter))) - jitter)
			p.Work(g.info.UUID, tracing.Work{Symbol: k.name, Waves: k.waves, Start: start, End: start.Add(k.length)})
			now += k.length
		}
	}
	for i, waves := range sampledWaves {
		start, counts := began.Add(time.Duration(i)*interval), make([]uint64, len(g.counters))
		counts[g.checks.Waves] = waves
		g.join.AddSample(tracing.Sample{Start: start, End: start.Add(interval), Counts: counts})
	}
	require.NoError(t, s.Finish(func(float64) {}))
	require.Greater(t, g.found.Used, length)
	found := s.waveError(g)
	require.NotNil(t, found)
	return *found
}

// NCCL's kernels are like the first of these. A few waves that belong to the neighbour are a large
// share of its own, although the two are told apart well.
func TestALongKernelOfFewWavesDoesNotFailTheCheck(t *testing.T) {
	assert.Less(t, waveErrorOf(t,
		plannedKernel{"few", 49300 * time.Nanosecond, 128},
		plannedKernel{"many", 30400 * time.Nanosecond, 65536},
	), 0.02)
}

// Every sample holds as much of one of these as of the other, so no fit can tell them apart.
func TestKernelsThatShareEverySampleFailTheCheck(t *testing.T) {
	assert.Greater(t, waveErrorOf(t,
		plannedKernel{"few", 2500 * time.Nanosecond, 100},
		plannedKernel{"many", 2500 * time.Nanosecond, 1000},
	), 0.5)
}
