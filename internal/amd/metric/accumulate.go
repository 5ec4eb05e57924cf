package metric

import (
	"fmt"
	"slices"
	"strings"
)

// accumulate() changes how the hardware counts, and the SDK does that only for
// a derived counter that holds one. It then reports that counter's value and
// not the accumulated number. AMD's definitions all have the form
//
//	holder = reduce(accumulate(LEVEL, RESOLUTION), sum) / other / ...
//
// so the number is had back, for each dispatch, by asking for the other
// operands too and undoing the arithmetic. Each step costs at most half a unit
// in the last place of a float64, so rounding is exact up to about 2^50. Where a
// divisor is zero the SDK reports 0, and so do we: the divisors count the cycles
// or the instructions over which the level is accumulated.

// holder is a derived counter that is the product of an accumulated number and
// of times, divided by over.
type holder struct {
	source      *source
	times, over []*tensor
}

func accumulation(n *syntax, counter *tensor) (*tensor, error) {
	if counter.op != opName || counter.source.name != n.name || counter.nesting > 0 {
		return nil, fmt.Errorf("%s needs a basic counter", n.text)
	}
	if n.resolution == "NONE" {
		return counter, nil
	}
	t := *counter
	t.op, t.slots = opAccumulate, []slot{{n.name, n.resolution}}
	t.text = t.slots[0].String()
	return &t, nil
}

// hold ties an accumulate in the body of a derived counter to that counter. One
// that it cannot tie is left for flatten to refuse.
func hold(name string, body *tensor) *tensor {
	if body.op == opAccumulate {
		t := *body
		t.op, t.text = opName, name
		t.source = &source{name: name, dims: body.source.dims, size: body.source.size, slots: body.slots}
		return &t
	}
	h := &holder{source: &source{name: name, size: 1, slots: body.slots}}
	var held *tensor
	var visit func(t *tensor, inverse bool) bool
	visit = func(t *tensor, inverse bool) bool {
		switch {
		case len(wide(t.axes)) > 0:
			return false
		case !slices.ContainsFunc(t.slots, func(s slot) bool { return s.resolution != "" }):
			if inverse {
				h.over = append(h.over, t)
				return true
			}
			h.times = append(h.times, t)
			return len(t.slots) == 0 // a count of zero here would hide the number
		case (t.op == opMul || t.op == opDiv) && held == nil:
			return visit(t.args[0], inverse) && visit(t.args[1], inverse != (t.op == opDiv))
		case t.op == opReduce && t.by == opAdd && t.args[0].op == opAccumulate && t.holder == nil && held == nil && !inverse:
			held = t
			return true
		}
		return false
	}
	if visit(body, false) && held != nil {
		held.holder = h
	}
	return body
}

// recovered is the accumulated number inside t's holder.
func (f *flattener) recovered(t *tensor) *scalar {
	h := t.holder
	value := &scalar{op: opName, source: h.source, by: opAdd, records: []int{0}}
	undo := func(inverse op, factors []*tensor) {
		for _, factor := range factors {
			value = &scalar{op: inverse, args: []*scalar{value, f.flatten(factor, nil, false)}}
		}
	}
	f.inHolder = true
	undo(opMul, h.over)
	undo(opDiv, h.times)
	f.inHolder = false
	return &scalar{op: opAccumulate, args: []*scalar{value}, text: "reduce(" + t.args[0].text + ",sum) in " + h.source.name}
}

// checkHolderOperand refuses what the SDK would evaluate differently from us,
// since undoing its arithmetic would then give a wrong number.
func checkHolderOperand(t *tensor) error {
	switch t.op {
	case opNumber:
		if (isDigit(t.text[0]) || t.text[0] == '.') && (strings.ContainsAny(t.text, ".eE") || t.number >= 1<<31) {
			return fmt.Errorf("the SDK does not read the number %s as written", t.text)
		}
	case opSub, opDiv:
		if len(wide(t.args[0].axes)) == 0 && len(wide(t.args[1].axes)) > 0 {
			return fmt.Errorf("the SDK swaps the operands of %s", t.text)
		}
	}
	return nil
}
