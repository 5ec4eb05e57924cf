//go:build linux && amd64

package rocprof

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/expr"
	"github.com/wavecount/wavecount/internal/rocsdk"
)

// plan is what to ask the SDK for, and how to turn its records into the values
// of a list of counters.
type plan struct {
	*expr.Plan
	tool    *rocsdk.Tool
	ids     []uint64
	sources map[uint16]source // by the Key of their counters
	config  rocsdk.Config

	mu sync.Mutex // covers the rest
	// slots remembers where each record goes. Only the SDK can take a record's
	// ID apart, and asking costs a call for each dimension.
	slots  map[uint64]int
	cells  []float64
	values []uint64
}

type source struct {
	expr.Source
	// axes are the SDK's own descriptions of Dimensions.
	axes []rocsdk.Dimension
}

func (d *device) plan(counters []driver.Counter) (*plan, error) {
	layout, err := d.compiler.Plan(counters)
	if err != nil {
		return nil, err
	}
	p := &plan{
		Plan: layout, tool: d.tool, sources: map[uint16]source{}, slots: map[uint64]int{},
		cells: make([]float64, layout.Records), values: make([]uint64, len(counters)),
	}
	for _, from := range layout.Sources {
		c, err := d.catalogue.find(from.Name)
		if err != nil {
			return nil, err
		}
		s := source{Source: from}
		for _, wanted := range from.Dimensions {
			known, err := c.dimensions()
			if err != nil {
				return nil, err
			}
			s.axes = append(s.axes, known[slices.IndexFunc(known, func(d rocsdk.Dimension) bool { return d.Name == wanted.Name })])
		}
		p.ids, p.sources[c.Key()] = append(p.ids, c.ID), s
	}
	return p, nil
}

// decode passes the values of one dispatch or sample to use, which must not keep
// them. Anything but exactly the expected records is an ErrLost.
func (p *plan) decode(records []rocsdk.Record, use func(values []uint64)) error {
	if len(records) != p.Records {
		return lost("rocprofiler-sdk gave %d values where %d were due", len(records), p.Records)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// With the number right, a doubled record leaves a NaN for Reduce to refuse.
	for i := range p.cells {
		p.cells[i] = math.NaN()
	}
	for i := range records {
		slot, known := p.slots[records[i].ID]
		if !known {
			var err error
			if slot, err = p.locate(records[i].ID); err != nil {
				return err
			}
			p.slots[records[i].ID] = slot
		}
		p.cells[slot] = records[i].Value
	}
	if err := p.Reduce(p.cells, p.values); err != nil {
		return err
	}
	use(p.values)
	return nil
}

func (p *plan) locate(record uint64) (int, error) {
	key, err := p.tool.RecordCounter(record)
	if err != nil {
		return 0, err
	}
	s, known := p.sources[key]
	if !known {
		return 0, lost("rocprofiler-sdk gave a value of counter %d, which was not asked for", key)
	}
	rank := 0
	for _, axis := range s.axes {
		position, err := p.tool.RecordPosition(record, axis)
		if err != nil {
			return 0, err
		}
		if position < 0 || position >= axis.Size {
			return 0, lost("rocprofiler-sdk gave %s at %s=%d, of only %d", s.Name, axis.Name, position, axis.Size)
		}
		rank = rank*axis.Size + position
	}
	return s.Offset + rank, nil
}

func lost(format string, args ...any) error {
	return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf(format, args...)}
}
