//go:build linux && (amd64 || arm64)

package main

import (
	"encoding/csv"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/agent/agenttest"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
	"github.com/wavecount/wavecount/internal/testenv"
)

// exactMetrics are the same on every run of the same kernels.
var exactMetrics = []string{"sm__warps_launched.sum", "sm__ctas_launched.sum", "smsp__inst_executed.sum"}

// gpuTool finds a program that only a machine with an NVIDIA GPU has.
func gpuTool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		testenv.NoHardware(tb, "cuda", err)
	}
	return path
}

// needNVIDIA ends a test on a machine without an NVIDIA GPU.
func needNVIDIA(tb testing.TB) {
	tb.Helper()
	if _, err := cuda.Init(); err != nil {
		testenv.NoHardware(tb, "cuda", err)
	}
}

// buildCUDA compiles a program for this machine's GPU, and returns its path.
func buildCUDA(t *testing.T, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), ".cu"))
	built := finish(t, exec.CommandContext(t.Context(), gpuTool(t, "nvcc"), append([]string{"-O2", "-arch=native", "-o", program, source}, flags...)...))
	require.Zero(t, built.code, built.stderr)
	return program
}

func TestStatOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	rig := statRig{"WAVECOUNT_LIB=" + agenttest.Library(t)}

	t.Run("CUDA", func(t *testing.T) {
		program := buildCUDA(t, "testdata/stat/program.cu")
		agreeWithNsight(t, rig, program, "20")

		want := map[string]float64{"gpu:::waves:device=0": 22 * 2048}
		waves := []string{"--mode", "intercept", "-e", "gpu:::waves:device=0", program, "20"}
		reset := rig.json(t, 0, append(waves, "reset")...)
		assert.Equal(t, want, reset.totals(), reset.notes())
		assert.False(t, reset.Incomplete)

		killed := rig.json(t, 128+int(syscall.SIGKILL), append(waves, "kill")...)
		assert.Equal(t, want, killed.totals(), killed.notes())
		assert.True(t, killed.Incomplete)

		// The outer stat holds the counters, and sees the program that the inner cannot.
		inner := rig.command(t, waves...).Args
		outer := rig.json(t, 0, append([]string{"--mode", "sampling", "-e", "gpu:::waves:device=0"}, inner...)...)
		assert.GreaterOrEqual(t, outer.totals()["gpu:::waves:device=0"], want["gpu:::waves:device=0"])
		assert.Contains(t, outer.stdout, "checksum")
		assert.Contains(t, outer.stdout, "<not counted>")
		assert.Contains(t, outer.stderr, "counters are in use")
		t.Log(outer.totals(), outer.stdout, outer.stderr)
	})
	t.Run("PyTorch", func(t *testing.T) {
		agreeWithNsight(t, rig, gpuTool(t, "python3"), "testdata/stat/program.py", "10")
	})
	t.Run("JAX", func(t *testing.T) {
		agreeWithNsight(t, rig, gpuTool(t, "python3"), "testdata/stat/program_jax.py")
	})
}

func TestHostileProgramsOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	r := hostileRig{
		backend: "cuda", isReal: true, env: statRig{"WAVECOUNT_LIB=" + agenttest.Library(t), hostileLibrary(t)},
		program: filepath.Join(t.TempDir(), "hostile"), gpuLibrary: string(regexp.MustCompile(`/\S*libcuda\.so\S*`).Find(maps)),
	}
	testenv.CC(t, slices.Concat(hostileSources, []string{"-o", r.program, r.gpuLibrary, "-ldl", "-lm"})...)
	t.Run("known harms", r.knownHarms)
	t.Run("constructors", r.constructors)
	t.Run("killed", r.killed)
	t.Run("seeded", r.seededPrograms)
}

// agreeWithNsight runs a program plainly, under stat in both ways, under stat with a profiler's
// signals, and under ncu.
func agreeWithNsight(t *testing.T, rig statRig, program ...string) {
	t.Helper()
	plain := finish(t, exec.CommandContext(t.Context(), program[0], program[1:]...))
	if strings.Contains(plain.stderr, "No module named") {
		testenv.NoHardware(t, "cuda", os.ErrNotExist)
	}
	require.Zero(t, plain.code, plain.stderr)

	profiler := filepath.Join(t.TempDir(), "profiler.so")
	testenv.CC(t, "-shared", "-fPIC", "-o", profiler, "testdata/stat/profiler.c", "-lrt")
	measure := func(more ...string) statResult {
		return rig.json(t, 0, slices.Concat([]string{"--mode", "intercept", "-e", strings.Join(exactMetrics, ",")}, more, program)...)
	}
	whole, rows, profiled := measure(), measure("--kernels"), measure("env", "LD_PRELOAD="+profiler)
	assert.Regexp(t, `\d{3} ticks`, profiled.stderr)
	assert.Equal(t, whole.totals(), profiled.totals())
	for _, r := range []statResult{whole, rows, profiled} {
		assert.Equal(t, plain.stdout, r.stdout, "the program's result")
		assert.False(t, r.Incomplete, "%s\n%s", r.notes(), r.stderr)
		assert.Equal(t, 1, r.Processes)
	}
	assert.Equal(t, whole.totals(), rows.totals())

	ours := map[string]float64{}
	for _, k := range rows.Kernels {
		t.Logf("%4.0f x %.60s: %.0f warps", *k.Launches.Value, k.Name, *k.Values[exactMetrics[0]].Value)
		if strings.HasPrefix(k.Name, "cuMem") {
			continue // Nsight Compute does not show the driver's own kernels
		}
		for _, metric := range exactMetrics {
			ours[metric] += *k.Values[metric].Value
		}
	}
	theirs := nsightTotals(t, program)
	t.Logf("totals %v\nkernels %v\nNsight Compute %v", whole.totals(), ours, theirs)
	assert.Equal(t, theirs, ours)
}

func nsightTotals(t *testing.T, program []string) map[string]float64 {
	t.Helper()
	log := filepath.Join(t.TempDir(), "ncu.csv")
	got := finish(t, exec.CommandContext(t.Context(), gpuTool(t, "ncu"), append([]string{
		"--csv", "--print-units", "base", "--log-file", log, "--clock-control", "none", "--cache-control", "none",
		"--metrics", strings.Join(exactMetrics, ","),
	}, program...)...))
	text, err := os.ReadFile(log)
	require.NoError(t, err, got.stderr)
	require.Zero(t, got.code, "%s%s", got.stderr, text)

	totals := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		fields, _ := csv.NewReader(strings.NewReader(line)).Read() // the rest are messages
		if i := slices.IndexFunc(fields, func(f string) bool { return slices.Contains(exactMetrics, f) }); i >= 0 {
			value, err := strconv.ParseFloat(strings.ReplaceAll(fields[i+2], ",", ""), 64)
			require.NoError(t, err, line)
			totals[fields[i]] += value
		}
	}
	require.Len(t, totals, len(exactMetrics), "%s", text)
	return totals
}
