package counters

import (
	"math/bits"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// Sums holds the totals of the raw counters from which a set's values are computed. Two percentages
// cannot be added, but their sums can, and the result gives the right percentage for both together.
//
// A Sums never changes. The zero Sums has no events, and can be added to any other.
type Sums struct {
	plan *plan
	raw  []uint64
}

// Values returns the value of each event, in the set's order.
func (s Sums) Values() []Value {
	if s.plan == nil {
		return nil
	}
	return s.plan.evaluate(nil, s.raw, make([]uint64, s.plan.widest))
}

// Raw is what one value is computed from.
type Raw struct {
	// Counters are the raw counters behind the event, and Sums holds the sum of each.
	Counters []driver.Counter
	Sums     []uint64
	// Formula is the event's [driver.Metric.FormulaText]. It is empty for a count, and for an
	// event whose driver does not give its formula as text.
	Formula string
}

// Raw returns the raw sums and the formula of each event, in the set's order.
func (s Sums) Raw() []Raw {
	if s.plan == nil {
		return nil
	}
	all := make([]Raw, len(s.plan.events))
	for i, e := range s.plan.events {
		all[i] = Raw{Counters: slices.Clone(e.metric.Inputs), Formula: e.metric.FormulaText}
		for _, at := range s.plan.inputs[i] {
			all[i].Sums = append(all[i].Sums, s.raw[at])
		}
	}
	return all
}

// Add returns the total of s and other, which must have the same events in the same order.
func (s Sums) Add(other Sums) (Sums, error) {
	return s.combine(other, bits.Add64, "a total outgrew 64 bits")
}

// Sub returns what was counted since an earlier reading of the same events.
func (s Sums) Sub(earlier Sums) (Sums, error) {
	return s.combine(earlier, bits.Sub64, "the earlier sums are larger, as after a Reset")
}

func (s Sums) combine(other Sums, op func(x, y, carry uint64) (uint64, uint64), outOfRange string) (Sums, error) {
	if other.plan == nil {
		return s, nil
	}
	if s.plan == nil {
		s = Sums{other.plan, make([]uint64, len(other.raw))}
	}
	if s.plan != other.plan && !slices.EqualFunc(s.plan.events, other.plan.events, sameEvent) {
		return Sums{}, invalid("the sums are of different events", "")
	}
	raw := make([]uint64, len(s.raw))
	for i := range raw {
		result, carry := op(s.raw[i], other.raw[i], 0)
		if carry != 0 {
			return Sums{}, invalid(outOfRange, "")
		}
		raw[i] = result
	}
	return Sums{s.plan, raw}, nil
}

func sameEvent(a, b *event) bool {
	return a.Event == b.Event && slices.Equal(a.metric.Inputs, b.metric.Inputs)
}
