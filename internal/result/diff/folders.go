package diff

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/result/report"
)

// rounding is the share by which a sum of fractions may change with the order of its terms.
const rounding = 1e-12

// Folders is a comparison of two result folders. Only the totals decide it. Kernels and regions
// just show where the totals changed, since work that moves between kernels is no regression.
type Folders struct {
	Outcome
	Totals []Change `json:"totals"`
	// Kernels and Regions hold what differs, by counter and with the largest change first.
	Kernels []Change `json:"kernels"`
	Regions []Change `json:"regions"`
}

// Change is one counter of the totals, of a kernel or of a region.
type Change struct {
	Name    string        `json:"name,omitempty"`
	Counter string        `json:"counter"`
	Old     report.Figure `json:"old"`
	New     report.Figure `json:"new"`
	Exact   bool          `json:"exact"`
	Verdict Verdict       `json:"verdict"`
}

// CompareFolders compares the reports of two folders. An error means that they cannot be compared.
func CompareFolders(old, now *report.Report, o Options) (*Folders, error) {
	if old.Incomplete {
		return nil, fmt.Errorf("the old measurement is incomplete, so record it again: %s", old.Notes[0])
	}
	if err := sameHardware(old, now); err != nil && !o.AnyDevice {
		return nil, err
	}
	d := &Folders{Outcome: newOutcome(o, ""), Totals: []Change{}, Kernels: []Change{}, Regions: []Change{}}
	if now.Incomplete {
		d.Outcome = newOutcome(o, now.Notes[0])
	}
	compared := false
	for _, c := range countersOf(old, now, o) {
		total := Change{Counter: c.Name, Old: totalOf(old, c), New: totalOf(now, c), Exact: c.Deterministic}
		if !total.Old.Counted() && !total.New.Counted() {
			continue
		}
		total.judge(c.Additive, o.Threshold)
		d.Totals = append(d.Totals, total)
		d.Passed = d.Passed && !o.fails(total.Verdict)
		if !total.Old.Counted() || !total.New.Counted() {
			continue
		}
		compared = true
		if !old.RowsDropped && !now.RowsDropped {
			d.Kernels = append(d.Kernels, changes(kernelEntries(old, c), kernelEntries(now, c), c, o.Threshold)...)
		}
		d.Regions = append(d.Regions, changes(regionEntries(old, c), regionEntries(now, c), c, o.Threshold)...)
	}
	if d.Passed && !compared {
		return nil, errors.New("the measurements have no counter in common")
	}
	return d, nil
}

// sameHardware refuses counts that would differ just because of where they were taken. Whatever
// one side does not say is taken to agree.
func sameHardware(old, now *report.Report) error {
	for _, trait := range []struct {
		what     string
		old, now []string
	}{{"backend", gpuBackends(old), gpuBackends(now)}, {"GPU", old.GPUs, now.GPUs}, {"mode", old.Modes, now.Modes}} {
		if trait.old != nil && trait.now != nil && !slices.Equal(trait.old, trait.now) {
			return fmt.Errorf("the %s is %s in the old measurement and %s in the new one; pass --any-device to compare them",
				trait.what, strings.Join(trait.old, " and "), strings.Join(trait.now, " and "))
		}
	}
	return nil
}

func gpuBackends(r *report.Report) (names []string) {
	for _, t := range r.Totals {
		if t.Kind == driver.GPU && t.Backend != "" {
			names = append(names, t.Backend)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// countersOf lists the counters of both reports. A counter adds up, or is deterministic, only if
// both say so. It is not deterministic either if the old report's repeated runs disagree.
func countersOf(old, now *report.Report, o Options) []report.Counter {
	all := slices.Clone(old.Counters)
	for _, c := range now.Counters {
		if i := slices.IndexFunc(all, func(other report.Counter) bool { return other.Name == c.Name }); i < 0 {
			all = append(all, c)
		} else {
			all[i].Additive, all[i].Deterministic = all[i].Additive && c.Additive, all[i].Deterministic && c.Deterministic
		}
	}
	for i, c := range all {
		if slices.ContainsFunc(old.Totals, func(t report.Total) bool { return t.Counter == c.Name && t.Spread > rounding }) {
			all[i].Deterministic = false
		}
	}
	if o.Time {
		all = append(all, report.Counter{Name: report.ByTime, Additive: true})
	}
	return slices.DeleteFunc(all, func(c report.Counter) bool { return o.ignores(c.Name) })
}

// totalOf returns a counter's total over all devices. The total time is that of the kernels or,
// if there are none, that of the outermost regions.
func totalOf(r *report.Report, c report.Counter) report.Figure {
	var parts []report.Figure
	for _, t := range r.Totals {
		if t.Counter == c.Name {
			parts = append(parts, t.Figure)
		}
	}
	if c.Name == report.ByTime {
		for _, k := range r.Kernels {
			parts = append(parts, k.Time)
		}
		for _, g := range r.Regions {
			if g.Depth == 0 && len(r.Kernels) == 0 {
				parts = append(parts, g.Time)
			}
		}
	}
	return report.Combine(parts, c.Additive)
}

// movement returns how the value has moved. If a side has only a range, the ranges are compared,
// and the end that moved most counts. A side that was not counted is taken as 0.
func (c *Change) movement() movement {
	if c.Old.Value.Defined() && c.New.Value.Defined() {
		return movement{c.Old.Size(), c.New.Value.Minus(c.Old.Value)}
	}
	ends := func(f report.Figure) (low, high number.Number) {
		if f.Max.Defined() && !f.Mean.Defined() { // Only a ratio has a range and no mean.
			return f.Min, f.Max
		}
		value := number.Count(0).Add(f.Value)
		return value, value
	}
	oldLow, oldHigh := ends(c.Old)
	newLow, newHigh := ends(c.New)
	if low, high := newLow.Minus(oldLow), newHigh.Minus(oldHigh); math.Abs(low) > math.Abs(high) {
		return movement{oldHigh.Float64(), low}
	}
	return movement{oldHigh.Float64(), newHigh.Minus(oldHigh)}
}

func (c *Change) judge(additive bool, threshold float64) {
	tolerated, better := threshold, lowerIsBetter
	if _, whole := c.Old.Value.Uint64(); c.Exact && whole && additive {
		tolerated = 0
	} else if c.Exact {
		tolerated = 100 * rounding
	}
	if !additive {
		better = neitherIsBetter
	}
	switch {
	case !c.New.Counted():
		c.Verdict = Missing
	case !c.Old.Counted():
		c.Verdict = Added
	default:
		c.Verdict = c.movement().verdict(tolerated, better)
	}
}

// entry is the figure of a region, or of a kernel as if that were an outermost region.
type entry struct {
	name, path string
	depth      int
	figure     report.Figure
}

func kernelEntries(r *report.Report, c report.Counter) (entries []entry) {
	for _, k := range r.Kernels {
		entries = append(entries, entry{k.Name, k.Name, 0, k.By(c.Name)})
	}
	return entries
}

func regionEntries(r *report.Report, c report.Counter) (entries []entry) {
	for _, g := range r.Regions {
		entries = append(entries, entry{g.Name, g.Path, g.Depth, g.By(c.Name)})
	}
	return entries
}

// changes lists the entries that differ. A side that has no entries did not record them, and
// then nothing is listed.
func changes(old, now []entry, c report.Counter, threshold float64) (differing []Change) {
	if len(old) == 0 || len(now) == 0 {
		return nil
	}
	// A tree pairs the entries of the two sides, since paths that were cut short may be alike.
	tree := regiontree.New[Change](0)
	nextOld, nextNew := tree.Follow(), tree.Follow()
	for _, e := range old {
		nextOld(e.name, e.depth).Value = Change{Name: e.path, Old: e.figure}
	}
	for _, e := range now {
		change := &nextNew(e.name, e.depth).Value
		change.Name, change.New = e.path, e.figure
	}
	for node := range tree.All() {
		change := node.Value
		change.Counter, change.Exact = c.Name, c.Deterministic
		change.judge(c.Additive, threshold)
		if change.Verdict == Regressed || change.Verdict == Improved {
			change.Verdict = Changed
		}
		if change.Verdict != Same && (change.Old.Counted() || change.New.Counted()) {
			differing = append(differing, change)
		}
	}
	slices.SortStableFunc(differing, func(a, b Change) int { return cmp.Compare(math.Abs(b.movement().rise), math.Abs(a.movement().rise)) })
	return differing
}
