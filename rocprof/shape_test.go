//go:build linux && amd64

package rocprof_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

// The stand-in for ROCm 6 mislabels instances and overstates an MI300's engines.
func TestDimensions(t *testing.T) {
	for _, abi := range amdtest.ABIs() {
		t.Run(abi.String(), func(t *testing.T) {
			inEachMode(t, amdtest.Machine{ABI: abi, GPUs: []string{"gfx942"}}, func(r rig) {
				s := r.stream(0)
				set := r.start("SQ_WAVES", "SQ_WAVES:DIMENSION_XCC=0", "SQ_WAVES:DIMENSION_XCC=1",
					"SQ_WAVES:DIMENSION_XCC=1:DIMENSION_SHADER_ENGINE=1", "SQ_WAVES:DIMENSION_SHADER_ENGINE=2",
					"TCC_HIT:instance=15", "GRBM_GUI_ACTIVE", "GRBM_GUI_ACTIVE:DIMENSION_XCC=0")
				// The stand-in deals waves out in turn to the 4 engines of 8 XCCs, so 6
				// of the 32 get one more. Its last GRBM counts twice what the others do.
				amdtest.Waves.Set(326)
				r.run(s, 1)
				r.expect(set, 326, 44, 42, 11, 81, 1<<16/16, 9*326, 9*326/2)

				for _, name := range []string{"TCC_HIT:instance=16", "SQ_WAVES:DIMENSION_SHADER_ENGINE=4"} {
					_, err := r.lib.NewEventSet(name)
					assert.ErrorIs(r, err, counters.ErrInvalidName)
				}
			})
		})
	}
}

func TestGPUsOfOneArchitectureAndTwoSizes(t *testing.T) {
	for name, c := range map[string]struct {
		gpus  []string
		units [2]float64 // of TA, in each GPU
	}{
		"a partition last":  {[]string{"gfx942", "gfx942/small"}, [2]float64{32 * 5, 4 * 5}},
		"a partition first": {[]string{"gfx942/small", "gfx942"}, [2]float64{4 * 5, 32 * 5}},
		"fewer CUs":         {[]string{"gfx90a/small", "gfx90a"}, [2]float64{8 * 3, 8 * 14}},
	} {
		t.Run(name, func(t *testing.T) {
			intercepting(t, amdtest.Machine{GPUs: c.gpus}, func(r rig) {
				first, second := r.stream(0), r.stream(1)
				set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1", "TA_BUSY_avr:device=0", "TA_BUSY_avr:device=1")
				r.run(first, 1)
				r.run(second, 1)
				values, err := set.Stop(r.ctx)
				assert.Equal(r, []uint64{waves, waves}, r.counts(values, err)[:2])
				for i, units := range c.units {
					assert.InEpsilon(r, 9*waves/units, values[2+i].Float64(), 1e-12)
				}
			})
		})
	}
}

func TestABlockThatIsReadInMoreWGPsThanItSays(t *testing.T) {
	inEachMode(t, amdtest.Machine{GPUs: []string{"gfx1201"}}, func(r rig) {
		s, set := r.stream(0), r.start("TA_TA_BUSY", "TA_BUSY_avr", "TA_TA_BUSY:DIMENSION_WGP=6")
		// 2 instances in each of 7 WGPs of 8 arrays count 9 each.
		amdtest.Waves.Set(112)
		r.run(s, 1)
		r.expect(set, 9*112, 9, 9*16)
	})
}

func TestAFullRegisterIsNoCount(t *testing.T) {
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			on(t, amdtest.Machine{GPUs: []string{"gfx1100"}}, func(t *testing.T) {
				r := open(t, mode, counters.WithErrorHandler(func(error) {}))
				s, set := r.stream(0), r.start("SQ_WAVES")
				const registers = 4 * 2 * 7
				amdtest.Waves.Set(registers * (math.MaxUint32 - 1))
				r.run(s, 1)
				r.expect(set, registers*(math.MaxUint32-1))

				amdtest.Waves.Set(registers << 33)
				r.run(s, 1)
				_, err := set.Read(r.ctx)
				require.ErrorIs(t, err, counters.ErrLost)
				assert.ErrorContains(t, err, "32-bit register of SQ_WAVES")
			})
		})
	}
}

func TestOneRegisterThatWrapsIsNotHiddenByTheRest(t *testing.T) {
	on(t, amdtest.Machine{}, func(t *testing.T) {
		r := open(t, counters.Sampling, counters.WithErrorHandler(func(error) {}))
		s, set := r.stream(0), r.start("SQ_WAVES")
		r.run(s, 1)
		r.expect(set, waves)
		amdtest.Wrap.Set(1)
		r.run(s, 1)
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, counters.ErrLost)
		assert.ErrorContains(t, err, "SQ_WAVES went backwards")
	})
}

// The SDK accepts both of these sets, and aborts when it first counts them.
func TestTheSQBlockHasEightRegisters(t *testing.T) {
	six := []string{"SQ_WAVES", "SQ_INSTS_VALU", "SQ_INSTS_SALU", "SQ_INSTS_SMEM", "SQ_INSTS_LDS", "SQ_BUSY_CYCLES"}
	for arch, c := range map[string]struct {
		fits    []string
		oneMore string
	}{
		"gfx90a":  {[]string{"MeanOccupancyPerCU"}, "SQ_INSTS"},
		"gfx1201": {[]string{"SQ_INSTS_WAVE32", "SQC_ICACHE_REQ"}, "SQC_ICACHE_HITS"},
	} {
		t.Run(arch, func(t *testing.T) {
			intercepting(t, amdtest.Machine{GPUs: []string{arch}}, func(r rig) {
				s, set := r.stream(0), r.set(six...)
				require.NoError(r, set.Add(c.fits...))
				err := set.Add(c.oneMore)
				require.ErrorIs(r, err, counters.ErrConflict)
				assert.ErrorContains(r, err, "need 9")

				require.NoError(r, set.Start(r.ctx))
				amdtest.Waves.Set(100)
				r.run(s, 1)
				assert.EqualValues(r, 100, r.counts(set.Stop(r.ctx))[0])
			})
		})
	}
}

func TestOneEventUnderTwoNames(t *testing.T) {
	intercepting(t, amdtest.Machine{GPUs: []string{"gfx942"}}, func(r rig) {
		set := r.set("TCC_EA_WRREQ_STALL")
		assert.ErrorIs(r, set.Add("TCC_EA0_WRREQ_STALL"), counters.ErrConflict)
	})
}

func TestOtherSpellingsOfAnEvent(t *testing.T) {
	intercepting(t, amdtest.Machine{GPUs: []string{"gfx942"}}, func(r rig) {
		for name, want := range map[string]string{
			"tcc_hit[3]":               "rocm:::TCC_HIT:DIMENSION_INSTANCE=3:device=0",
			"Tcc_Hit:Instance=3":       "rocm:::TCC_HIT:DIMENSION_INSTANCE=3:device=0",
			"sq_waves:dimension_xcc=1": "rocm:::SQ_WAVES:DIMENSION_XCC=1:device=0",
		} {
			event, err := r.lib.Lookup(name)
			require.NoError(r, err)
			assert.Equal(r, want, event.Name)
		}
	})
}
