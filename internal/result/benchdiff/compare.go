package benchdiff

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// Options say what a comparison tolerates.
type Options struct {
	// Threshold is the percentage by which a noisy unit may get worse.
	Threshold float64
	// Time includes go test's own units: time, throughput and allocations.
	Time bool
	// Ignore names units to leave out, with or without "/op".
	Ignore []string
	// AllowMissing passes a result that only the old file has.
	AllowMissing bool
	// AnyDevice compares results of different backends, GPUs or modes.
	AnyDevice bool
}

// Verdict is the outcome of one row.
type Verdict string

// The verdicts. Regressed fails a comparison, and by default so does Missing.
const (
	Same      Verdict = "same"
	Improved  Verdict = "improved"
	Regressed Verdict = "regressed"
	Changed   Verdict = "changed" // in a unit that has no better direction
	Missing   Verdict = "missing"
	Added     Verdict = "added"
)

// Row is one unit of one benchmark.
type Row struct {
	Package   string `json:"package,omitempty"`
	Benchmark string `json:"benchmark"`
	Unit      string `json:"unit"`
	Target    string `json:"target,omitempty"`
	// Old and New are nil on the side that lacks the row.
	Old   *float64 `json:"old"`
	New   *float64 `json:"new"`
	Exact bool     `json:"exact"`
	// P is the chance that noise alone explains the change. It is nil unless
	// both sides have enough samples to tell.
	P       *float64 `json:"p,omitempty"`
	Verdict Verdict  `json:"verdict"`
}

// Report is a comparison. Its JSON is documented.
type Report struct {
	Version   int     `json:"version"`
	Passed    bool    `json:"passed"`
	Threshold float64 `json:"threshold_percent"`
	// FailedRun quotes the line that shows that the new run failed.
	FailedRun string `json:"failed_run,omitempty"`
	Rows      []Row  `json:"rows"`
}

// enoughSamples is the fewest on each side with which a rank test can reach 5%.
const enoughSamples = 4

var goUnits = []string{"sec/op", "B/s", "B/op", "allocs/op"}

// Compare gives a row for each unit of each benchmark, in the old file's order.
// An error means that the files cannot be compared.
func Compare(old, now *Results, o Options) (*Report, error) {
	if old.failure != "" {
		return nil, fmt.Errorf("%s; the baseline is of a failed run, so record it again", old.failure)
	}
	before, after := align(old, now, o)
	if len(before.keys) == 0 {
		return nil, fmt.Errorf("%s has no counter to compare; report some with bench.Count, or compare times with --time", old.name)
	}
	if err := sameTargets(before, after); err != nil {
		return nil, err
	}
	r := &Report{Version: 1, Passed: now.failure == "", Threshold: o.Threshold, FailedRun: now.failure}
	compared := false
	for _, k := range before.keys {
		row := Row{Package: k.pkg, Benchmark: k.benchmark, Unit: k.unit, Target: k.target, Verdict: Missing}
		if values := after.values[k]; values == nil {
			row.Old = median(before.values[k])
			r.Passed = r.Passed && o.AllowMissing
		} else {
			row.judge(before.values[k], values, traitsOf(k.unit, old.units, now.units), o.Threshold)
			r.Passed, compared = r.Passed && row.Verdict != Regressed, true
		}
		r.Rows = append(r.Rows, row)
	}
	for _, k := range after.keys {
		if before.values[k] == nil {
			r.Rows = append(r.Rows, Row{Package: k.pkg, Benchmark: k.benchmark, Unit: k.unit, Target: k.target, New: median(after.values[k]), Verdict: Added})
		}
	}
	if r.Passed && !compared {
		return nil, fmt.Errorf("%s and %s have no counter of any benchmark in common", old.name, now.name)
	}
	return r, nil
}

// table is a file's samples, row by row.
type table struct {
	name   string
	keys   []key
	values map[key][]float64
}

// align makes the keys of two files comparable. It drops what only one of them
// says, and GOMAXPROCS, which differs between a laptop and a CI machine. A name
// may itself end like that suffix, so the reading that matches most wins.
func align(old, now *Results, o Options) (before, after table) {
	both := func(has func(sample) bool) bool {
		return slices.ContainsFunc(old.samples, has) && slices.ContainsFunc(now.samples, has)
	}
	packages := both(func(s sample) bool { return s.pkg != "" })
	targets := both(func(s sample) bool { return s.target != "" }) && !o.AnyDevice
	tabulate := func(r *Results, suffix string) table {
		t := table{name: r.name, values: map[key][]float64{}}
		for _, s := range r.samples {
			if o.leavesOut(s.unit) {
				continue
			}
			if s.benchmark = strings.TrimSuffix(s.benchmark, suffix); !packages {
				s.pkg = ""
			}
			if !targets {
				s.target = ""
			}
			if t.values[s.key] == nil {
				t.keys = append(t.keys, s.key)
			}
			t.values[s.key] = append(t.values[s.key], s.value)
		}
		return t
	}
	best, candidates := -1, []table{tabulate(now, now.commonProcs()), tabulate(now, "")}
	for _, a := range []table{tabulate(old, old.commonProcs()), tabulate(old, "")} {
		for _, b := range candidates {
			if n := len(a.counterparts(b)); n > best {
				before, after, best = a, b, n
			}
		}
	}
	return before, after
}

func (o Options) leavesOut(unit string) bool {
	return !o.Time && slices.Contains(goUnits, unit) ||
		slices.Contains(o.Ignore, unit) || slices.Contains(o.Ignore, strings.TrimSuffix(unit, "/op"))
}

// counterparts maps each key to a target on which the other table has that row.
func (t table) counterparts(other table) map[key]string {
	targets := map[key]string{}
	for _, k := range other.keys {
		targets[key{k.pkg, k.benchmark, k.unit, ""}] = k.target
	}
	found := map[key]string{}
	for _, k := range t.keys {
		if target, ok := targets[key{k.pkg, k.benchmark, k.unit, ""}]; ok {
			found[k] = target
		}
	}
	return found
}

// sameTargets refuses counts of different hardware: half the wave size is twice
// the waves, and no regression.
func sameTargets(before, after table) error {
	counterparts := before.counterparts(after)
	for _, k := range before.keys {
		if target, ok := counterparts[k]; ok && after.values[k] == nil {
			return fmt.Errorf("%s was counted on (%s) in %s and on (%s) in %s; keep a baseline for each, or pass --any-device",
				k.benchmark, k.target, before.name, target, after.name)
		}
	}
	return nil
}

// traits are how a unit is judged.
type traits struct {
	exact  bool
	better int // +1 for higher, -1 for lower, 0 for neither
}

// traitsOf takes the files' word. A unit is exact unless a file that describes
// it leaves that out. With no description, as in output cut down to its result
// lines, the unit's name must do.
func traitsOf(unit string, files ...benchfmt.UnitMetadataMap) traits {
	t := traits{exact: true}
	described := false
	for _, units := range files {
		if units.Get(unit, "better") != nil || units.Get(unit, "assume") != nil {
			described, t.exact = true, t.exact && units.GetAssumption(unit) == benchmath.AssumeExact
		}
		if better := units.GetBetter(unit); better != 0 {
			t.better = better
		}
	}
	if !described {
		t.exact = unit == "waves/op" || unit == "instructions/op"
	}
	switch {
	case t.better != 0:
	case strings.HasSuffix(unit, "/op"):
		t.better = -1
	case strings.HasSuffix(unit, "/s"):
		t.better = +1
	}
	return t
}

func newSample(values []float64) *benchmath.Sample {
	return benchmath.NewSample(slices.Clone(values), &benchmath.DefaultThresholds)
}

func median(values []float64) *float64 {
	return new(benchmath.AssumeNothing.Summary(newSample(values), 0.95).Center)
}

func (row *Row) judge(old, now []float64, t traits, threshold float64) {
	// A baseline that disagrees with itself is not exact, whatever its unit says.
	row.Exact = t.exact && slices.Min(old) == slices.Max(old)
	row.Old, row.New = median(old), median(now)
	var differs bool
	if row.Exact {
		// One run that is worse shows that the code can be.
		if row.New = new(slices.Max(now)); t.better > 0 {
			*row.New = slices.Min(now)
		}
		differs = *row.New != *row.Old
	} else {
		differs = math.Abs(*row.New-*row.Old)*100 > threshold*math.Abs(*row.Old)
		if min(len(old), len(now)) >= enoughSamples {
			test := benchmath.AssumeNothing.Compare(newSample(old), newSample(now))
			row.P, differs = &test.P, differs && test.P < test.Alpha
		}
	}
	switch {
	case !differs:
		row.Verdict = Same
	case t.better == 0:
		row.Verdict = Changed
	case (*row.New > *row.Old) == (t.better > 0):
		row.Verdict = Improved
	default:
		row.Verdict = Regressed
	}
}
