//go:build linux && amd64

package main

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
)

// load is a running testdata/sensors/load.cu.
type load struct {
	t      *testing.T
	orders io.Writer
	joules *bufio.Reader
}

// startLoad returns once the program has run each of its kernels.
func startLoad(t *testing.T, program string) load {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Stderr = t.Output()
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	joules, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	l := load{t, orders, bufio.NewReader(joules)}
	l.run("copy 0", func() {})
	l.run("matmul 0", func() {})
	return l
}

// run calls meanwhile as soon as a load has been ordered, and returns the load's joules.
func (l load) run(order string, meanwhile func()) (joules float64) {
	l.t.Helper()
	_, err := fmt.Fprintln(l.orders, order)
	require.NoError(l.t, err)
	meanwhile()
	_, err = fmt.Fscanln(l.joules, &joules)
	require.NoError(l.t, err)
	return joules
}

// keepLoad lets a load go on for a time.
func keepLoad(d time.Duration) { time.Sleep(d) } //nolint:forbidigo // That time is what is measured.

// numbersIn returns the number that a pattern's group finds in each of its matches.
func numbersIn(tb testing.TB, text, pattern string) (numbers []float64) {
	tb.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		n, err := strconv.ParseFloat(match[1], 64)
		require.NoError(tb, err)
		numbers = append(numbers, n)
	}
	require.NotEmpty(tb, numbers, "%s in\n%s", pattern, text)
	return numbers
}

// activity returns a part's percentage of its peak, over the time that meanwhile takes.
func (s served) activity(part string, meanwhile func()) float64 {
	first := s.get("/metrics")
	meanwhile()
	both := first + s.get("/metrics")
	done := numbersIn(s.t, both, `(?m)^wavecount_activity_total\{.*part="`+part+`".*\} (.*)$`)
	peak := numbersIn(s.t, both, `(?m)^wavecount_activity_peak_total\{.*part="`+part+`".*\} (.*)$`)
	return 100 * (done[1] - done[0]) / (peak[1] - peak[0])
}

// activityUnder returns a part's percentage in the middle of a load.
func (s served) activityUnder(l load, kind, part string) (percent float64) {
	l.run(kind+" 1.7", func() {
		keepLoad(400 * time.Millisecond)
		percent = s.activity(part, func() { keepLoad(700 * time.Millisecond) })
	})
	return percent
}

// The GPU must be otherwise idle, and a large product of matrices must reach its power limit.
func TestSensorsOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	program := buildCUDA(t, "testdata/sensors/load.cu", "-lcublas", "-ldl")

	t.Run("stat", func(t *testing.T) {
		idle := wavecount(t, cli.ExitOK, "stat", "sleep", "1").stdout
		assert.Regexp(t, `GPU 0 used .* J ± .*, a mean of \d+ W`, idle)
		assert.NotContains(t, idle, "throttled")
		busy := wavecount(t, cli.ExitOK, "stat", "-e", "waves,power,power:stat=max,clock,perf:::task-clock", "sh", "-c", "echo matmul 2 | "+program).stdout
		assert.Contains(t, busy, "throttled by its power limit")
		t.Log(idle, busy)
	})

	var tensor, dram, fullFP32, idleFP32, fp64 float64
	t.Run("beside the exporter", func(t *testing.T) {
		s, l := startServe(t, nil, "serve", "--backend=cuda", "--device=0", "--dcgm"), startLoad(t, program)
		lib, err := counters.Open(t.Context(), counters.WithBackend("cuda"))
		require.NoError(t, err)
		defer lib.Close()

		var joules float64
		values := measure(t, lib, func() {
			joules = l.run("matmul 5", func() {
				keepLoad(2 * time.Second) // The mean that nvidia-smi shows takes a second to settle.
				tensor = s.activity("tensor", func() { compareWithSMI(t, lib) })
				t.Log(regexp.MustCompile(`(?m)^(#|process_).*\n|\b(UUID|uuid|Hostname|hostname|modelName)="[^"]*",?`).ReplaceAllString(s.get("/metrics"), ""))
			})
		}, "energy", "throttled_power")
		t.Logf("%v ± %.0f J, and %.0f J by NVML alone; throttled for %v s", values[0], values[0].Margin(), joules, values[1])
		assert.InEpsilon(t, joules, values[0].Float64(), 0.03)
		assert.InDelta(t, 3.2, values[1].Float64(), 2.2)

		dram, fullFP32, idleFP32 = s.activityUnder(l, "copy", "dram"), s.activityUnder(l, "fp32", "fp32"), s.activityUnder(l, "chain", "fp32")
		assert.Contains(t, wavecount(t, cli.ExitOK, "stat", "true").stdout, fmt.Sprint("kill -USR1 ", s.cmd.Process.Pid))
		s.terminate()
	})

	t.Run("both pipes", func(t *testing.T) {
		s, l := startServe(t, nil, "serve", "--backend=cuda", "--device=0", "--pipes=fp32,fp64"), startLoad(t, program)
		fp64 = s.activityUnder(l, "fp64", "fp64")
		assert.InDelta(t, fullFP32, s.activityUnder(l, "fp32", "fp32"), 2)
		assert.InDelta(t, tensor, s.activityUnder(l, "matmul", "tensor"), 5)
		assert.Zero(t, s.value("gaps_total", 0), "the narrow counters have overflowed the buffer")
		s.terminate()
	})

	t.Run("Nsight Compute", func(t *testing.T) {
		metrics := []string{"dram__throughput", "sm__inst_executed_pipe_fma", "sm__pipe_fp64_cycles_active", "sm__pipe_tensor_cycles_active"}
		const percent = ".avg.pct_of_peak_sustained_elapsed"
		ncu := exec.CommandContext(t.Context(), gpuTool(t, "ncu"), "--clock-control", "none", "--launch-skip", "1", "--metrics", strings.Join(metrics, percent+",")+percent, program)
		ncu.Stdin = strings.NewReader("copy 0\nfp32 0\nchain 0\nfp64 0\nmatmul 0\n")
		out := finish(t, ncu).stdout
		var byLaunch [][]float64
		for _, metric := range metrics {
			byLaunch = append(byLaunch, numbersIn(t, out, metric+percent+`\s+%\s+(\S+)`))
		}
		// The product comes last, since cuBLAS may launch more than one kernel for it.
		want := []float64{byLaunch[0][0], byLaunch[1][1], byLaunch[1][2], byLaunch[2][3], byLaunch[3][len(byLaunch[3])-1]}
		got := []float64{dram, fullFP32, idleFP32, fp64, tensor}
		t.Logf("DRAM, FP32 twice, FP64 and tensor: %.1f, and by Nsight Compute %.1f", got, want)
		assert.InDeltaSlice(t, want, got, 5)
	})
}

func measure(t *testing.T, lib *counters.Library, work func(), events ...string) []counters.Value {
	t.Helper()
	set, err := lib.NewEventSet(events...)
	require.NoError(t, err)
	require.NoError(t, set.Start(t.Context()))
	work()
	values, err := set.Stop(t.Context())
	require.NoError(t, err)
	return values
}

// compareWithSMI needs a steady load. Under a power limit the clock still varies by a tenth or so.
func compareWithSMI(t *testing.T, lib *counters.Library) {
	t.Helper()
	var shown string
	values := measure(t, lib, func() {
		keepLoad(time.Second)
		shown = finish(t, exec.CommandContext(t.Context(), gpuTool(t, "nvidia-smi"), "--id=0", "--format=csv,noheader,nounits",
			"--query-gpu=power.draw,clocks.sm,temperature.gpu,memory.used")).stdout
	}, "power", "clock", "temperature", "memory_used")
	want := numbersIn(t, shown, `([\d.]+)`)
	t.Logf("%v, and nvidia-smi shows %v", values, want)
	assert.InEpsilon(t, want[0], values[0].Float64(), 0.05)
	assert.InEpsilon(t, want[1], values[1].Float64(), 0.15)
	assert.InDelta(t, want[2], values[2].Float64(), 3)
	assert.InDelta(t, want[3], values[3].Float64()/(1<<20), 16)
}
