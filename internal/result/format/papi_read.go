package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/result"
)

// readPAPI sums up a file that PAPI wrote, in which every call has an entry.
func readPAPI(data []byte) (result.Summary, error) {
	var file papiFile
	if err := json.Unmarshal(data, &file); err != nil {
		return result.Summary{}, fmt.Errorf("not a region file of PAPI's: %w", err)
	}
	if file.Threads == nil {
		return result.Summary{}, errors.New(`not a region file: it has no "threads"`)
	}
	s := result.Summary{Run: 1, Pass: 1}
	for _, name := range slices.Sorted(maps.Keys(file.Definitions)) {
		d, counter := file.Definitions[name], eventname.Counter(name)
		onCPU := d.Component == papiCPU || d.Component == eventname.CPU
		if onCPU {
			d.Component = eventname.CPU
		}
		s.Events = append(s.Events, result.Event{
			Name: name, Counter: counter, Backend: d.Component,
			Additive: d.Type == "delta" && (onCPU || knownToAdd(counter)),
		})
	}
	root := regiontree.New[result.Region](0)
	for _, thread := range slices.Sorted(maps.Keys(file.Threads)) {
		entries, nodes := file.Threads[thread].Regions, map[int]*regiontree.Node[result.Region]{}
		// PAPI numbers calls as they begin, so in this order a call comes after the one around it.
		for _, id := range slices.Sorted(maps.Keys(entries)) {
			parent := root
			if outer, err := strconv.Atoi(entries[id]["parent_region_id"].Text); err == nil && nodes[outer] != nil {
				parent = nodes[outer]
			}
			nodes[id] = parent.Child(entries[id]["name"].Text)
			if err := addPAPICall(nodes[id], entries[id], s.Events); err != nil {
				return result.Summary{}, fmt.Errorf("thread %d, region %d: %w", thread, id, err)
			}
		}
	}
	for node := range root.All() {
		s.Regions = append(s.Regions, withExclusive(node, s.Events))
	}
	return s, nil
}

// addPAPICall adds one call to the total of its region.
func addPAPICall(node *regiontree.Node[result.Region], entry papiRegion, events []result.Event) error {
	if node.Depth == limits.RegionDepth {
		return fmt.Errorf("regions nest deeper than %d", limits.RegionDepth)
	}
	elapsed, err := strconv.ParseUint(entry["real_time_nsec"].Text, 10, 63)
	if err != nil {
		return errors.New("real_time_nsec is not a whole number")
	}
	r := &node.Value
	r.Name, r.Depth, r.Inclusive = node.Name, node.Depth, pad(r.Inclusive, len(events))
	r.Calls++
	r.Time += time.Duration(elapsed)
	for i, e := range events {
		value, given := entry[e.Name]
		if !given || value.Undefined != "" {
			continue
		}
		n, err := number.Parse(value.Text)
		if err != nil {
			return err
		}
		r.Inclusive[i] = r.Inclusive[i].Add(n)
		if !e.Additive && r.Calls > 1 {
			r.Inclusive[i] = number.Number{} // A ratio over several calls would need the raw sums.
		}
	}
	return nil
}

// withExclusive returns a region with its exclusive figures, which PAPI's files do not have.
func withExclusive(node *regiontree.Node[result.Region], events []result.Event) result.Region {
	r := node.Value
	r.ExclusiveTime, r.Exclusive = r.Time, slices.Clone(r.Inclusive)
	for _, inner := range node.Children {
		r.ExclusiveTime = max(r.ExclusiveTime-inner.Value.Time, 0)
		for i, e := range events {
			r.Exclusive[i] = number.Real(r.Exclusive[i].Minus(inner.Value.Inclusive[i]))
			if !e.Additive {
				r.Exclusive[i] = number.Number{}
			}
		}
	}
	return r
}
