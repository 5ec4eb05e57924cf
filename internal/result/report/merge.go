package report

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// MaxPath is the most bytes of a region's path that a report keeps. The path is only for showing.
const MaxPath = 400

// New merges the contents of a result folder. The processes of a rank are added, and so are the
// ranks. Runs are averaged. Passes repeat the same work, so each adds only its own events.
func New(folder *result.Folder) *Report {
	r := &Report{Version: Version, Stat: newStat(folder), Totals: []Total{}, Kernels: []Kernel{}, Regions: []Region{}}
	r.Sections.Collectives = folder.Collectives
	m := merger{
		report: r, definitions: definitions{}, counterIndex: map[string]int{},
		totalByName: map[string]*totalReadings{}, kernelByName: map[string]*kernelReadings{}, regions: regiontree.New[regionReadings](MaxPath),
	}
	summaries := r.arrange(folder.Summaries)
	for _, s := range summaries {
		m.add(s)
	}
	m.finishTotals()
	for _, k := range m.kernels {
		k.Launches, k.Time, k.Values = k.launches.figure(true), k.time.figure(true), m.figures(k.values)
		r.Kernels = append(r.Kernels, k.Kernel)
	}
	for node := range m.regions.All() {
		g := &node.Value
		r.Regions = append(r.Regions, Region{
			Name: node.Name, Path: node.Path, Depth: node.Depth,
			Calls: g.calls.figure(true), Time: g.time.figure(true), ExclusiveTime: g.exclusiveTime.figure(true),
			Inclusive: m.figures(g.inclusive), Exclusive: m.figures(g.exclusive),
		})
	}
	r.SlowestRank = cmp.Or(m.regionTime.figure(true).MaxRank, m.kernelTime.figure(true).MaxRank, m.wallTime.figure(true).MaxRank)
	r.addNotes(folder, summaries)
	return r
}

// placed is a summary with its place among the ranks, runs and passes.
type placed struct {
	*result.Summary
	at *place
}

// arrange gives each summary its place, and sorts the summaries by pass, rank and run. It also
// fills in how many processes, ranks, runs and passes there are.
func (r *Report) arrange(summaries []result.Summary) []placed {
	all := make([]placed, len(summaries))
	runs := map[int]map[string]map[int]bool{} // The runs that counted, by pass and then by rank.
	processes := map[[2]int]int{}             // The number of processes, by pass and run.
	nameOrigins := severalOrigins(summaries)
	for i := range summaries {
		s := &summaries[i]
		at := &place{pass: s.Pass, run: s.Run}
		if s.Rank != nil {
			at.rank = strconv.Itoa(*s.Rank)
		}
		if nameOrigins {
			at.rank = safetext.Clean(path.Join(s.Origin, at.rank))
		}
		if runs[at.pass] == nil {
			runs[at.pass] = map[string]map[int]bool{}
		}
		if runs[at.pass][at.rank] == nil {
			runs[at.pass][at.rank] = map[int]bool{}
		}
		// A run that failed to count must not lower the mean as if it had counted zero.
		if s.Error == "" || s.Totals != nil {
			runs[at.pass][at.rank][at.run] = true
		}
		processes[[2]int{at.pass, at.run}]++
		all[i] = placed{s, at}
	}
	r.Passes = len(runs)
	for _, s := range all {
		s.at.ranks, s.at.runs = len(runs[s.at.pass]), max(len(runs[s.at.pass][s.at.rank]), 1)
		r.Ranks, r.Runs = max(r.Ranks, s.at.ranks), max(r.Runs, s.at.runs)
		r.Processes = max(r.Processes, processes[[2]int{s.at.pass, s.at.run}])
	}
	slices.SortStableFunc(all, func(a, b placed) int {
		// Comparing the lengths first puts rank 2 before rank 10.
		return cmp.Or(cmp.Compare(a.at.pass, b.at.pass), cmp.Compare(len(a.at.rank), len(b.at.rank)),
			cmp.Compare(a.at.rank, b.at.rank), cmp.Compare(a.at.run, b.at.run))
	})
	return all
}

// severalOrigins reports whether the results come from more than one of the user's subfolders.
// Each subfolder then counts as a rank that is named after it.
func severalOrigins(summaries []result.Summary) bool {
	return slices.ContainsFunc(summaries, func(s result.Summary) bool { return s.Origin != summaries[0].Origin })
}

// merger gathers the readings of every quantity, from which the report's figures are then made.
// Its lists are in the order in which their entries were first met.
type merger struct {
	report      *Report
	definitions definitions

	counterIndex map[string]int // Where each counter stands in the report's Counters.
	totals       []*totalReadings
	totalByName  map[string]*totalReadings
	kernels      []*kernelReadings
	kernelByName map[string]*kernelReadings
	regions      *regiontree.Node[regionReadings]

	regionTime, kernelTime, wallTime readings
}

type totalReadings struct {
	result.Event
	gpus     []string // The models of the ranks' GPUs, which may differ.
	readings readings
}

type kernelReadings struct {
	Kernel
	launches, time readings
	values         byCounter
}

type regionReadings struct {
	calls, time, exclusiveTime readings
	inclusive, exclusive       byCounter
}

// byCounter holds readings by the index of their counter in the report.
type byCounter []readings

// column links one event of a summary to the report.
type column struct {
	counter    int
	definition *definition
}

func (c *byCounter) add(at *place, columns []column, values result.Numbers, sums result.Sums) {
	for i, value := range values {
		one, counter := reading{at, value, columns[i].definition.sumsOf(sums, i)}, columns[i].counter
		if value.Defined() || one.sums != nil {
			*c = append(*c, make(byCounter, max(counter+1-len(*c), 0))...)
			(*c)[counter].add(one)
		}
	}
}

func (m *merger) figures(c byCounter) map[string]Figure {
	figures := map[string]Figure{}
	for i, r := range c {
		counter := m.report.Counters[i]
		if f := r.figure(counter.Additive); f.Counted() {
			figures[counter.Name] = f
		}
	}
	return figures
}

// addSorted adds to a sorted list the names that are new to it and not empty.
func addSorted(list []string, names ...string) []string {
	for _, name := range names {
		if i, known := slices.BinarySearch(list, name); !known && name != "" {
			list = slices.Insert(list, i, name)
		}
	}
	return list
}

func (at *place) count(n uint64) reading { return reading{at: at, value: number.Count(n)} }

func (at *place) nanoseconds(d time.Duration) reading { return at.count(uint64(max(d, 0))) }

// add takes the readings of one summary.
func (m *merger) add(s placed) {
	at, columns := s.at, m.addTotals(s)
	m.report.Modes = addSorted(m.report.Modes, safetext.Clean(s.Mode))
	m.wallTime.add(at.nanoseconds(s.End.Sub(s.Start)))
	for _, k := range s.Kernels {
		name := safetext.Clean(k.Name)
		kernel := m.kernelByName[name]
		if kernel == nil {
			kernel = &kernelReadings{Kernel: Kernel{Name: name, Graph: k.Graph}}
			m.kernelByName[name], m.kernels = kernel, append(m.kernels, kernel)
		}
		kernel.HostTimed = kernel.HostTimed || k.HostTimed
		kernel.launches.add(at.count(k.Launches))
		kernel.values.add(at, columns, k.Values, k.Sums)
		if k.Time > 0 { // A time of 0 means that it is not known.
			kernel.time.add(at.nanoseconds(k.Time))
			m.kernelTime.add(at.nanoseconds(k.Time))
		}
	}
	next := m.regions.Follow()
	for _, r := range s.Regions {
		region := &next(safetext.Clean(r.Name), r.Depth).Value
		region.calls.add(at.count(r.Calls))
		region.time.add(at.nanoseconds(r.Time))
		region.exclusiveTime.add(at.nanoseconds(r.ExclusiveTime))
		region.inclusive.add(at, columns, r.Inclusive, r.InclusiveSums)
		region.exclusive.add(at, columns, r.Exclusive, r.ExclusiveSums)
		if r.Depth == 0 {
			m.regionTime.add(at.nanoseconds(r.Time))
		}
	}
}

// addTotals takes the totals of one summary, and returns a column for each of its events.
func (m *merger) addTotals(s placed) []column {
	r := m.report
	columns := make([]column, len(s.Events))
	for i, e := range s.Events {
		e.Name, e.Counter, e.Unit = safetext.Clean(e.Name), safetext.Clean(e.Counter), safetext.Clean(e.Unit)
		index, known := m.counterIndex[e.Counter]
		if !known {
			index, m.counterIndex[e.Counter] = len(r.Counters), len(r.Counters)
			r.Counters = append(r.Counters, Counter{Name: e.Counter, Unit: e.Unit, Additive: true, Deterministic: true})
		}
		columns[i] = column{index, m.definitions.of(e)}
		c := &r.Counters[index]
		c.Additive, c.Deterministic = c.Additive && e.Additive, c.Deterministic && e.Deterministic

		total := m.totalByName[e.Name]
		if total == nil {
			total = &totalReadings{Event: e}
			m.totalByName[e.Name], m.totals = total, append(m.totals, total)
		}
		total.gpus = addSorted(total.gpus, safetext.Clean(e.GPU))
		if s.Totals != nil {
			total.readings.add(reading{s.at, s.Totals[i], columns[i].definition.sumsOf(s.TotalSums, i)})
		} else if s.Error == "" && e.Additive {
			total.readings.add(reading{at: s.at, value: sumOfParts(s.Summary, i)})
		}
	}
	return columns
}

// sumOfParts stands in for a total in files that have only kernels or only regions.
func sumOfParts(s *result.Summary, event int) (sum number.Number) {
	for _, k := range s.Kernels {
		sum = sum.Add(k.Values[event])
	}
	for _, r := range s.Regions {
		if r.Depth == 0 && s.Kernels == nil {
			sum = sum.Add(r.Inclusive[event])
		}
	}
	return sum
}

// finishTotals makes the report's totals. It leaves out the GPUs that did nothing if another did
// something, and the counters that are listed as not counted.
func (m *merger) finishTotals() {
	type device struct {
		backend string
		index   int
	}
	working := map[device]bool{}
	for _, t := range m.totals {
		if t.Kind == driver.GPU && slices.ContainsFunc(t.readings, func(r reading) bool { return r.value.Defined() && r.value.Float64() != 0 }) {
			working[device{t.Backend, t.Device}] = true
		}
	}
	r := m.report
	for _, t := range m.totals {
		idle := t.Kind == driver.GPU && len(working) > 0 && !working[device{t.Backend, t.Device}]
		if !idle && !r.lacks(t.Counter) {
			r.GPUs = addSorted(r.GPUs, t.gpus...)
			figure := t.readings.figure(r.Counters[m.counterIndex[t.Counter]].Additive)
			r.Totals = append(r.Totals, Total{Event: t.Name, Counter: t.Counter, Backend: safetext.Clean(t.Backend), Kind: t.Kind, Unit: t.Unit, Figure: figure})
		}
	}
}
