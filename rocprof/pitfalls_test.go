//go:build linux && amd64

package rocprof_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

// These are tests of faults in AMD's libraries, which the driver works around or refuses.

// ROCm 6 frees the packet that stops the counters before the GPU has read it.
func TestSamplingOtherEventsStraightAfterAStop(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{Env: []string{amdtest.CommandMicroseconds.Env(500)}}, func(t *testing.T, m amdtest.Machine) {
		on(t, m, func(t *testing.T) {
			r := open(t, counters.Sampling)
			s := r.stream(0)
			sets := []*counters.EventSet{r.set("SQ_WAVES"), r.set("SQ_WAVES", "SQ_INSTS_VALU"), r.set("SQ_WAVES", "TCC_HIT")}
			for round := range amdtest.Size(60, 600) {
				set := sets[round%len(sets)]
				require.NoError(t, set.Start(r.ctx))
				r.run(s, 1)
				require.EqualValues(t, waves, r.counts(set.Stop(r.ctx))[0])
			}
		})
	}, amdtest.ROCm63, amdtest.ROCm64, amdtest.ROCm70)
}

func TestAFailedStartOfSamplingDoesNotCountAsAStop(t *testing.T) {
	on(t, amdtest.Machine{ABI: amdtest.ROCm64}, func(t *testing.T) {
		r := open(t, counters.Sampling)
		countOnce(r)
		other := r.set("SQ_INSTS")
		amdtest.StartStatus.Set(12)
		require.ErrorIs(t, other.Start(r.ctx), counters.ErrBusy)
		amdtest.StartStatus.Set(0)
		require.NoError(t, other.Start(r.ctx))
	})
}

// Each dispatch that another tool counts resets the registers that sampling reads.
func TestSamplingBesideAnotherTool(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{}, func(t *testing.T, m amdtest.Machine) {
		t.Run("that counts dispatches", func(t *testing.T) {
			on(t, withBareTool(t, m), func(t *testing.T) {
				_, err := tryOpen(t, counters.Sampling)
				require.ErrorIs(t, err, counters.ErrBusy)
				assert.ErrorContains(t, err, "counts each dispatch")
			})
		})
		t.Run("that does not", func(t *testing.T) {
			on(t, withBareTool(t, m, "BARE_IDLE=1"), func(t *testing.T) { countOnce(open(t, counters.Sampling)) })
		})
	})
}

// The aqlprofile library may program every GPU as if it were one of them. Whether it does depends
// on the release, so each GPU must either count rightly or be refused.
func TestUnlikeGPUsCountRightlyOrAreRefused(t *testing.T) {
	for _, gpus := range [][]string{{"gfx90a", "gfx942"}, {"gfx942", "gfx90a"}} {
		t.Run(gpus[0]+" first", func(t *testing.T) {
			m := amdtest.Machine{GPUs: gpus, Env: []string{amdtest.OneGeometry.Env(1)}}
			amdtest.OnEach(t, m, func(t *testing.T, m amdtest.Machine) {
				inEachMode(t, m, func(r rig) {
					counting := 0
					for i, gpu := range r.gpus() {
						if gpu.Err != nil {
							r.Log(gpu.Err)
							require.ErrorIs(r, gpu.Err, counters.ErrUnsupported)
							assert.ErrorContains(r, gpu.Err, "as if it were the "+gpus[1-i])
							continue
						}
						s, set := r.stream(i), r.start(fmt.Sprint("SQ_WAVES:device=", i))
						r.run(s, 1)
						assert.Equal(r, []uint64{waves}, r.counts(set.Stop(r.ctx)))
						counting++
					}
					assert.Positive(r, counting)
				})
			})
		})
	}
}

// ROCm 6.3 reduces a counter's records in place when it evaluates a formula. Both the SDK and
// wavecount need SQ_INSTS_VMEM_RD, or the like, to compute VmemLatency.
func TestAnAccumulatedMetricSharesItsDivisor(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{}, func(t *testing.T, m amdtest.Machine) {
		inEachMode(t, m, func(r rig) {
			s := r.stream(0)
			var latencies []float64
			for _, names := range [][]string{{"VmemLatency"}, {"VmemLatency", "SQ_INSTS_VMEM_RD"}, {"SQ_INSTS_VMEM_RD", "VmemLatency"}} {
				set := r.start(names...)
				r.run(s, 2)
				values, err := set.Stop(r.ctx)
				require.NoError(r, err, names)
				for i, name := range names {
					if name == "VmemLatency" {
						latencies = append(latencies, values[i].Float64())
					}
				}
			}
			require.False(r, math.IsNaN(latencies[0]) || latencies[0] == 0, latencies)
			assert.Equal(r, []float64{latencies[0], latencies[0], latencies[0]}, latencies)
		})
	}, amdtest.ROCm63, amdtest.ROCm70)
}
