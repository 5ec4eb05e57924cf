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

	before, after *side
	counters      map[string]report.Counter // by name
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
	if old.NotWhole != "" {
		return nil, fmt.Errorf("the old measurement is incomplete, so record it again: %s", old.NotWhole)
	}
	if err := sameHardware(old, now); err != nil && !o.AnyDevice {
		return nil, err
	}
	o.Time = o.Time || o.gatesTime()
	before, after := newSide(old, nil), newSide(now, old)
	counters := countersOf(before, after, o.Time)
	o, err := o.forFolders(before, after, counters)
	if err != nil {
		return nil, err
	}
	d := &Folders{Outcome: newOutcome(o, now.NotWhole), Totals: []Change{}, Kernels: []Change{}, Regions: []Change{}, before: before, after: after}
	d.counters = map[string]report.Counter{}
	for _, c := range counters {
		d.counters[c.Name] = c
	}
	var compared []report.Counter
	for _, c := range slices.DeleteFunc(counters, func(c report.Counter) bool { return o.ignores(c.Name) }) {
		total := Change{Counter: c.Name, Old: before.total(c), New: after.total(c), Exact: c.Deterministic}
		if !total.Old.Counted() && !total.New.Counted() {
			continue
		}
		total.judge(c.Additive, o.Threshold)
		d.Totals = append(d.Totals, total)
		d.Passed = d.Passed && !o.fails(c.Name, total.Verdict)
		if total.Old.Counted() && total.New.Counted() {
			compared = append(compared, c)
		}
	}
	if d.Passed && compared == nil {
		return nil, errors.New("the measurements have no counter in common")
	}
	if d.Passed && !slices.ContainsFunc(compared, func(c report.Counter) bool { return o.judges(c.Name) }) {
		return nil, errGateNotInNew(o.Gate)
	}
	if !old.RowsDropped && !now.RowsDropped {
		d.Kernels = append(d.Kernels, changes(before.kernels(), after.kernels(), compared, o.Threshold)...)
	}
	d.Regions = append(d.Regions, changes(before.regions(), after.regions(), compared, o.Threshold)...)
	return d, nil
}

// forFolders returns the options with their names spelled as the counters are, or why they do not
// suit the two sides.
func (o Options) forFolders(old, now *side, counters []report.Counter) (Options, error) {
	var all, inOld []string
	for _, c := range counters {
		all = append(all, c.Name)
		if old.total(c).Counted() {
			inOld = append(inOld, c.Name)
		}
	}
	o = o.spelledAs(slices.Values(all))
	if o.Time && !o.ignores(report.ByTime) && (old.TimesUnknown || now.TimesUnknown) {
		return o, errors.New("some times are unknown, so they cannot be compared; leave out --time and --gate time")
	}
	if o.gatesTime() && !slices.Contains(inOld, report.ByTime) {
		return o, errors.New("--gate time needs the times of kernels or regions, and OLD has neither; record them with `wavecount stat --kernels`")
	}
	o, err := o.withGateOf(slices.Values(inOld))
	if err != nil {
		return o, err
	}
	for _, c := range counters {
		if !c.Additive && slices.Contains(o.Gate, c.Name) {
			return o, errGatesRatio(c.Name)
		}
	}
	return o, nil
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

// countersOf lists the counters of both sides. A counter adds up, or is deterministic, only if both
// say so. It is not deterministic either if the old side's repeated runs disagree.
func countersOf(old, now *side, withTime bool) []report.Counter {
	var all []report.Counter
	index := map[string]int{}
	for _, s := range []*side{old, now} {
		for _, c := range s.Counters {
			c.Name = s.names[c.Name]
			if i, known := index[c.Name]; known {
				all[i].Additive, all[i].Deterministic = all[i].Additive && c.Additive, all[i].Deterministic && c.Deterministic
			} else {
				index[c.Name], all = len(all), append(all, c)
			}
		}
	}
	for i, c := range all {
		if slices.ContainsFunc(old.totals[c.Name], func(f report.Figure) bool { return f.Spread > rounding }) {
			all[i].Deterministic = false
		}
	}
	if withTime {
		all = append(all, report.Counter{Name: report.ByTime, Additive: true})
	}
	return all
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

// pair returns each entry of the old side with that of the new side. Where a side lacks one, it is zero.
func pair(old, now []entry) (pairs [][2]entry) {
	// A tree pairs the entries, since paths that were cut short may be alike.
	tree := regiontree.New[[2]entry](0)
	for i, entries := range [][]entry{old, now} {
		next := tree.Follow()
		for _, e := range entries {
			next(e.name, e.depth).Value[i] = e
		}
	}
	for node := range tree.All() {
		pairs = append(pairs, node.Value)
	}
	return pairs
}

// changes lists the entries that differ, by counter and with the largest change first. A side that
// has no entries did not record them, and then nothing is listed.
func changes(old, now []entry, counters []report.Counter, threshold float64) (differing []Change) {
	if len(old) == 0 || len(now) == 0 {
		return nil
	}
	byCounter := map[string][]Change{}
	for _, both := range pair(old, now) {
		before, after := both[0], both[1]
		name := cmp.Or(after.path, before.path)
		for counter, f := range before.figures {
			byCounter[counter] = append(byCounter[counter], Change{Name: name, Old: f, New: after.figures[counter]})
		}
		for counter, f := range after.figures {
			if _, paired := before.figures[counter]; !paired {
				byCounter[counter] = append(byCounter[counter], Change{Name: name, New: f})
			}
		}
	}
	for _, c := range counters {
		first := len(differing)
		for _, change := range byCounter[c.Name] {
			change.Counter, change.Exact = c.Name, c.Deterministic
			change.judge(c.Additive, threshold)
			if change.Verdict == Regressed || change.Verdict == Improved {
				change.Verdict = Changed
			}
			if change.Verdict != Same {
				differing = append(differing, change)
			}
		}
		slices.SortStableFunc(differing[first:], func(a, b Change) int { return cmp.Compare(math.Abs(b.movement().rise), math.Abs(a.movement().rise)) })
	}
	return differing
}
