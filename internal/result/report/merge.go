package report

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const (
	// maxPath bounds a region's path, which is only for showing.
	maxPath = 400
	// maxFailures is how many processes' failures are told one by one.
	maxFailures = 8
)

// Merge makes one report. The processes of a rank are added, and so are ranks.
// Runs are averaged. Passes repeat the same work, so each adds only its events.
func Merge(summaries []result.Summary) *Report {
	m := merger{
		report:   &Report{Version: version, Processes: len(summaries)},
		counters: map[string]int{}, totals: map[string]*totalTally{}, kernels: map[string]*kernelTally{},
	}
	for _, p := range m.arrange(summaries) {
		m.add(p.Summary, p.at)
	}
	m.finishTotals()
	m.finishKernels()
	m.report.Regions = m.list([]Region{}, &m.regions, "", 0)
	m.finishNotes()
	return m.report
}

type merger struct {
	report *Report

	counters    map[string]int
	totals      map[string]*totalTally
	totalOrder  []*totalTally
	kernels     map[string]*kernelTally
	kernelOrder []*kernelTally
	regions     regionTally

	regionTime, kernelTime, wallTime readings

	failures             []string
	dropped, failedCalls uint64
	filtered             bool
	// unsummed says that another tool's files have a counter that may be a ratio.
	unsummed bool
}

// columns holds readings by the index of their counter.
type columns []readings

func (c *columns) add(at *place, counters []int, values []result.Number) {
	for i, value := range values {
		if value.Defined() {
			*c = append(*c, make(columns, max(counters[i]+1-len(*c), 0))...)
			(*c)[counters[i]].add(at, value)
		}
	}
}

func (m *merger) figures(c columns) map[string]Figure {
	figures := map[string]Figure{}
	for i, r := range c {
		if counter := m.report.Counters[i]; len(r) > 0 {
			figures[counter.Name] = r.figure(counter.Additive)
		}
	}
	return figures
}

type totalTally struct {
	result.Event
	gpus     []string // the ranks' models, which may differ
	readings readings
}

type kernelTally struct {
	Kernel
	launches, time readings
	values         columns
}

type regionTally struct {
	name                       string
	calls, time, exclusiveTime readings
	inclusive, exclusive       columns
	byName                     map[string]*regionTally
	children                   []*regionTally
}

type placed struct {
	*result.Summary
	at *place
}

// arrange gives each summary its place, and sorts them as readings must be.
func (m *merger) arrange(summaries []result.Summary) []placed {
	several := slices.ContainsFunc(summaries, func(s result.Summary) bool { return s.Origin != summaries[0].Origin })
	all := make([]placed, len(summaries))
	runs := map[int]map[string]map[int]bool{} // by pass and rank
	for i := range summaries {
		s := &summaries[i]
		at := &place{pass: s.Pass, run: s.Run}
		if s.Rank != nil {
			at.rank = strconv.Itoa(*s.Rank)
		}
		if several {
			at.rank = safetext.Clean(path.Join(s.Origin, at.rank))
		}
		if runs[at.pass] == nil {
			runs[at.pass] = map[string]map[int]bool{}
		}
		if runs[at.pass][at.rank] == nil {
			runs[at.pass][at.rank] = map[int]bool{}
		}
		// A run that could not count is no run in which nothing happened.
		if s.Error == "" || s.Totals != nil {
			runs[at.pass][at.rank][at.run] = true
		}
		all[i] = placed{s, at}
	}
	r := m.report
	r.Passes = len(runs)
	for _, p := range all {
		p.at.ranks, p.at.runs = len(runs[p.at.pass]), max(len(runs[p.at.pass][p.at.rank]), 1)
		r.Ranks, r.Runs = max(r.Ranks, p.at.ranks), max(r.Runs, p.at.runs)
	}
	slices.SortStableFunc(all, func(a, b placed) int {
		return cmp.Or(cmp.Compare(a.at.pass, b.at.pass), cmp.Compare(len(a.at.rank), len(b.at.rank)),
			cmp.Compare(a.at.rank, b.at.rank), cmp.Compare(a.at.run, b.at.run))
	})
	if len(summaries) > 0 && !several && r.Ranks < summaries[0].Ranks {
		m.failures = append(m.failures, fmt.Sprintf("only %d of the job's %d ranks have results here", r.Ranks, summaries[0].Ranks))
	}
	return all
}

// include adds to a sorted list the names that are new to it and not empty.
func include(list []string, names ...string) []string {
	for _, name := range names {
		if i, known := slices.BinarySearch(list, name); !known && name != "" {
			list = slices.Insert(list, i, name)
		}
	}
	return list
}

func nanoseconds(d time.Duration) result.Number { return result.Count(uint64(max(d, 0))) }

func (m *merger) add(s *result.Summary, at *place) {
	counters := m.addTotals(s, at)
	m.report.Modes = include(m.report.Modes, safetext.Clean(s.Mode))
	m.wallTime.add(at, nanoseconds(s.End.Sub(s.Start)))
	for _, k := range s.Kernels {
		name := safetext.Clean(k.Name)
		t := m.kernels[name]
		if t == nil {
			t = &kernelTally{Kernel: Kernel{Name: name, Graph: k.Graph}}
			m.kernels[name], m.kernelOrder = t, append(m.kernelOrder, t)
		}
		t.HostTimed = t.HostTimed || k.HostTimed
		t.launches.add(at, result.Count(k.Launches))
		t.values.add(at, counters, k.Values)
		if k.Time > 0 { // otherwise it is not known
			t.time.add(at, nanoseconds(k.Time))
			m.kernelTime.add(at, nanoseconds(k.Time))
		}
	}

	outer := []*regionTally{&m.regions}
	for _, r := range s.Regions {
		t := outer[r.Depth].child(safetext.Clean(r.Name))
		outer = append(outer[:r.Depth+1], t)
		t.calls.add(at, result.Count(r.Calls))
		t.time.add(at, nanoseconds(r.Time))
		t.exclusiveTime.add(at, nanoseconds(r.ExclusiveTime))
		t.inclusive.add(at, counters, r.Inclusive)
		t.exclusive.add(at, counters, r.Exclusive)
		if m.failedCalls += r.Failed; r.Depth == 0 {
			m.regionTime.add(at, nanoseconds(r.Time))
		}
	}

	m.dropped, m.filtered = m.dropped+s.DroppedRows, m.filtered || s.Filtered
	if s.Error != "" {
		who := fmt.Sprintf("process %d", s.PID)
		if at.rank != "" {
			who = "rank " + at.rank + ", " + who
		}
		m.failures = append(m.failures, who+" is incomplete: "+safetext.Clean(s.Error))
	}
}

// addTotals returns the index of each event's counter.
func (m *merger) addTotals(s *result.Summary, at *place) []int {
	r := m.report
	counters := make([]int, len(s.Events))
	for i, e := range s.Events {
		e.Name, e.Counter, e.Unit = safetext.Clean(e.Name), safetext.Clean(e.Counter), safetext.Clean(e.Unit)
		index, known := m.counters[e.Counter]
		if !known {
			index, m.counters[e.Counter] = len(r.Counters), len(r.Counters)
			r.Counters = append(r.Counters, Counter{Name: e.Counter, Unit: e.Unit, Additive: true, Deterministic: true})
		}
		counters[i], m.unsummed = index, m.unsummed || s.Version == 0 && !e.Additive
		c := &r.Counters[index]
		c.Additive, c.Deterministic = c.Additive && e.Additive, c.Deterministic && e.Deterministic

		t := m.totals[e.Name]
		if t == nil {
			t = &totalTally{Event: e}
			m.totals[e.Name], m.totalOrder = t, append(m.totalOrder, t)
		}
		t.gpus = include(t.gpus, safetext.Clean(e.GPU))
		if s.Totals != nil {
			t.readings.add(at, s.Totals[i])
		} else if s.Error == "" && e.Additive {
			t.readings.add(at, sumOfParts(s, i))
		}
	}
	return counters
}

// sumOfParts stands in for a total in files that have only kernels or only regions.
func sumOfParts(s *result.Summary, event int) (sum result.Number) {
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

func (t *regionTally) child(name string) *regionTally {
	child := t.byName[name]
	if child == nil {
		if t.byName == nil {
			t.byName = map[string]*regionTally{}
		}
		child = &regionTally{name: name}
		t.byName[name], t.children = child, append(t.children, child)
	}
	return child
}

// finishTotals leaves out the GPUs that did nothing, if another did something.
func (m *merger) finishTotals() {
	type device struct {
		backend string
		index   int
	}
	working := map[device]bool{}
	for _, t := range m.totalOrder {
		if t.Backend != eventname.CPU && slices.ContainsFunc(t.readings, func(r reading) bool { return r.value.Float64() != 0 }) {
			working[device{t.Backend, t.Device}] = true
		}
	}
	r := m.report
	r.Totals = []Total{}
	for _, t := range m.totalOrder {
		if t.Backend == eventname.CPU || len(working) == 0 || working[device{t.Backend, t.Device}] {
			r.GPUs = include(r.GPUs, t.gpus...)
			additive := r.Counters[m.counters[t.Counter]].Additive
			r.Totals = append(r.Totals, Total{Event: t.Name, Counter: t.Counter, Backend: safetext.Clean(t.Backend), Unit: t.Unit, Figure: t.readings.figure(additive)})
		}
	}
}

func (m *merger) finishKernels() {
	m.report.Kernels = make([]Kernel, len(m.kernelOrder))
	for i, t := range m.kernelOrder {
		t.Launches, t.Time, t.Values = t.launches.figure(true), t.time.figure(true), m.figures(t.values)
		m.report.Kernels[i] = t.Kernel
	}
}

func (m *merger) list(dst []Region, outer *regionTally, prefix string, depth int) []Region {
	for _, t := range outer.children {
		where := prefix + t.name
		if extra := len(where) - maxPath; extra > 0 {
			where = "..." + strings.ToValidUTF8(where[extra:], "")
		}
		dst = append(dst, Region{
			Name: t.name, Path: where, Depth: depth,
			Calls: t.calls.figure(true), Time: t.time.figure(true), ExclusiveTime: t.exclusiveTime.figure(true),
			Inclusive: m.figures(t.inclusive), Exclusive: m.figures(t.exclusive),
		})
		dst = m.list(dst, t, where+"/", depth+1)
	}
	return dst
}

func (m *merger) finishNotes() {
	r := m.report
	r.SlowestRank = cmp.Or(m.regionTime.figure(true).MaxRank, m.kernelTime.figure(true).MaxRank, m.wallTime.figure(true).MaxRank)
	if r.Notes = m.failures; len(r.Notes) > maxFailures {
		r.Notes = append(r.Notes[:maxFailures], fmt.Sprintf("%d more processes are incomplete", len(m.failures)-maxFailures))
	}
	if m.failedCalls > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%d calls of regions could not be read, and are left out", m.failedCalls))
	}
	r.Incomplete, r.partial = len(r.Notes) > 0, m.dropped > 0
	if m.dropped > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%d launches were dropped from the kernels' rows; the totals include them", m.dropped))
	}
	if m.unsummed {
		r.Notes = append(r.Notes, "some counters may be ratios, which another tool's files cannot combine; they are shown only for what ran once")
	}
	if m.filtered {
		r.Notes = append(r.Notes, "a filter chose which launches got a row; the totals include them all")
	}
}
