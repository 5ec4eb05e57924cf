package metric

import (
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// Source is a counter to ask the SDK for. Its records lie in the slice given to [Plan.Reduce] from
// Offset on, with the last dimension changing fastest, as in a Go array of arrays.
type Source struct {
	// Name is a basic counter, or a derived one whose definition contains accumulate().
	Name       string
	Dimensions []Dimension
	Offset     int
	Records    int
}

// Plan turns the records of one dispatch or sample into the values of a list of terms. It never
// changes and is safe for concurrent use.
type Plan struct {
	// Sources are all the counters that the SDK must collect.
	Sources []Source
	// Records is the number of records of all sources together.
	Records int
	// Hardware lists the basic counters that the hardware counts. Each takes one register.
	Hardware []string
	// Accumulations is how many of those are accumulated, which takes a second register.
	Accumulations int

	terms []*scalar
}

// Plan prepares to collect counters, which must be inputs of metrics that c has compiled. It
// returns [driver.ErrConflict] if they need one basic counter counted in two ways, such as plain
// and accumulated, because the SDK would mix up the records. It does not check that the hardware
// has enough registers.
func (c *Compiler) Plan(counters []driver.Counter) (*Plan, error) {
	p := &Plan{}
	offsets := map[string]int{}
	var slots []slot
	place := func(src *source) int {
		offset, ok := offsets[src.Name]
		if !ok {
			offset = p.Records
			offsets[src.Name] = offset
			p.Sources = append(p.Sources, Source{src.Name, slices.Clone(src.Dimensions), offset, src.Records})
			p.Records += src.Records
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
		p.terms = append(p.terms, term.withOffsets(place))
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

// withOffsets returns a copy of s whose records are indexes among the records of all sources.
func (s *scalar) withOffsets(offset func(*source) int) *scalar {
	out := *s
	out.args, out.records = nil, nil
	if s.source != nil {
		base := offset(s.source)
		for _, record := range s.records {
			out.records = append(out.records, base+record)
		}
	}
	for _, arg := range s.args {
		out.args = append(out.args, arg.withOffsets(offset))
	}
	return &out
}

// Reduce stores the terms' values in dst, in the order given to [Compiler.Plan]. It returns
// [driver.ErrLost] for a record that is not a count, or a value that does not fit in 64 bits.
// Otherwise it does not allocate.
func (p *Plan) Reduce(records []float64, dst []uint64) error {
	for i, term := range p.terms {
		value, ok := term.evalCount(records)
		if !ok {
			return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("the records of %s do not make a whole number of 64 bits", term.key())}
		}
		dst[i] = value
	}
	return nil
}
