//go:build linux && amd64

package main

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/agent/agenttest"
)

// These are the operations of one launch of each kernel of testdata/presets/kernels.cu.
const (
	loopFLOPs   = 2112 * 256 * (4*2*8192 + 3)
	matmulFLOPs = 2 * 2048 * 2048 * 2048
)

// linkBytes is a counter that a GPU without working links lacks, as one in a virtual machine may.
const linkBytes = "nvlrx__bytes.sum"

var knownKernels = []string{"loop32", "loop64", "conflicts", "matmul", "copy"}

func (r statResult) placed(t *testing.T, name string) placedKernel {
	t.Helper()
	all := r.Sections.Roofline.Kernels
	i := slices.IndexFunc(all, func(k placedKernel) bool { return strings.HasPrefix(k.Name, name) })
	require.GreaterOrEqual(t, i, 0, "%s is not in %v\n%s", name, all, r.notes())
	t.Logf("%+v", all[i])
	return all[i]
}

func TestPresetsOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	rig, program := statRig{"WAVECOUNT_LIB=" + agenttest.Library(t)}, buildCUDA(t, "testdata/presets/kernels.cu")

	t.Run("names and roofline", func(t *testing.T) {
		text, err := os.ReadFile("testdata/presets/names.txt")
		require.NoError(t, err)
		// The other two names have subtests of their own.
		names := slices.DeleteFunc(strings.Fields(string(text)), func(name string) bool { return name == "gpu:::busy" || name == linkBytes })
		got := rig.json(t, 0, "--preset", "roofline", "-e", strings.Join(names, ","), program)
		t.Logf("%d runs\n%s\n%+v %+v", len(got.Executions), got.notes(), got.Sections.Roofline.Compute, got.Sections.Roofline.Memory)
		t.Run("operations", func(t *testing.T) { checkRoofline(t, got) })
		t.Run("Nsight Compute", func(t *testing.T) { compareNames(t, got, names, program) })
	})
	t.Run("NVLink is counted or named", func(t *testing.T) {
		got := rig.json(t, 0, "-k", "-e", linkBytes, program)
		if got.Incomplete {
			t.Log(got.notes())
			assert.Contains(t, got.notes(), "CUPTI gave NaN for "+linkBytes)
		} else {
			assert.Contains(t, got.valuesOf(t, "copy"), linkBytes)
		}
	})
	t.Run("a graph is refused", func(t *testing.T) {
		got := rig.json(t, 0, "-k", "-e", "flops_fp32", program, "1", "graph")
		assert.True(t, got.Incomplete)
		assert.Contains(t, got.notes(), "the program uses a CUDA graph")
	})
	t.Run("rotation", func(t *testing.T) {
		const rounds = 80
		got := rig.json(t, 0, "--rotate", "-e", "flops_fp32,flops_tensor_bf16,dram_bytes", program, strconv.Itoa(rounds))
		t.Log(got.totals(), got.notes())
		assert.Len(t, got.Executions, 1)
		assert.False(t, got.Incomplete)
		assert.InEpsilon(t, rounds*loopFLOPs, got.valuesOf(t, "loop32")["flops_fp32"], 1e-9)
		assert.InEpsilon(t, rounds*matmulFLOPs, got.valuesOf(t, "matmul")["flops_tensor_bf16"], 1e-9)
		assert.InEpsilon(t, rounds*2<<30, got.valuesOf(t, "copy")["dram_bytes"], 0.03)
	})
	t.Run("a profile gives busy", func(t *testing.T) {
		busy := profileRig{}.json(t, 0, "-e", "gpu:::busy", program, "50").kernel(t, "loop64").Values["busy"]
		assert.InDelta(t, 100, busy.Value, 5)
	})
	t.Run("loading a kernel is no part of its first row", func(t *testing.T) {
		got := rig.json(t, 0, "-k", "-e", "gpu:::bytes_written", gpuTool(t, "python3"), "testdata/presets/train.py")
		// Each launch writes its output, and may push some of its neighbour's out of the cache.
		const launches, outputBytes = 12, 8 * 1024 * 1024 * 2
		written := got.valuesOf(t, "vectorized_layer_norm_kernel")["bytes_written"]
		t.Logf("%.0f MB", written/1e6)
		assert.Positive(t, written)
		assert.Less(t, written, 1.5*launches*outputBytes)
	})
	t.Run("PyTorch", func(t *testing.T) {
		train := []string{gpuTool(t, "python3"), "testdata/presets/train.py"}
		got := rig.json(t, 0, append([]string{"--preset", "roofline"}, train...)...)
		assert.False(t, got.Incomplete, got.notes())
		assert.Equal(t, "dram", got.placed(t, "cuMemcpy").Roof)
		product := slices.MaxFunc(got.Sections.Roofline.Kernels, func(a, b placedKernel) int { return int(a.FLOPs["tensor_bf16"] - b.FLOPs["tensor_bf16"]) })
		assert.GreaterOrEqual(t, product.FLOPs["tensor_bf16"], 2.0*8192*8192*8192)
		assert.Equal(t, "tensor_bf16", product.Roof)
		assert.InDelta(t, 75, product.Percent, 25, "under the roof, and near it")
	})
}

// BenchmarkRooflineOnNVIDIA times the way to a roofline of three training steps, beside Nsight Compute's.
func BenchmarkRooflineOnNVIDIA(b *testing.B) {
	needNVIDIA(b)
	b.Setenv("WAVECOUNT_LIB", agenttest.Library(b))
	timed := func(cmd *exec.Cmd) time.Duration {
		cmd.Args = append(cmd.Args, gpuTool(b, "python3"), "testdata/presets/train.py")
		began := time.Now()
		out, err := cmd.CombinedOutput()
		require.NoError(b, err, "%s", out)
		return time.Since(began)
	}
	var ours, theirs time.Duration
	for b.Loop() {
		ours += timed(command(b, "stat", "--preset", "roofline"))
		theirs += timed(exec.CommandContext(b.Context(), gpuTool(b, "ncu"), "--set", "roofline", "--clock-control", "none", "-o", filepath.Join(b.TempDir(), "ncu")))
	}
	b.ReportMetric(ours.Seconds()/float64(b.N), "wavecount-s/op")
	b.ReportMetric(theirs.Seconds()/float64(b.N), "ncu-s/op")
	b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-faster")
}

func checkRoofline(t *testing.T, got statResult) {
	t.Helper()
	for name, precision := range map[string]string{"loop32": "fp32", "loop64": "fp64"} {
		loop := got.placed(t, name)
		assert.InDelta(t, loopFLOPs, loop.FLOPs[precision], 0, name)
		assert.Equal(t, precision, loop.Roof)
		assert.InDelta(t, 85, loop.Percent, 16, name)
	}
	matmul, copied := got.placed(t, "matmul"), got.placed(t, "copy")
	assert.InDelta(t, matmulFLOPs, matmul.FLOPs["tensor_bf16"], 0)
	assert.Less(t, 1e9*matmulFLOPs/matmul.Time, got.Sections.Roofline.Compute["tensor_bf16"])
	assert.InEpsilon(t, 2<<30, copied.Bytes["dram"], 0.03)
	assert.Equal(t, "dram", copied.Roof)
	assert.InDelta(t, 90, copied.Percent, 10)
}

// compareNames wants a value for every name. Each must then be within 5% of Nsight Compute's
// or within the spread of its three runs, for the kernels that it is not mere noise for.
func compareNames(t *testing.T, got statResult, names []string, program string) {
	t.Helper()
	ours := map[string]counts{}
	for _, kernel := range knownKernels {
		ours[kernel] = got.valuesOf(t, kernel)
		t.Log(kernel, ours[kernel])
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasPrefix(name, "regex:") })
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, has := ours["copy"][name]
		return has
	})
	assert.Empty(t, missing, got.notes())

	// The links carry only chance traffic, and Nsight Compute has another name for nvprof's.
	names = slices.DeleteFunc(names, func(name string) bool {
		return name == "achieved_occupancy" || strings.HasPrefix(name, "pcie")
	})
	// Nsight Compute usually repeats a kernel for its passes, and the kernel then finds its own data in
	// the L2 cache. For the names that depend on that, it must rerun the program as stat does.
	ofCache := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.HasPrefix(name, "dram__bytes") && name != "lts__t_sector_hit_rate.pct"
	})
	var repeated, rerun []map[string]counts
	for range 3 {
		repeated, rerun = append(repeated, nsightKernels(t, names, program)), append(rerun, nsightKernels(t, ofCache, "--replay-mode", "application", program))
	}
	for _, name := range names {
		theirs, largest, runs := map[string][]float64{}, 0.0, repeated
		if slices.Contains(ofCache, name) {
			runs = rerun
		}
		for _, run := range runs {
			for full, values := range run {
				kernel, _, _ := strings.Cut(full, "(")
				theirs[kernel], largest = append(theirs[kernel], values[name]), max(largest, values[name])
			}
		}
		exact := strings.Contains(name, "inst_executed_") || strings.Contains(name, "ops_path") || strings.HasPrefix(name, "launch__") && !strings.Contains(name, "waves")
		for _, kernel := range knownKernels {
			value, low, high := ours[kernel][name], slices.Min(theirs[kernel]), slices.Max(theirs[kernel])
			t.Logf("%-76s %-9s %12.6g  Nsight Compute %12.6g to %.6g", name, kernel, value, low, high)
			if exact && value != low || high > largest/10 && math.Abs(value-(low+high)/2) > max(0.05*high, high-low) {
				t.Errorf("%s of %s differs", name, kernel)
			}
		}
	}
}
