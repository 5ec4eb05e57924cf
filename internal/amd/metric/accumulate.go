package metric

import (
	"fmt"
	"slices"
	"strings"
)

// wrapper is a derived counter whose definition contains accumulate().
//
// accumulate(LEVEL, RESOLUTION) makes the hardware add up a level, such as the number of waves that
// are running, over time. The SDK sets that up only when it is asked for a wrapper, and it then
// reports the wrapper's value and not the accumulated number. AMD's wrappers all have the form
//
//	reduce(accumulate(LEVEL, RESOLUTION), sum) / other / ...
//
// so we recover the number for each dispatch, by also asking for the other factors and undoing the
// arithmetic. Each step is off by at most half a unit in the last place of a float64, so the
// rounded result is exact up to about 2^50. Where a divisor is zero the SDK reports 0, and so do
// we, because the divisors count the cycles or instructions over which the level is accumulated.
type wrapper struct {
	source                *source
	multipliers, divisors []*expr
}

// accumulation resolves the call n of accumulate on a counter.
func accumulation(n *syntax, counter *expr) (*expr, error) {
	if counter.op != opName || counter.nesting > 0 {
		return nil, fmt.Errorf("%s needs a basic counter", n.text)
	}
	if n.resolution == "NONE" {
		return counter, nil
	}
	e := *counter
	e.op, e.slots = opAccumulate, []slot{{n.name, n.resolution}}
	e.text = e.slots[0].String()
	return &e, nil
}

// markWrapper looks for an accumulate in the definition of the derived counter name, and notes on
// it how its number is recovered. If the definition has a form that cannot be undone, it notes
// nothing, and flatten refuses the accumulate.
func markWrapper(name string, body *expr) *expr {
	if body.op == opAccumulate { // There is no arithmetic, so this reads like a basic counter.
		e := *body
		e.op, e.text, e.source = opName, name, &source{body.source.Source, body.slots}
		e.source.Name = name
		return &e
	}
	w := &wrapper{source: &source{Source{Name: name, Records: 1}, body.slots}}
	var found *expr
	// visit collects the factors of e, which divides if inverse is set, and reports whether they
	// can be undone.
	var visit func(e *expr, inverse bool) bool
	visit = func(e *expr, inverse bool) bool {
		switch {
		case len(varying(e.axes)) > 0:
			return false
		case !slices.ContainsFunc(e.slots, func(s slot) bool { return s.resolution != "" }):
			if inverse {
				w.divisors = append(w.divisors, e)
				return true
			}
			w.multipliers = append(w.multipliers, e)
			return len(e.slots) == 0 // Multiplying by a counter that is zero would lose the number.
		case (e.op == opMul || e.op == opDiv) && found == nil:
			return visit(e.args[0], inverse) && visit(e.args[1], inverse != (e.op == opDiv))
		case e.op == opReduce && e.by == opAdd && e.args[0].op == opAccumulate && e.wrapper == nil && found == nil && !inverse:
			found = e
			return true
		}
		return false
	}
	if visit(body, false) && found != nil {
		found.wrapper = w
	}
	return body
}

// unwrap returns the scalar that recovers the accumulated number e from the value of its wrapper.
func (f *flattener) unwrap(e *expr) *scalar {
	w := e.wrapper
	value := &scalar{op: opName, source: w.source, by: opAdd, records: []int{0}}
	undo := func(inverse op, factors []*expr) {
		for _, factor := range factors {
			value = &scalar{op: inverse, args: []*scalar{value, f.flatten(factor, nil, false)}}
		}
	}
	f.inWrapper = true
	undo(opMul, w.divisors)
	undo(opDiv, w.multipliers)
	f.inWrapper = false
	return &scalar{op: opAccumulate, args: []*scalar{value}, text: "reduce(" + e.args[0].text + ",sum) in " + w.source.Name}
}

// checkWrapperFactor refuses a factor that the SDK evaluates wrongly, since undoing the SDK's
// arithmetic with the right value would give a wrong number.
func checkWrapperFactor(e *expr) error {
	switch e.op {
	case opNumber:
		if isNumber(e.text) && (strings.ContainsAny(e.text, ".eE") || e.number >= 1<<31) {
			return fmt.Errorf("the SDK does not read the number %s as written", e.text)
		}
	case opSub, opDiv:
		if len(varying(e.args[0].axes)) == 0 && len(varying(e.args[1].axes)) > 0 {
			return fmt.Errorf("the SDK swaps the operands of %s", e.text)
		}
	}
	return nil
}
