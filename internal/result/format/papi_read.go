package format

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/result"
)

// papiOwnKeys are the keys of an entry that are not events.
var papiOwnKeys = []string{"name", "parent_region_id", "region_count", "cycles", "real_time_nsec"}

// tallies holds tallies by the index of their event.
type tallies map[int]result.Tally

func (all tallies) merge(one result.Tally) {
	t := all[one.Event]
	t.Event = one.Event
	t.Merge(one)
	all[one.Event] = t
}

func (all tallies) sorted() []result.Tally {
	return slices.SortedFunc(maps.Values(all), func(a, b result.Tally) int { return a.Event - b.Event })
}

// papiTotal adds up the calls of one region.
type papiTotal struct {
	result.Region
	tallies tallies
}

// papiReader sums up a file that PAPI wrote.
type papiReader struct {
	summary    result.Summary
	eventIndex map[string]int
	mhz        float64
	root       *regiontree.Node[papiTotal]
	totals     tallies
}

// readPAPI reads a region file of PAPI 6.0 or later. The path is for messages.
func readPAPI(path string, data []byte) (result.Summary, error) {
	var file papiInput
	if err := json.Unmarshal(data, &file); err != nil {
		return result.Summary{}, fmt.Errorf("not a region file of PAPI's: %w", err)
	}
	if file.Threads == nil {
		return result.Summary{}, errors.New(`not a region file: it has no "threads"`)
	}
	r := papiReader{summary: result.Summary{Run: 1, Pass: 1}, eventIndex: map[string]int{}, root: regiontree.New[papiTotal](0), totals: tallies{}}
	r.mhz, _ = strconv.ParseFloat(string(file.MHz), 64) // Without it, the times of PAPI 6 are unknown.
	r.defineEvents(&file)
	for number, thread := range *file.Threads {
		if err := r.addThread(thread.Regions); err != nil {
			return result.Summary{}, fmt.Errorf("thread %d, %w", number, err)
		}
	}
	s := &r.summary
	for node := range r.root.All() {
		s.Regions = append(s.Regions, r.finishRegion(node))
	}
	if gap := r.markMissingValues(); gap != "" {
		s.Gaps = []string{path + gap}
	}
	s.Tallies = r.totals.sorted()
	return *s, nil
}

// defineEvents lists the events that the file defines. PAPI 6 defines none, so there the entries
// show which there are.
func (r *papiReader) defineEvents(file *papiInput) {
	definitions := map[string]papiEventDef{}
	for _, thread := range *file.Threads {
		for _, entry := range thread.Regions {
			for key := range entry.cells {
				if file.Definitions == nil && !slices.Contains(papiOwnKeys, key) {
					definitions[key] = papiEventDef{Type: "delta"} // That is PAPI's default.
				}
			}
		}
	}
	maps.Copy(definitions, file.Definitions)
	for i, name := range slices.Sorted(maps.Keys(definitions)) {
		prefix, _, _ := eventname.Split(name)
		e := result.Event{Name: name, Counter: eventname.Counter(name), Kind: driver.Sensor}
		e.Backend = cmp.Or(definitions[name].Component, strings.TrimSuffix(prefix, ":::"), papiCPU)
		switch e.Backend {
		case papiCPU, eventname.CPU:
			e.Backend, e.Kind = eventname.CPU, driver.CPU
		case "rocm", "rocp_sdk", "cuda", "emu":
			e.Kind = driver.GPU
		}
		e.Additive = strings.EqualFold(strings.TrimSpace(definitions[name].Type), "delta") && deltaAdds(e.Backend, name)
		r.summary.Events, r.eventIndex[name] = append(r.summary.Events, e), i
	}
}

func (r *papiReader) addThread(entries papiEntries) error {
	nodes := map[string]*regiontree.Node[papiTotal]{}
	outermost := tallies{}
	for _, entry := range entries {
		outer, knowsNesting := entry.cells["parent_region_id"]
		parent := cmp.Or(nodes[string(outer)], r.root)
		name, named := entry.cells["name"]
		if !named {
			name, parent = papiCell(entry.key), r.root
		}
		node := parent.Child(string(name))
		nodes[entry.key] = node
		values, err := r.addEntry(node, entry)
		if err != nil {
			return fmt.Errorf("region %.80s: %w", entry.key, err)
		}
		for _, one := range values {
			known, has := outermost[one.Event]
			switch {
			case parent != r.root:
			case knowsNesting || named || !has || !r.summary.Events[one.Event].Additive:
				outermost.merge(one)
			default:
				// PAPI 6 does not say whether one region lies within another, so their sum may count
				// work twice. All that is certain is that the thread did as much as its largest.
				if one.Sum.Minus(known.Sum) > 0 {
					known = one
				}
				known.Partial, r.summary.NestingUnknown = true, true
				outermost[one.Event] = known
			}
		}
	}
	for _, one := range outermost {
		r.totals.merge(one)
	}
	return nil
}

// addEntry adds an entry to the total of its region, and returns the entry's values.
func (r *papiReader) addEntry(node *regiontree.Node[papiTotal], entry papiEntry) (values []result.Tally, err error) {
	if node.Depth == limits.RegionDepth {
		return nil, fmt.Errorf("regions nest deeper than %d", limits.RegionDepth)
	}
	total := &node.Value
	if total.tallies == nil {
		total.Name, total.Depth, total.tallies = node.Name, node.Depth, tallies{}
	}
	calls, err := strconv.ParseUint(string(cmp.Or(entry.cells["region_count"], "1")), 10, 32)
	if err != nil {
		return nil, errors.New("region_count is not a whole number")
	}
	total.Calls += calls
	if err := r.addTime(&total.Region, entry); err != nil {
		return nil, err
	}
	for key, cell := range entry.cells {
		event, isEvent := r.eventIndex[key]
		if !isEvent || cell == "" {
			continue
		}
		value, err := number.Parse(string(cell))
		if err != nil {
			return nil, err
		}
		switch additive := r.summary.Events[event].Additive; {
		case additive && !(value.Float64() >= 0):
			continue // A multiplexed or wrapped counter can go below zero, and that is no count.
		case !additive && calls > 1:
			value = number.Number{} // PAPI 6 has added up the readings of a ratio.
		}
		one := result.Tally{Event: event}
		one.Add(value, calls)
		total.tallies.merge(one)
		values = append(values, one)
	}
	return values, nil
}

// addTime adds an entry's time. PAPI 6.0 has only cycles, from which the time is estimated.
func (r *papiReader) addTime(region *result.Region, entry papiEntry) error {
	key := "real_time_nsec"
	if _, timed := entry.cells[key]; !timed && entry.cells["name"] == "" {
		key = "cycles"
	}
	n, err := strconv.ParseUint(string(entry.cells[key]), 10, 63)
	if err != nil {
		return errors.New(key + " is not a whole number")
	}
	elapsed := time.Duration(n)
	if key == "cycles" {
		ns := float64(n) * 1000 / r.mhz
		if !(ns >= 0 && ns < math.MaxInt64) {
			region.Precision = result.Unknown
			return nil
		}
		elapsed, region.Precision = time.Duration(ns), max(region.Precision, result.Estimated)
	}
	region.Time += elapsed
	return nil
}

// finishRegion returns a region with its exclusive figures, which PAPI's files do not have.
func (r *papiReader) finishRegion(node *regiontree.Node[papiTotal]) result.Region {
	region, within := node.Value.Region, tallies{}
	region.ExclusiveTime, region.InclusiveTallies = region.Time, node.Value.tallies.sorted()
	var callsWithin uint64
	for _, inner := range node.Children {
		region.ExclusiveTime = max(region.ExclusiveTime-inner.Value.Time, 0)
		callsWithin += inner.Value.Calls
		for _, one := range inner.Value.tallies {
			within.merge(one)
		}
	}
	for _, own := range region.InclusiveTallies {
		inner := within[own.Event]
		switch {
		case r.summary.NestingUnknown:
			continue
		case node.Children == nil:
		case !r.summary.Events[own.Event].Additive || own.Calls < region.Calls || inner.Calls < callsWithin:
			continue
		default:
			own.Sum = number.Real(own.Sum.Minus(inner.Sum))
		}
		region.ExclusiveTallies = append(region.ExclusiveTallies, own)
	}
	return region
}

// markMissingValues marks the counts that some calls lack. If there are any, it returns the rest of
// a sentence that says so.
func (r *papiReader) markMissingValues() (gap string) {
	s := &r.summary
	allCalls, counted := uint64(0), map[int]uint64{}
	for _, region := range s.Regions {
		for _, list := range [][]result.Tally{region.InclusiveTallies, region.ExclusiveTallies} {
			for i, t := range list {
				list[i].Partial = t.Calls < region.Calls
			}
		}
		allCalls += region.Calls
		for _, t := range region.InclusiveTallies {
			counted[t.Event] += t.Calls
		}
	}
	for event, e := range s.Events {
		if e.Additive && counted[event] < allCalls {
			r.totals.merge(result.Tally{Event: event, Partial: true})
			gap = cmp.Or(gap, fmt.Sprintf(" has no count of %.80s, or a negative one, for %d of its %d calls", e.Name, allCalls-counted[event], allCalls))
		}
	}
	return gap
}
