package result_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/report"
)

var (
	waves = result.Event{Name: "emu:::W:device=0", Counter: "W", Backend: "emu", Unit: "waves", Additive: true, Deterministic: true}
	bytes = result.Event{Name: "emu:::B:device=0", Counter: "B", Backend: "emu", Unit: "bytes", Additive: true}
	busy  = result.Event{Name: "emu:::R:device=0", Counter: "R", Backend: "emu", Unit: "%"}
)

// process has one kernel that ran twice, within one region, and counted value.
func process(e result.Event, value uint64, change ...func(*result.Summary)) result.Summary {
	values, elapsed := result.Numbers{number.Count(value)}, time.Duration(value%1000+1)*time.Millisecond
	s := result.Summary{
		Header: result.Header{Version: 1, PID: 7}, Run: 1, Pass: 1, Events: []result.Event{e}, Totals: values,
		Kernels: []result.Kernel{{Name: "k", Launches: 2, Time: elapsed, Values: values}},
		Regions: []result.Region{{Name: "r", Calls: 1, Time: elapsed, ExclusiveTime: elapsed, Inclusive: values, Exclusive: values}},
	}
	for _, f := range change {
		f(&s)
	}
	return s
}

func rank(n int) func(*result.Summary)     { return func(s *result.Summary) { s.Rank = &n } }
func run(n int) func(*result.Summary)      { return func(s *result.Summary) { s.Run = n } }
func secondPass(s *result.Summary)         { s.Pass = 2 }
func named(n string) func(*result.Summary) { return func(s *result.Summary) { s.Kernels[0].Name = n } }
func failed(s *result.Summary) {
	s.Error, s.Totals, s.Kernels, s.Regions = "busy", nil, nil, nil
}

func merge(all ...result.Summary) *report.Report { return report.New(&result.Folder{Summaries: all}) }

func text(t *testing.T, r *report.Report, o report.Options) string {
	t.Helper()
	text, err := r.Text(o)
	require.NoError(t, err)
	return text
}

func asJSON(t *testing.T, f report.Figure) string {
	t.Helper()
	data, err := json.Marshal(f)
	require.NoError(t, err)
	return string(data)
}

func TestRanksAndTheirChildrenAreAdded(t *testing.T) {
	r := merge(process(waves, 10, rank(2)), process(waves, 30, rank(10)), process(waves, 25, rank(0)), process(waves, 25, rank(0)))
	const want = `{"value":90,"min":10,"mean":30,"max":50,"max_rank":"0"}`
	assert.JSONEq(t, want, asJSON(t, r.Totals[0].Figure))
	assert.JSONEq(t, want, asJSON(t, r.Kernels[0].Values["W"]))
	assert.JSONEq(t, want, asJSON(t, r.Regions[0].Exclusive["W"]))
	assert.Equal(t, "4 3 0 8", fmt.Sprint(r.Processes, r.Ranks, " ", r.SlowestRank, " ", r.Kernels[0].Launches))
	assert.Regexp(t, `Kernels over 3 ranks\n.*slowest rank  kernel\n +10 +30 +50 +0 +11.00 ms +31.33 ms +52.00 ms +0  k\n`, text(t, r, report.Options{}))
}

func TestCountsStayExact(t *testing.T) {
	r := merge(process(waves, 1<<53, rank(0)), process(waves, 1, rank(1)))
	assert.Equal(t, "9,007,199,254,740,993", r.Totals[0].String())
}

func TestRatiosWithoutSumsAreNeitherAddedNorAveraged(t *testing.T) {
	r := merge(process(busy, 10, rank(0)), process(busy, 100, rank(1)))
	for _, f := range []report.Figure{r.Totals[0].Figure, r.Kernels[0].Values["R"], r.Regions[0].Inclusive["R"]} {
		assert.JSONEq(t, `{"value":null,"min":10,"max":100,"max_rank":"1"}`, asJSON(t, f))
		assert.Equal(t, "10..100", f.String())
	}
	_, err := r.SortKey("R")
	assert.ErrorContains(t, err, "use one of time, calls")
	assert.Equal(t, "91", merge(process(busy, 91)).Totals[0].String())
}

func TestRunsAreAveragedAndPassesJoined(t *testing.T) {
	r := merge(
		process(bytes, 130, secondPass, run(2)), process(bytes, 70, secondPass), process(bytes, 100, secondPass, run(3)),
		process(waves, 5), process(waves, 5, run(2)), process(waves, 0, run(3), failed),
	)
	k := r.Kernels[0]
	assert.JSONEq(t, `{"value":5}`, asJSON(t, k.Values["W"]), "a run that failed is not a zero")
	assert.JSONEq(t, `{"value":100,"spread":0.3}`, asJSON(t, k.Values["B"]))
	assert.Equal(t, "2", k.Launches.String())
	assert.Equal(t, []string{"process 7 is incomplete: busy"}, r.Notes)
	assert.Contains(t, text(t, r, report.Options{}), "Totals of 1 process, 2 passes, mean of 3 runs (INCOMPLETE)")
}

func TestWhatIsMissingIsSaid(t *testing.T) {
	r := merge(process(waves, 1, rank(0), func(s *result.Summary) {
		s.Ranks, s.DroppedRows, s.Filtered, s.Regions[0].Failed = 4, 9, true, 3
	}))
	assert.True(t, r.Incomplete)
	assert.Regexp(t, `only 1 of the job's 4 ranks.*3 calls.*9 launches were dropped.*a filter`, strings.Join(r.Notes, " "))
	assert.False(t, merge(process(waves, 0, failed)).Totals[0].Counted())
}

func TestIdleDevicesAreLeftOut(t *testing.T) {
	other := waves
	other.Name, other.Device = "emu:::W:device=1", 1
	r := merge(process(waves, 0), process(other, 3))
	require.Len(t, r.Totals, 1)
	assert.Equal(t, other.Name, r.Totals[0].Event)
	assert.Len(t, merge(process(waves, 0), process(other, 0)).Totals, 2)
}

func TestText(t *testing.T) {
	count := func(n uint64) result.Numbers { return result.Numbers{number.Count(n), number.Real(12.5)} }
	r := merge(result.Summary{
		Events: []result.Event{waves, busy}, Totals: count(4000),
		Kernels: []result.Kernel{
			{Name: "least", Launches: 9, Time: time.Second, Values: count(1)},
			{Name: "small", Launches: 1, Time: 1500, Values: count(1000)},
			{Name: "big\x1b[2J\n", Launches: 2, Time: 2 * time.Millisecond, Values: count(2100)},
		},
		Regions: []result.Region{
			{Name: "a", Calls: 1, Time: time.Second, ExclusiveTime: time.Millisecond, Inclusive: count(4000), Exclusive: count(1000)},
			{Name: "b", Depth: 1, Calls: 5, Inclusive: count(3000), Exclusive: count(3000)},
		},
	})
	assert.Equal(t, `Totals of 1 process
  4,000  waves  emu:::W:device=0
  12.50      %  emu:::R:device=0

Kernels by W (top 2 of 3)
  share                        W      R  launches     time  kernel
  52.5%  ████████▍         2,100  12.50         2  2.00 ms  big\x1b[2J\n
  25.0%  ████              1,000  12.50         1  1.50 us  small

Regions by W
   share                        W  exclusive      R  calls     time  exclusive  region
  100.0%  ████████████████  4,000      1,000  12.50      1   1.00 s    1.00 ms  a
   75.0%  ████████████      3,000      3,000  12.50      5  0.00 us    0.00 us  a/b
`, text(t, r, report.Options{Top: 2}))
	require.NoError(t, r.SortKernels(report.Options{Top: 1, Sort: "time"}))
	assert.Equal(t, "least", r.Kernels[0].Name)
}

func TestPassesWithDifferentFilters(t *testing.T) {
	firstOnly := func(s *result.Summary) { s.Filtered, s.Kernels[0].Launches = true, 1 }
	whole := merge(process(waves, 1), process(bytes, 8, secondPass))
	r := merge(process(waves, 1, firstOnly), process(bytes, 8, secondPass))
	assert.Equal(t, "2 map[B:8 W:≥1] [1 8]", fmt.Sprint(r.Kernels[0].Launches, r.Kernels[0].Values, r.Totals))
	assert.Contains(t, r.Notes[0], "different kernel filters")
	assert.False(t, r.Incomplete, "the totals include every launch")
	assertNeverPasses(t, whole, r)

	// Without filters, it is the program that did other work the second time.
	r = merge(process(waves, 1), process(bytes, 8, secondPass, func(s *result.Summary) { s.Kernels[0].Launches = 3 }))
	assert.Equal(t, "2 map[B:8 W:1]", fmt.Sprint(r.Kernels[0].Launches, r.Kernels[0].Values))
	assert.Contains(t, fmt.Sprint(r.Notes), "different numbers of them")
}

func TestLongNamesThatDifferInTheMiddleAreToldApart(t *testing.T) {
	var all []result.Summary
	padding := strings.Repeat("Kokkos::Impl::Policy<int>, ", 4)
	for _, functor := range []string{"Flux", "Halo"} {
		for _, kind := range []string{"float", "double"} {
			all = append(all, process(waves, 1, named(padding+"Heat::"+functor+", "+padding+kind+", "+padding)))
		}
	}
	shown := text(t, merge(all...), report.Options{})
	for _, pattern := range []string{"Heat::Flux.*float", "Heat::Flux.*double", "Heat::Halo.*float", "Heat::Halo.*double"} {
		assert.Regexp(t, pattern, shown)
	}
	assert.NotContains(t, shown, padding)
}
