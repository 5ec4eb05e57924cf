package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/benchdiff"
)

var (
	waves = result.Event{Name: "emu:::W:device=0", Counter: "W", Backend: "emu", Unit: "waves", Additive: true, Deterministic: true}
	bytes = result.Event{Name: "emu:::B:device=0", Counter: "B", Backend: "emu", Unit: "bytes", Additive: true}
	busy  = result.Event{Name: "emu:::R:device=0", Counter: "R", Backend: "emu", Unit: "%"}
)

// process has one kernel that ran twice, within one region, and counted value.
func process(e result.Event, value uint64, change ...func(*result.Summary)) result.Summary {
	values, elapsed := []result.Number{result.Count(value)}, time.Duration(value%1000+1)*time.Millisecond
	s := result.Summary{
		Version: 1, PID: 7, Run: 1, Pass: 1, Events: []result.Event{e}, Totals: values,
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

func merge(all ...result.Summary) *Report { return Merge(all) }

func text(t *testing.T, r *Report, o Options) string {
	t.Helper()
	var b strings.Builder
	require.NoError(t, r.WriteText(&b, o))
	return b.String()
}

func asJSON(t *testing.T, f Figure) string {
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
	assert.Regexp(t, `Kernels over 3 ranks\n.*slowest rank  kernel\n +10 +30 +50 +0 +11.00 ms +31.33 ms +52.00 ms +0  k\n`, text(t, r, Options{}))
}

func TestCountsStayExact(t *testing.T) {
	r := merge(process(waves, 1<<53, rank(0)), process(waves, 1, rank(1)))
	assert.Equal(t, "9,007,199,254,740,993", r.Totals[0].String())
}

func TestRatiosAreNeitherAddedNorAveraged(t *testing.T) {
	r := merge(process(busy, 10, rank(0)), process(busy, 100, rank(1)))
	for _, f := range []Figure{r.Totals[0].Figure, r.Kernels[0].Values["R"], r.Regions[0].Inclusive["R"]} {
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
	assert.Contains(t, text(t, r, Options{}), "2 passes, mean of 3 runs (INCOMPLETE)")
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
	count := func(n uint64) []result.Number { return []result.Number{result.Count(n), result.Real(12.5)} }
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
`, text(t, r, Options{Top: 2}))
	require.NoError(t, r.Rank(Options{Top: 1, Sort: "time"}))
	assert.Equal(t, "least", r.Kernels[0].Name)
}

type partCount int

func (c partCount) WriteText(w io.Writer, _ int) error {
	_, err := fmt.Fprintln(w, int(c), "parts")
	return err
}

func TestSections(t *testing.T) {
	r := merge(process(waves, 1))
	r.Sections = map[string]Section{"more": partCount(2)}
	assert.True(t, strings.HasSuffix(text(t, r, Options{}), "\n\n2 parts\n"))
}

func TestDiffRules(t *testing.T) {
	for name, c := range map[string]struct {
		e        result.Event
		old, now uint64
		want     benchdiff.Verdict
	}{
		"exact and equal":        {waves, 100, 100, benchdiff.Same},
		"exact and one more":     {waves, 1 << 60, 1<<60 + 1, benchdiff.Regressed},
		"exact and one less":     {waves, 100, 99, benchdiff.Improved},
		"noisy at the threshold": {bytes, 100, 105, benchdiff.Same},
		"noisy past it":          {bytes, 100, 106, benchdiff.Regressed},
		"noisy from zero":        {bytes, 0, 1, benchdiff.Regressed},
		"a ratio":                {busy, 50, 90, benchdiff.Changed},
	} {
		d, err := Compare(merge(process(c.e, c.old)), merge(process(c.e, c.now)), benchdiff.Options{Threshold: 5})
		require.NoError(t, err, name)
		assert.Equal(t, c.want, d.Totals[0].Verdict, name)
		assert.Equal(t, c.want != benchdiff.Regressed, d.Passed, name)
		assert.Equal(t, c.want == benchdiff.Same, len(d.Kernels)+len(d.Regions) == 0, name)
	}
}

func TestDiffOfUnlikeMeasurements(t *testing.T) {
	cuda := waves
	cuda.Backend = "cuda"
	one, both := merge(process(waves, 1)), merge(process(waves, 1), process(bytes, 1, secondPass))
	slower := merge(process(waves, 1, func(s *result.Summary) { s.Kernels[0].Time *= 2 }))
	for name, c := range map[string]struct {
		old, now *Report
		options  benchdiff.Options
		want     string
	}{
		"a counter is gone":  {both, one, benchdiff.Options{}, "FAILED"},
		"and may be":         {both, one, benchdiff.Options{AllowMissing: true}, "passed"},
		"or is ignored":      {both, one, benchdiff.Options{Ignore: []string{"emu:::B"}}, "passed"},
		"a counter is new":   {one, both, benchdiff.Options{}, "passed"},
		"nothing in common":  {one, merge(process(bytes, 1)), benchdiff.Options{AllowMissing: true}, "no counter in common"},
		"the new run failed": {one, merge(process(waves, 1), process(waves, 0, failed)), benchdiff.Options{}, "FAILED: the new measurement is incomplete"},
		"the old run failed": {merge(process(waves, 0, failed)), one, benchdiff.Options{}, "record it again"},
		"another GPU":        {one, merge(process(cuda, 1)), benchdiff.Options{}, "--any-device"},
		"old runs disagree":  {merge(process(waves, 100), process(waves, 102, run(2))), merge(process(waves, 102)), benchdiff.Options{Threshold: 5}, "passed"},
		"old runs agree":     {merge(process(waves, 101), process(waves, 101, run(2))), merge(process(waves, 102)), benchdiff.Options{Threshold: 5}, "FAILED"},
		"time is left out":   {one, slower, benchdiff.Options{}, "passed"},
		"unless asked for":   {one, slower, benchdiff.Options{Time: true}, "FAILED"},
		"a kernel is fused":  {one, merge(process(waves, 1, named("fused"))), benchdiff.Options{}, "-  k\n        W    -    1       -  fused\n\npassed"},
	} {
		var got strings.Builder
		if d, err := Compare(c.old, c.now, c.options); err != nil {
			got.WriteString(err.Error())
		} else {
			require.NoError(t, d.Print(&got))
		}
		assert.Contains(t, got.String(), c.want, name)
	}
}

func TestDiffRefusesAnotherGPUOrMode(t *testing.T) {
	on := func(gpu, mode string) result.Summary {
		return process(waves, 1, func(s *result.Summary) { s.Events[0].GPU, s.Mode = gpu, mode })
	}
	old := merge(on("A", "intercept"))
	for want, now := range map[string]*Report{
		"the GPU is A in the old measurement and B in":         merge(on("B", "intercept")),
		"the GPU is A in the old measurement and A and B in":   merge(on("B", "intercept"), on("A", "intercept")),
		"the mode is intercept in the old measurement and sam": merge(on("A", "sampling")),
	} {
		_, err := Compare(old, now, benchdiff.Options{})
		assert.ErrorContains(t, err, want)
		_, err = Compare(old, now, benchdiff.Options{AnyDevice: true})
		assert.NoError(t, err)
	}
	_, err := Compare(old, merge(on("", "")), benchdiff.Options{})
	assert.NoError(t, err)
}
