package metric

import (
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// Source is a counter to ask the SDK for, and the place of its records.
//
// A record lies at Offset plus its rank in row-major order: start from 0 and,
// for each dimension in turn, multiply by its size and add the position.
type Source struct {
	// Name is a basic counter, or a derived one that holds an accumulate().
	Name       string
	Dimensions []Dimension
	Offset     int
	Records    int
}

// Plan turns the records of one dispatch or sample into the values of a list of
// terms. It never changes and is safe for concurrent use.
type Plan struct {
	// Sources make up the SDK's counter config.
	Sources []Source
	// Records is the number of records of all sources together.
	Records int
	// Hardware lists the basic counters that take up slots in their blocks.
	Hardware []string
	// Accumulations is how many of those are accumulated, which takes a second slot.
	Accumulations int

	counters []driver.Counter
	terms    []*scalar
}

// Plan prepares to collect inputs of metrics that c has compiled. It returns
// ErrConflict if they need one basic counter accumulated in two ways, whose
// records the SDK would mix up. Whether the blocks have room is for the SDK to say.
func (c *Compiler) Plan(counters []driver.Counter) (*Plan, error) {
	p := &Plan{counters: slices.Clone(counters)}
	offsets := map[string]int{}
	var slots []slot
	place := func(src *source) int {
		offset, ok := offsets[src.name]
		if !ok {
			offset = p.Records
			offsets[src.name] = offset
			p.Sources = append(p.Sources, Source{src.name, slices.Clone(src.dims), offset, src.size})
			p.Records += src.size
			slots = union(slots, src.slots)
		}
		return offset
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, counter := range counters {
		term, ok := c.terms[counter]
		if !ok {
			return nil, &driver.Error{Kind: driver.ErrUnknownEvent, Detail: fmt.Sprintf("%q is not an input of any event of this device", counter)}
		}
		p.terms = append(p.terms, term.placed(place))
	}
	for _, s := range slots {
		if i := slices.Index(p.Hardware, s.counter); i >= 0 {
			return nil, &driver.Error{
				Kind:   driver.ErrConflict,
				Detail: fmt.Sprintf("the SDK cannot tell the records of %s from those of %s", slots[i], s),
				Remedy: "count them in separate passes",
			}
		}
		p.Hardware = append(p.Hardware, s.counter)
		if s.resolution != "" {
			p.Accumulations++
		}
	}
	return p, nil
}

// placed copies a term, with its records moved to where their source lies.
func (s *scalar) placed(offset func(*source) int) *scalar {
	out := *s
	out.args, out.records = nil, nil
	if s.source != nil {
		base := offset(s.source)
		for _, record := range s.records {
			out.records = append(out.records, base+record)
		}
	}
	for _, arg := range s.args {
		out.args = append(out.args, arg.placed(offset))
	}
	return &out
}

// Reduce stores the terms' values in dst, in the order given to Compiler.Plan.
// It allocates only to report ErrLost, for a record that is not a count or a
// value that does not fit in 64 bits.
func (p *Plan) Reduce(records []float64, dst []uint64) error {
	for i, term := range p.terms {
		var ok bool
		if dst[i], ok = term.count(records); !ok {
			return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("the records of %s do not make a whole number of 64 bits", p.counters[i])}
		}
	}
	return nil
}
