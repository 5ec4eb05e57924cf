//go:build linux && amd64

package rocprof_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/kernels/hipkernels"
	"github.com/wavecount/wavecount/internal/kernels/kernelstest"
	"github.com/wavecount/wavecount/internal/testenv"
	"github.com/wavecount/wavecount/rocprof"
)

func TestConformance(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{}, func(t *testing.T, m amdtest.Machine) {
		for _, mode := range modes {
			t.Run(mode.String(), func(t *testing.T) {
				on(t, m, func(t *testing.T) {
					kernelstest.Conform(t, rocprof.New(), mode, hipkernels.NewRuntime)
					if m.Installation != "" {
						return
					}
					if mode == counters.Sampling {
						assert.Zero(t, amdtest.Counting.Get(), "a context was left running")
					}
					assert.Zero(t, amdtest.BrokenCaptures.Get())
				})
			})
		}
	}, amdtest.ABIs()...)
}

func TestFaultingKernel(t *testing.T) {
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			on(t, amdtest.Machine{}, func(t *testing.T) { kernelstest.Fault(t, rocprof.New(), mode, hipkernels.NewRuntime) })
		})
	}
}

// This is the only test that opens ROCm in the test's own process. It takes its
// mode from ROCP_HSA_INTERCEPT, as the library does.
func TestConformanceOnHardware(t *testing.T) {
	lib, err := counters.Open(t.Context(), counters.WithBackend("rocm"))
	if errors.Is(err, counters.ErrNoDevice) || errors.Is(err, counters.ErrUnsupported) {
		testenv.NoHardware(t, "rocm", err)
	}
	require.NoError(t, err)
	require.NoError(t, lib.Close())
	kernelstest.Conform(t, rocprof.New(), lib.Mode(), hipkernels.NewRuntime)
}

func TestTheReproducer(t *testing.T) {
	testenv.Tool(t, "cc")
	program := filepath.Join(t.TempDir(), "vecadd-repro")
	build := exec.CommandContext(t.Context(), testenv.Tool(t, "go"), "build", "-o", program, "../cmd/vecadd-repro")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)

	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			var log strings.Builder
			cmd := exec.CommandContext(t.Context(), program, "--backend", "rocm", "--mode", mode.String(), "--rounds", "2000", "--threads", "4", "--json")
			cmd.Env, cmd.Stderr = amdtest.Machine{}.Environ(t), &log
			out, err := cmd.Output()
			require.NoError(t, err, "%s%s", out, &log)

			var result struct {
				Backend, Mode string
				Waves         int `json:"waves_per_launch"`
				Reads         int
				Stale         *int `json:"stale_reads"`
				Unguarded     int  `json:"stale_reads_without_barrier"`
				Passed        bool
			}
			require.NoError(t, json.Unmarshal(out, &result))
			assert.Equal(t, []string{"rocm", mode.String()}, []string{result.Backend, result.Mode})
			assert.Equal(t, waves, result.Waves)
			assert.GreaterOrEqual(t, result.Reads, 2000)
			assert.Equal(t, new(0), result.Stale)
			assert.True(t, result.Passed)
			t.Logf("%d of %d reads were stale without the barrier", result.Unguarded, result.Reads)
		})
	}

	t.Run("eight threads", func(t *testing.T) {
		amdtest.OnEach(t, amdtest.Machine{Env: []string{amdtest.Yield.Env(1)}}, func(t *testing.T, m amdtest.Machine) {
			cmd := exec.CommandContext(t.Context(), program, "--backend", "rocm", "--threads", "8", "--rounds", strconv.Itoa(amdtest.Size(100, 1000)))
			cmd.Env = m.Environ(t)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Contains(t, string(out), ", 0 with it\nPASS")
			t.Logf("%s", regexp.MustCompile(`.* with it`).Find(out))
		})
	})

	t.Run("a GPU that counts wrongly", func(t *testing.T) {
		cmd := exec.CommandContext(t.Context(), program, "--backend", "rocm", "--rounds", "1")
		cmd.Env = amdtest.Machine{Env: []string{amdtest.Waves.Env(1)}}.Environ(t)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 1, cmd.ProcessState.ExitCode(), "%s", out)
	})
}
