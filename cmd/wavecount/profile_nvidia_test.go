//go:build linux && amd64

package main

import (
	"encoding/csv"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/agent/agenttest"
	"github.com/wavecount/wavecount/internal/text/demangle"
)

const trainScript = "testdata/profile/train.py"

func TestProfileOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	var rig profileRig
	limits := buildCUDA(t, "testdata/profile/limits.cu", "-lcublas", "-ldl")

	t.Run("verdicts of short work after a long start", func(t *testing.T) {
		got := rig.json(t, 0, limits, "late")
		verdicts := map[string]bool{}
		for _, k := range got.Kernels {
			verdicts[k.Profile.Verdict] = true
		}
		assert.True(t, verdicts["tensor"], "cuBLAS names the product's kernel differently on each chip")
		for name, verdict := range map[string]string{
			"copy(": "memory", "multiply<double>": "FP64", "multiply<float>": "FP32", "chase": "latency", "one_block": "too small",
		} {
			assert.Equal(t, verdict, got.kernel(t, name).Profile.Verdict, "%s\n%s", name, got.notes())
		}
	})
	t.Run("kernels that wait for each other", func(t *testing.T) {
		assert.Equal(t, "overlapped", rig.json(t, 0, limits, "pair").kernel(t, "meet<0>").Profile.Verdict)
	})
	t.Run("the window of stat", func(t *testing.T) {
		// The GPU is still busy with earlier rounds when the window opens.
		stat := statRig{"WAVECOUNT_LIB=" + agenttest.Library(t)}
		got := stat.json(t, 0, "-e", "gpu:::waves", "--range", "round:50-51", limits)
		waves := counts{}
		for _, k := range got.Kernels {
			name, _, _ := strings.Cut(k.Name, "(")
			waves[name] = *k.Values["waves"].Value
		}
		assert.Subset(t, waves, counts{"copy": 2 << 21, "chase": 2 * 528, "one_block": 2 * 8}, got.notes())
		assert.NotContains(t, waves, "make_links")
	})
	t.Run("JAX", func(t *testing.T) {
		got := rig.json(t, 0, gpuTool(t, "python3"), "testdata/stat/program_jax.py")
		t.Log(got.launches())
		assert.False(t, got.Incomplete, got.notes())
		assert.Positive(t, got.kernel(t, "fusion").Time.Value)
	})
	t.Run("NCCL", func(t *testing.T) {
		got := rig.json(t, 0, gpuTool(t, "python3"), "testdata/profile/nccl.py", filepath.Join(t.TempDir(), "rendezvous"))
		assert.InDelta(t, 300, got.kernel(t, "::oneRankReduce<").Launches.Value, 0)
		assert.Subset(t, got.regionLaunches(), counts{"ncclAllReduce": 300}, "the range of NCCL's set-up has ended")
		checkFit(t, got)
	})
	t.Run("Triton's autotuner", func(t *testing.T) {
		tune := []string{gpuTool(t, "python3"), "testdata/profile/autotune.py"}
		alone, profiled := tunings(t, finish(t, exec.CommandContext(t.Context(), tune[0], tune[1:]...))), tunings(t, rig.json(t, 0, tune...).outcome)
		for i, want := range alone {
			t.Logf("alone %+v\nprofiled %+v", want, profiled[i])
			// Alone it also wavers between candidates that one of its runs finds 6% apart.
			assert.InEpsilon(t, want.Times[want.Choice], want.Times[profiled[i].Choice], 0.08, want.Kernel)
		}
	})
	t.Run("Nsight Compute", func(t *testing.T) {
		python := gpuTool(t, "python3")
		truth := nsightStep(t, python)
		for name, words := range map[string][]string{"eager": {"120"}, "graph": {"120", "graph"}} {
			t.Run(name, func(t *testing.T) {
				got := rig.json(t, 0, append([]string{"--range", "step", python, trainScript}, words...)...)
				compareWithNsight(t, got, 120, truth)
				checkFit(t, got)
			})
		}
	})
}

// checkFit makes sure that the check of the waves was made, and that it does not call the fit poor.
func checkFit(t *testing.T, got profileResult) {
	t.Helper()
	require.Len(t, got.Sections.GPUs, 1)
	waveError := got.Sections.GPUs[0].WaveError
	require.NotNil(t, waveError, got.notes())
	t.Logf("the waves are %.1f%% off", 100**waveError)
	assert.Less(t, *waveError, 0.1)
}

// tuning is a line that testdata/profile/autotune.py prints.
type tuning struct {
	Kernel, Choice string
	Times          map[string]float64
}

func tunings(t *testing.T, ran outcome) (all []tuning) {
	t.Helper()
	for line := range strings.Lines(ran.stdout) {
		var one tuning
		require.NoError(t, json.Unmarshal([]byte(line), &one), line)
		all = append(all, one)
	}
	require.Len(t, all, 3, ran.stderr)
	return all
}

// nsightMetrics gives Nsight Compute's names for what is compared.
var nsightMetrics = map[string]string{
	"bytes_read": "dram__bytes_read.sum", "bytes_written": "dram__bytes_write.sum", "instructions": "smsp__inst_executed.sum", "time": "gpu__time_duration.sum",
}

// nsightStep returns the sums of each kernel over one training step, with its "launches".
func nsightStep(t *testing.T, python string) map[string]counts {
	t.Helper()
	var metrics []string
	for _, metric := range nsightMetrics {
		metrics = append(metrics, metric)
	}
	kernels := nsightKernels(t, metrics, "--profile-from-start", "off", python, trainScript, "3", "one")
	for _, sums := range kernels {
		for counter, metric := range nsightMetrics {
			sums[counter] = sums[metric]
		}
	}
	return kernels
}

// nsightKernels returns each kernel's sums of some metrics, and its "launches". The arguments are
// more flags for Nsight Compute, and the command.
func nsightKernels(t *testing.T, metrics []string, args ...string) map[string]counts {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ncu.csv")
	ran := finish(t, exec.CommandContext(t.Context(), gpuTool(t, "ncu"), append([]string{
		"--clock-control", "none", "--cache-control", "none", "--metrics", strings.Join(metrics, ","),
		"--print-kernel-base", "mangled", "--print-units", "base", "--csv", "--page", "raw", "--log-file", path,
	}, args...)...))
	require.Zero(t, ran.code, ran.stderr)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(data), `"ID"`)
	rows, err := csv.NewReader(strings.NewReader("ID" + table)).ReadAll()
	require.NoError(t, err)
	kernels := map[string]counts{}
	for _, row := range rows[2:] { // The second row has the units.
		name := demangle.Name(row[slices.Index(rows[0], "Kernel Name")])
		if kernels[name] == nil {
			kernels[name] = counts{}
		}
		kernels[name]["launches"]++
		for _, metric := range metrics {
			require.Contains(t, rows[0], metric)
			value, err := strconv.ParseFloat(strings.ReplaceAll(row[slices.Index(rows[0], metric)], ",", ""), 64)
			require.NoError(t, err)
			kernels[name][metric] += value
		}
	}
	return kernels
}

// compareWithNsight judges the kernels that have at least 1% of the time.
func compareWithNsight(t *testing.T, got profileResult, steps float64, truth map[string]counts) {
	t.Helper()
	var total float64
	for _, sums := range truth {
		total += sums["time"]
	}
	// These bound the median and the 90th percentile. Nsight Compute adds about a microsecond to
	// each launch, which is much for the shortest kernels.
	for counter, limits := range map[string][2]float64{"bytes_read": {1, 5}, "instructions": {1, 5}, "bytes_written": {2, 10}, "time": {5, 10}} {
		var differences []float64
		covered := 0
		for _, k := range got.Kernels {
			if truth[k.Name]["time"] < total/100 {
				continue
			}
			assert.InDelta(t, steps*truth[k.Name]["launches"], k.Launches.Value, 0, k.Name)
			k.Values["time"] = k.Time
			want, f := steps*truth[k.Name][counter], k.Values[counter]
			differences = append(differences, 100*math.Abs(f.Value/want-1))
			t.Logf("%-13s of a launch: %10.0f ± %8.0f, Nsight Compute %10.0f  %.60s", counter, f.Value/k.Launches.Value, f.Error/k.Launches.Value, want/k.Launches.Value, k.Name)
			if math.Abs(f.Value-want) <= f.Error {
				covered++
			}
		}
		n := len(differences)
		require.Greater(t, n, 10, got.notes())
		slices.Sort(differences)
		median, high := differences[n/2], differences[(9*n+9)/10-1]
		t.Logf("%s: %.1f%% at the median and %.1f%% at the 90th percentile", counter, median, high)
		assert.LessOrEqual(t, median, limits[0], counter)
		assert.LessOrEqual(t, high, limits[1], counter)
		if counter != "time" {
			t.Logf("%s: %d of %d within their error", counter, covered, n)
			assert.GreaterOrEqual(t, 10*covered, 9*n, counter)
		}
	}
}
