package result

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
)

// readPAPI sums up a file that PAPI wrote, in which every call has an entry.
func readPAPI(data []byte) (Summary, error) {
	var file papiFile
	if err := json.Unmarshal(data, &file); err != nil {
		return Summary{}, fmt.Errorf("not a region file of PAPI's: %w", err)
	}
	if file.Threads == nil {
		return Summary{}, errors.New(`not a region file: it has no "threads"`)
	}
	s := Summary{Run: 1, Pass: 1}
	for _, name := range slices.Sorted(maps.Keys(file.Definitions)) {
		d, counter := file.Definitions[name], CounterName(name)
		if d.Component == papiCPU {
			d.Component = eventname.CPU
		}
		s.Events = append(s.Events, Event{
			Name: name, Counter: counter, Backend: d.Component,
			Additive: d.Type == "delta" && (d.Component == eventname.CPU || knownToAdd(counter)),
		})
	}
	root := &papiNode{Region: Region{Depth: -1}}
	for _, thread := range slices.Sorted(maps.Keys(file.Threads)) {
		entries, nodes := file.Threads[thread].Regions, map[int]*papiNode{}
		// A call's number is above that of the call around it.
		for _, id := range slices.Sorted(maps.Keys(entries)) {
			parent := root
			if outer, err := strconv.Atoi(entries[id]["parent_region_id"].Text); err == nil && nodes[outer] != nil {
				parent = nodes[outer]
			}
			var err error
			if nodes[id], err = parent.add(entries[id], s.Events); err != nil {
				return Summary{}, fmt.Errorf("thread %d, region %d: %w", thread, id, err)
			}
		}
	}
	s.Regions = root.list(nil, s.Events)
	return s, nil
}

type papiNode struct {
	Region
	byName   map[string]*papiNode
	children []*papiNode
}

// add books one call within this region.
func (n *papiNode) add(entry papiRegion, events []Event) (*papiNode, error) {
	name := entry["name"].Text
	child := n.byName[name]
	if child == nil {
		if n.Depth+1 == limits.RegionDepth {
			return nil, fmt.Errorf("regions nest deeper than %d", limits.RegionDepth)
		}
		if n.byName == nil {
			n.byName = map[string]*papiNode{}
		}
		child = &papiNode{Region: Region{Name: name, Depth: n.Depth + 1, Inclusive: make([]Number, len(events))}}
		n.byName[name], n.children = child, append(n.children, child)
	}
	elapsed, err := strconv.ParseUint(entry["real_time_nsec"].Text, 10, 63)
	if err != nil {
		return nil, errors.New("real_time_nsec is not a whole number")
	}
	child.Calls++
	child.Time += time.Duration(elapsed)
	for i, e := range events {
		value, given := entry[e.Name]
		if !given || value.Undefined != "" {
			continue
		}
		number, err := ParseNumber(value.Text)
		if err != nil {
			return nil, err
		}
		// Without its raw counters, a ratio over several calls cannot be had.
		if child.Inclusive[i] = child.Inclusive[i].Add(number); !e.Additive && child.Calls > 1 {
			child.Inclusive[i] = Number{}
		}
	}
	return child, nil
}

// list appends the regions within this one, depth first.
func (n *papiNode) list(dst []Region, events []Event) []Region {
	for _, child := range n.children {
		r := child.Region
		r.ExclusiveTime, r.Exclusive = r.Time, slices.Clone(r.Inclusive)
		for _, inner := range child.children {
			r.ExclusiveTime = max(r.ExclusiveTime-inner.Time, 0)
			for i, e := range events {
				if r.Exclusive[i] = Real(r.Exclusive[i].Minus(inner.Inclusive[i])); !e.Additive {
					r.Exclusive[i] = Number{}
				}
			}
		}
		dst = child.list(append(dst, r), events)
	}
	return dst
}
