package report

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/benchdiff"
)

// detailRows is how many changes of kernels, and of regions, the text lists for each counter.
const detailRows = 10

// rounding is the share by which fractions change with the order in which they are added.
const rounding = 1e-12

// Diff is a comparison of two measurements. The totals decide it. Kernels and
// regions only show where they changed, since work that moves from one kernel
// to another is no regression.
type Diff struct {
	Version   int     `json:"version"`
	Passed    bool    `json:"passed"`
	Threshold float64 `json:"threshold_percent"`
	// FailedRun says why the new measurement is incomplete.
	FailedRun string   `json:"failed_run,omitempty"`
	Totals    []Change `json:"totals"`
	// Kernels and Regions hold what differs, by counter and largest change first.
	Kernels []Change `json:"kernels"`
	Regions []Change `json:"regions"`
}

// Change is one counter of the totals, of a kernel or of a region.
type Change struct {
	Name    string            `json:"name,omitempty"`
	Counter string            `json:"counter"`
	Old     Figure            `json:"old"`
	New     Figure            `json:"new"`
	Exact   bool              `json:"exact"`
	Verdict benchdiff.Verdict `json:"verdict"`
}

// Compare follows the rules for benchmarks. An error means that the
// measurements cannot be compared.
func Compare(old, now *Report, o benchdiff.Options) (*Diff, error) {
	if old.Incomplete {
		return nil, fmt.Errorf("the old measurement is incomplete, so record it again: %s", old.Notes[0])
	}
	if err := sameTarget(old, now); err != nil && !o.AnyDevice {
		return nil, err
	}
	d := &Diff{Version: version, Passed: !now.Incomplete, Threshold: o.Threshold, Totals: []Change{}, Kernels: []Change{}, Regions: []Change{}}
	if now.Incomplete {
		d.FailedRun = now.Notes[0]
	}
	compared := false
	for _, c := range countersOf(old, now, o) {
		c.Deterministic = c.Deterministic && !old.varies(c)
		total := Change{Counter: c.Name, Old: old.total(c), New: now.total(c), Exact: c.Deterministic}
		if !total.Old.Counted() && !total.New.Counted() {
			continue
		}
		total.judge(c.Additive, o.Threshold)
		d.Totals = append(d.Totals, total)
		if total.Verdict == benchdiff.Regressed || total.Verdict == benchdiff.Missing && !o.AllowMissing {
			d.Passed = false
		}
		if total.Old.Counted() && total.New.Counted() {
			compared = true
			d.Kernels = append(d.Kernels, changes(old.kernelEntries(c), now.kernelEntries(c), c, o.Threshold)...)
			paths := map[regionKey]int{}
			d.Regions = append(d.Regions, changes(old.regionEntries(c, paths), now.regionEntries(c, paths), c, o.Threshold)...)
		}
	}
	if d.Passed && !compared {
		return nil, errors.New("the measurements have no counter in common")
	}
	return d, nil
}

// sameTarget refuses counts that differ by where they were taken. What either
// side does not say is taken to agree.
func sameTarget(old, now *Report) error {
	for _, trait := range []struct {
		what     string
		old, now []string
	}{{"backend", old.backends(), now.backends()}, {"GPU", old.GPUs, now.GPUs}, {"mode", old.Modes, now.Modes}} {
		if trait.old != nil && trait.now != nil && !slices.Equal(trait.old, trait.now) {
			return fmt.Errorf("the %s is %s in the old measurement and %s in the new one; pass --any-device to compare them",
				trait.what, strings.Join(trait.old, " and "), strings.Join(trait.now, " and "))
		}
	}
	return nil
}

func (r *Report) backends() (names []string) {
	for _, t := range r.Totals {
		if t.Backend != eventname.CPU {
			names = include(names, t.Backend)
		}
	}
	return names
}

// countersOf lists the counters of both, with the traits that they agree on.
func countersOf(old, now *Report, o benchdiff.Options) []Counter {
	all := slices.Clone(old.Counters)
	for _, c := range now.Counters {
		if i := slices.IndexFunc(all, func(other Counter) bool { return other.Name == c.Name }); i < 0 {
			all = append(all, c)
		} else {
			all[i].Additive, all[i].Deterministic = all[i].Additive && c.Additive, all[i].Deterministic && c.Deterministic
		}
	}
	if o.Time {
		all = append(all, Counter{Name: ByTime, Additive: true})
	}
	return slices.DeleteFunc(all, func(c Counter) bool {
		return slices.ContainsFunc(o.Ignore, func(name string) bool { return result.CounterName(name) == c.Name })
	})
}

// varies says that repeated runs disagree, so that the counter is not exact here.
func (r *Report) varies(c Counter) bool {
	return slices.ContainsFunc(r.Totals, func(t Total) bool { return t.Counter == c.Name && t.Spread > rounding })
}

// total is a counter over all devices. The time is that of the kernels or,
// without any, of the regions.
func (r *Report) total(c Counter) Figure {
	var all readings
	at := &place{runs: 1, ranks: 1}
	add := func(f Figure) {
		if all.add(at, f.Value.Number); !c.Additive {
			all.add(at, f.Min.Number)
			all.add(at, f.Max.Number)
		}
	}
	for _, t := range r.Totals {
		if t.Counter == c.Name {
			add(t.Figure)
		}
	}
	if c.Name == ByTime {
		for _, k := range r.Kernels {
			add(k.Time)
		}
		for _, g := range r.Regions {
			if g.Depth == 0 && len(r.Kernels) == 0 {
				add(g.Time)
			}
		}
	}
	return all.figure(c.Additive)
}

// delta is how far the value rose or, for a range, the end that moved most.
func (c *Change) delta() float64 {
	end := func(f Figure, n Number) result.Number {
		if f.Value.Defined() {
			return f.Value.Number
		}
		return result.Count(0).Add(n.Number)
	}
	low, high := end(c.New, c.New.Min).Minus(end(c.Old, c.Old.Min)), end(c.New, c.New.Max).Minus(end(c.Old, c.Old.Max))
	if math.Abs(low) > math.Abs(high) {
		return low
	}
	return high
}

func (c *Change) judge(additive bool, threshold float64) {
	delta, allowed := c.delta(), 0.0
	base := math.Abs(c.Old.size())
	if !c.Old.Value.Defined() && c.Old.Counted() {
		base = math.Abs(c.Old.Max.Float64())
	}
	if !c.Exact {
		allowed = base * threshold / 100
	} else if _, whole := c.Old.Value.Uint64(); !whole || !additive {
		allowed = base * rounding
	}
	switch {
	case !c.New.Counted():
		c.Verdict = benchdiff.Missing
	case !c.Old.Counted():
		c.Verdict = benchdiff.Added
	case math.Abs(delta) <= allowed:
		c.Verdict = benchdiff.Same
	case !additive:
		c.Verdict = benchdiff.Changed
	case delta > 0:
		c.Verdict = benchdiff.Regressed
	default:
		c.Verdict = benchdiff.Improved
	}
}

// entry is a kernel's or a region's figure, with a key that is the same in both reports.
type entry struct {
	key    regionKey
	name   string
	figure Figure
}

// regionKey is a name within an outer region, which is 0 for none.
type regionKey struct {
	outer int
	name  string
}

func (r *Report) kernelEntries(c Counter) []entry {
	if r.partial {
		return nil
	}
	entries := make([]entry, len(r.Kernels))
	for i, k := range r.Kernels {
		entries[i] = entry{regionKey{name: k.Name}, k.Name, k.by(c.Name)}
	}
	return entries
}

// regionEntries numbers the regions in paths, which both reports share.
func (r *Report) regionEntries(c Counter, paths map[regionKey]int) []entry {
	entries, outer := make([]entry, len(r.Regions)), []int{0}
	for i, g := range r.Regions {
		key := regionKey{outer[g.Depth], g.Name}
		if paths[key] == 0 {
			paths[key] = len(paths) + 1
		}
		entries[i], outer = entry{key, g.Path, g.by(c.Name)}, append(outer[:g.Depth+1], paths[key])
	}
	return entries
}

// changes lists the entries that differ. A side without any did not record them.
func changes(old, now []entry, c Counter, threshold float64) []Change {
	if len(old) == 0 || len(now) == 0 {
		return nil
	}
	var all []Change
	index := map[regionKey]int{}
	for _, e := range old {
		index[e.key], all = len(all), append(all, Change{Name: e.name, Old: e.figure})
	}
	for _, e := range now {
		if i, known := index[e.key]; known {
			all[i].New = e.figure
		} else {
			all = append(all, Change{Name: e.name, New: e.figure})
		}
	}
	for i := range all {
		change := &all[i]
		change.Counter, change.Exact = c.Name, c.Deterministic
		if change.judge(c.Additive, threshold); change.Verdict == benchdiff.Regressed || change.Verdict == benchdiff.Improved {
			change.Verdict = benchdiff.Changed
		}
	}
	all = slices.DeleteFunc(all, func(c Change) bool { return c.Verdict == benchdiff.Same || !c.Old.Counted() && !c.New.Counted() })
	slices.SortStableFunc(all, func(a, b Change) int { return cmp.Compare(math.Abs(b.delta()), math.Abs(a.delta())) })
	return all
}

func (c *Change) cells() []string {
	old, now, change := c.Old.String(), c.New.String(), "-"
	if c.Counter == ByTime {
		old, now = formatTime(c.Old.Value.Number), formatTime(c.New.Value.Number)
	}
	if c.Old.Value.Defined() && c.New.Value.Defined() {
		switch delta, percent := c.delta(), 100*c.delta()/math.Abs(c.Old.size()); {
		case delta == 0:
			change = "0"
		case math.Abs(percent) < 0.01 || math.IsInf(percent, 0):
			change = fmt.Sprintf("%+.6g", delta)
		default:
			change = fmt.Sprintf("%+.2f%%", percent)
		}
	}
	return []string{c.Counter, old, now, change}
}

// Print writes the comparison as text.
func (d *Diff) Print(w io.Writer) error {
	var b strings.Builder
	b.WriteString("Totals\n")
	t := table{{"counter", "old", "new", "change", "rule", "verdict"}}
	for _, c := range d.Totals {
		rule := fmt.Sprintf("%g%%", d.Threshold)
		if c.Exact {
			rule = "exact"
		}
		t.row(append(c.cells(), rule, string(c.Verdict))...)
	}
	t.write(&b)
	writeChanges(&b, "Kernels", "kernel", d.Kernels)
	writeChanges(&b, "Regions", "region", d.Regions)
	switch {
	case d.FailedRun != "":
		b.WriteString("\nFAILED: the new measurement is incomplete: " + d.FailedRun + "\n")
	case !d.Passed:
		b.WriteString("\nFAILED: a total regressed or is missing\n")
	default:
		b.WriteString("\npassed\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeChanges(b *strings.Builder, what, column string, all []Change) {
	if len(all) == 0 {
		return
	}
	t, shown := table{{"counter", "old", "new", "change", column}}, map[string]int{}
	for _, c := range all {
		if shown[c.Counter]++; shown[c.Counter] <= detailRows {
			t.row(append(c.cells(), shorten(c.Name))...)
		}
	}
	b.WriteString("\n" + what + " that changed")
	if len(t)-1 < len(all) {
		fmt.Fprintf(b, " (the largest %d of %d changes)", len(t)-1, len(all))
	}
	b.WriteString("\n")
	t.write(b)
}
