//go:build linux && amd64

package rocprof_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

var fourGPUs = []string{"gfx90a", "gfx90a", "gfx90a", "gfx90a"}

func TestDeviceIsHIPsOrdinal(t *testing.T) {
	for name, m := range map[string]amdtest.Machine{
		"indices":                   {Env: []string{"ROCR_VISIBLE_DEVICES=2,3", "HIP_VISIBLE_DEVICES=1"}},
		"6.3":                       {Env: []string{"ROCR_VISIBLE_DEVICES=2,3", "HIP_VISIBLE_DEVICES=1"}, ABI: amdtest.ROCm63},
		"UUIDs":                     {Env: []string{"ROCR_VISIBLE_DEVICES=" + amdtest.UUID(3) + ",0", "CUDA_VISIBLE_DEVICES=0"}},
		"partitions":                {Env: []string{"HIP_VISIBLE_DEVICES=3", amdtest.Partitioned.Env(1)}},
		"partitions at one address": {Env: []string{"HIP_VISIBLE_DEVICES=3", amdtest.Partitioned.Env(2)}},
		// No mask shows these, so only HIP's answer helps.
		"skipped GPUs":       {Env: []string{amdtest.Skipped.Env(3)}},
		"skipped partitions": {Env: []string{amdtest.Skipped.Env(3), amdtest.Partitioned.Env(1)}},
	} {
		m.GPUs = fourGPUs
		t.Run(name, func(t *testing.T) {
			inEachMode(t, m, func(r rig) {
				gpus := r.gpus()
				require.Len(r, gpus, 1)
				address := cmp.Or(map[string]string{
					"partitions": "0000:10:00.3", "skipped partitions": "0000:10:00.3", "partitions at one address": "0000:10:00.0",
				}[name], "0000:40:00.0")
				assert.Equal(r, []string{amdtest.UUID(3), address}, []string{gpus[0].UUID, gpus[0].PCIAddress})
				countOnce(r)
				_, err := r.lib.NewEventSet("SQ_WAVES:device=1")
				assert.ErrorIs(r, err, counters.ErrNoDevice)
				assert.LessOrEqual(r, amdtest.LockedGPUs.Get(), int64(1), "hidden GPUs are left to other profilers")
			})
		})
	}
}

func TestAnAmbiguousPartitionIsNotGuessed(t *testing.T) {
	m := amdtest.Machine{GPUs: fourGPUs, Env: []string{amdtest.Skipped.Env(3), amdtest.Partitioned.Env(2)}}
	intercepting(t, m, func(r rig) {
		assert.ErrorContains(r, r.gpus()[0].Err, "4 GPUs at 0000:10:00.0")
		_, err := r.lib.NewEventSet("rocm:::SQ_WAVES:device=0")
		assert.Error(r, err)
	})
}

func TestOneSetOnTwoDevices(t *testing.T) {
	for _, abi := range []amdtest.ABI{amdtest.ROCm70, amdtest.ROCm72} {
		t.Run(abi.String(), func(t *testing.T) {
			inEachMode(t, amdtest.Machine{ABI: abi, GPUs: fourGPUs[:2]}, func(r rig) {
				first, second := r.stream(0), r.stream(1)
				set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1")
				r.run(second, 2)
				r.run(first, 1)
				assert.Equal(r, []uint64{waves, 2 * waves}, r.counts(set.Stop(r.ctx)))

				// Releasing one device leaves the other counting.
				brief, lasting := r.start("SQ_WAVES:device=0"), r.start("SQ_WAVES:device=1")
				require.NoError(r, brief.Close())
				r.run(first, 1)
				r.run(second, 1)
				r.expect(lasting, waves)
			})
		})
	}
}

func TestMixedArchitectures(t *testing.T) {
	inEachMode(t, amdtest.Machine{GPUs: []string{"gfx942", "gfx1100", "gfx900"}}, func(r rig) {
		gpus := r.gpus()
		require.Len(r, gpus, 3)
		var catalogues [2][]string
		for i := range catalogues {
			require.NoError(r, gpus[i].Err)
			for info, err := range gpus[i].Events() {
				require.NoError(r, err)
				catalogues[i] = append(catalogues[i], info.Name)
				if info.Name == "rocm:::TCC_HIT:device=0" {
					assert.ElementsMatch(r, []string{"DIMENSION_XCC=0..7", "DIMENSION_INSTANCE=0..15"}, info.Qualifiers)
				}
			}
		}
		assert.True(r, slices.Contains(catalogues[0], "rocm:::TCC_HIT:device=0"))
		assert.False(r, slices.Contains(catalogues[1], "rocm:::TCC_HIT:device=1"))
		assert.Equal(r, "gfx900", gpus[2].Arch)
		assert.ErrorContains(r, gpus[2].Err, "AGENT_ARCH_NOT_SUPPORTED")

		_, err := r.lib.NewEventSet("gpu:::bytes_read:device=1")
		assert.ErrorIs(r, err, counters.ErrUnknownEvent)
		wide, narrow, bare := r.stream(0), r.stream(1), r.stream(2)
		set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1", "gpu:::instructions:device=1")
		r.run(wide, 1)
		r.run(narrow, 1)
		r.run(bare, 1)
		r.expect(set, waves, 2*waves, 20*2*waves)
	})
}
