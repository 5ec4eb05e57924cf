//go:build linux && amd64

package hipkernels

import (
	"bytes"
	"debug/elf"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/testenv"
)

// TestMain skips C's exit handlers, as any Go program does that is not built
// with the race detector. A destructor in the real HIP sometimes crashes there.
// A race still fails the test in which it happens.
func TestMain(m *testing.M) { syscall.Exit(m.Run()) }

// This loads AMD's own HIP, which needs no GPU to compile. The other tests run
// in child processes, so it has this one to itself.
func TestRealHIP(t *testing.T) {
	t.Setenv("PAPI_ROCP_SDK_ROOT", testenv.Dir(t, "WAVECOUNT_HIP", "AMD's HIP and hiprtc"))
	h, err := hip.Load("")
	require.NoError(t, err)
	version, err := h.Version()
	if err == nil {
		assert.Regexp(t, `^[67]\.\d+$`, version)
	}

	for target, machine := range map[string]byte{"gfx90a:sramecc+:xnack-": 0x3f, "gfx942": 0x4c} {
		code, err := h.Compile(source, target)
		require.NoError(t, err)
		object, err := elf.NewFile(bytes.NewReader(code))
		require.NoError(t, err)
		assert.Equal(t, elf.EM_AMDGPU, object.Machine)
		assert.Equal(t, machine, code[48], "the low byte of e_flags names the GPU")
		symbols, err := object.DynamicSymbols()
		require.NoError(t, err)
		for kernel := range kernels.Fault + 1 {
			assert.True(t, slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == kernel.String()+".kd" }), kernel)
		}
	}

	if _, err := os.Stat("/dev/kfd"); err != nil {
		_, err = NewRuntime(0)
		assert.ErrorIs(t, err, driver.ErrNoDevice)
		assert.ErrorContains(t, err, "hipError")
	}
}

// The HIP that CI installs cannot load a profiler, but it does run on the model. So this much of the
// model is tested without WAVECOUNT_TEST_ROCM.
func TestKernelsOnTheModel(t *testing.T) {
	m := amdtest.Machine{Installation: testenv.Dir(t, "WAVECOUNT_HIP", "AMD's HIP and hiprtc")}
	if !amdtest.Child(t, m) {
		return
	}
	k, err := NewRuntime(0)
	require.NoError(t, err)
	require.ErrorContains(t, k.Verify(), "wrong sum")
	s, err := k.NewStream()
	require.NoError(t, err)

	before := amdtest.WavesRun.Get()
	require.NoError(t, s.Launch(kernels.VecAdd))
	require.NoError(t, s.Launch(kernels.Scale))
	require.NoError(t, s.Synchronize())
	assert.EqualValues(t, 2*k.WavesPerLaunch(), amdtest.WavesRun.Get()-before)
	tally, err := k.Tally()
	require.NoError(t, err)
	assert.EqualValues(t, 2, tally)
	assert.NoError(t, k.Verify())
}

func TestKernelsOnTheStandIn(t *testing.T) {
	if !amdtest.Child(t, amdtest.Machine{GPUs: []string{"gfx90a", "gfx1100"}}) {
		return
	}
	_, err := NewRuntime(2)
	require.ErrorIs(t, err, driver.ErrNoDevice)
	k, err := NewRuntime(1)
	require.NoError(t, err)
	assert.EqualValues(t, 32768, k.WavesPerLaunch())
	require.ErrorContains(t, k.Verify(), "wrong sum")

	s, err := k.NewStream()
	require.NoError(t, err)
	other, err := k.NewStream()
	require.NoError(t, err)
	graph, err := s.Capture(func() error {
		require.NoError(t, other.Synchronize())
		return s.Launch(kernels.VecAdd)
	})
	require.NoError(t, err)
	require.NoError(t, graph.Launch())
	require.NoError(t, s.Launch(kernels.Scale))
	require.NoError(t, s.Synchronize())
	require.NoError(t, k.Verify())
	tally, err := k.Tally()
	require.NoError(t, err)
	assert.EqualValues(t, 2, tally)

	_, err = s.Capture(s.Synchronize)
	assert.ErrorContains(t, err, "hipErrorStreamCaptureInvalidated")
	h, err := hip.Load("")
	require.NoError(t, err)
	_, err = h.Compile(source, "sm_90")
	assert.ErrorContains(t, err, "invalid target ID")

	for range 2 {
		require.NoError(t, graph.Close())
		require.NoError(t, s.Close())
		require.NoError(t, k.Close())
	}
	assert.ErrorIs(t, other.Launch(kernels.VecAdd), driver.ErrClosed)
	assert.NoError(t, other.Close())
}
