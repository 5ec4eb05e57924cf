package result_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/diff"
	"github.com/wavecount/wavecount/internal/result/report"
)

// busyFor is a process whose ratio R comes with its raw sums.
func busyFor(active, elapsed uint64, change ...func(*result.Summary)) result.Summary {
	e := busy
	e.Inputs, e.Formula = []driver.Counter{"ACTIVE", "ELAPSED"}, "(100*$0)/$1"
	values := result.Numbers{number.Real(100 * float64(active) / float64(elapsed))}
	sums := result.Sums{{number.Count(active), number.Count(elapsed)}}
	fill := func(s *result.Summary) {
		s.Totals, s.TotalSums = values, sums
		s.Kernels[0].Values, s.Kernels[0].Sums = values, sums
		r := &s.Regions[0]
		r.Inclusive, r.InclusiveSums, r.Exclusive, r.ExclusiveSums = values, sums, values, sums
	}
	return process(e, 0, append([]func(*result.Summary){fill}, change...)...)
}

// everyFigure returns the first counter's figure in the totals, a kernel and a region.
func everyFigure(r *report.Report) []report.Figure {
	name := r.Counters[0].Name
	return []report.Figure{r.Totals[0].Figure, r.Kernels[0].Values[name], r.Regions[0].Inclusive[name], r.Regions[0].Exclusive[name]}
}

// One rank is busy for 10 of 100 cycles and the other for 900 of 900, so together they are busy
// for 910 of 1,000. The mean of their ratios would be 55%.
func TestTwoRecordedRanksHaveOneRatio(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("WORLD_SIZE", "2")
	for rank, work := range []struct {
		waves       int
		idlePerWave uint64
	}{{10, 9}, {900, 0}} {
		t.Setenv("RANK", strconv.Itoa(rank))
		gpu := emu.New()
		lib, err := counters.Open(t.Context(), counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
		require.NoError(t, err)
		set, err := lib.NewEventSet("GPUBusy", "GRBM_GUI_ACTIVE", "GRBM_COUNT")
		require.NoError(t, err)
		recorder, err := export.Record(t.Context(), set, dir, export.Options{Kernels: &counters.KernelOptions{}})
		require.NoError(t, err)
		require.NoError(t, recorder.Regions().Do(t.Context(), "step", func() error {
			return gpu.Launch(emu.Kernel{Name: "k", Items: work.waves * emu.WaveSize, Body: func(w *emu.Wave) {
				w.Read(1)
				w.Idle(work.idlePerWave)
			}})
		}))
		_, err = recorder.Stop(t.Context())
		require.NoError(t, err)
		require.NoError(t, lib.Close())
	}
	r, err := loadReport(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"910", "1,000"}, []string{r.Totals[1].String(), r.Totals[2].String()})
	for _, f := range everyFigure(r) {
		assert.JSONEq(t, `{"value":91,"min":10,"max":100,"max_rank":"1"}`, asJSON(t, f))
	}
	assert.Regexp(t, `\n +91 +% +10 +- +100 +1 +emu:::GPUBusy`, text(t, r, report.Options{}))
}

func TestARatioComesFromTheSumsOfTheWhole(t *testing.T) {
	withFormula := func(formula string) func(*result.Summary) {
		return func(s *result.Summary) { s.Events[0].Formula = formula }
	}
	otherInputs := func(s *result.Summary) { s.Events[0].Inputs = []driver.Counter{"OTHER", "ELAPSED"} }
	for name, c := range map[string]struct {
		all  []result.Summary
		want string
	}{
		"processes": {[]result.Summary{busyFor(10, 100), busyFor(900, 900)}, "91"},
		"runs":      {[]result.Summary{busyFor(10, 100), busyFor(900, 900, run(2))}, "91"},
		"a rank that ran twice weighs once": {
			[]result.Summary{busyFor(10, 100, rank(0)), busyFor(10, 100, rank(0), run(2)), busyFor(900, 900, rank(1))}, "91"},
		"a later pass repeats the work":    {[]result.Summary{busyFor(10, 100), busyFor(900, 900, secondPass)}, "10"},
		"a process without work":           {[]result.Summary{busyFor(0, 0), busyFor(10, 100)}, "10"},
		"a process with only a numerator":  {[]result.Summary{busyFor(10, 100), busyFor(5, 0)}, "15"},
		"an old file among new ones":       {[]result.Summary{busyFor(10, 100), process(busy, 100)}, "10..100"},
		"GPUs with different formulas":     {[]result.Summary{busyFor(10, 100), busyFor(900, 900, withFormula("(25*$0)/$1"))}, "10..100"},
		"GPUs with different raw counters": {[]result.Summary{busyFor(10, 100), busyFor(900, 900, otherInputs)}, "10..100"},
		"a formula that is no ratio": {
			[]result.Summary{busyFor(10, 100, withFormula("max($0,$1)")), busyFor(900, 900, withFormula("max($0,$1)"))}, "10..100"},
	} {
		for _, f := range everyFigure(merge(c.all...)) {
			assert.Equal(t, c.want, f.String(), name)
		}
	}
}

func TestARatiosSpreadIsOverItsRuns(t *testing.T) {
	r := merge(busyFor(70, 100), busyFor(100, 100, run(2)), busyFor(130, 100, run(3)))
	assert.InDelta(t, 0.3, r.Totals[0].Spread, 1e-12)
}

func TestDiffTakesARatioOverAllDevices(t *testing.T) {
	onSecondGPU := func(s *result.Summary) { s.Events[0].Name, s.Events[0].Device = "emu:::R:device=1", 1 }
	old := merge(busyFor(4, 50), busyFor(6, 50), busyFor(900, 900, onSecondGPU))
	d, err := diff.CompareFolders(old, merge(busyFor(91, 100)), diff.Options{})
	require.NoError(t, err)
	assert.Equal(t, "91", d.Totals[0].Old.String())
	assert.Equal(t, diff.Same, d.Totals[0].Verdict)

	// An old folder has only the range, so that is what a new one is compared by.
	d, err = diff.CompareFolders(merge(process(busy, 10), process(busy, 100)), merge(busyFor(10, 100), busyFor(900, 900)), diff.Options{})
	require.NoError(t, err)
	assert.Equal(t, diff.Same, d.Totals[0].Verdict)
}
