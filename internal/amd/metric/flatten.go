package metric

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxSteps limits the work of flattening one event. Without it, a chain of definitions that each
// use the next one twice would grow exponentially.
const maxSteps = 1 << 18

// flattener turns an expr, which is an array, into a scalar, which is one value. After the first
// error its results mean nothing.
type flattener struct {
	sampling  bool
	inWrapper bool // it is flattening the factors of a wrapper
	steps     int
	err       error
}

func (f *flattener) fail(err error) *scalar {
	f.err = cmp.Or(f.err, err)
	return constant(0)
}

// step counts one step against maxSteps, and reports whether flattening may go on.
func (f *flattener) step() bool {
	f.steps++
	if f.steps > maxSteps {
		f.fail(errors.New("its definition expands to too many operations"))
	}
	return f.err == nil
}

// flatten returns one value for the elements of e at the picked positions. An axis that is not in
// picked contributes all its positions. If sum is set, the value is the sum of those elements, and
// e must be linear. Otherwise each operand is first reduced in its block's default way, so that A/B
// becomes the total of A over the total of B.
func (f *flattener) flatten(e *expr, picked []axis, sum bool) *scalar {
	if !f.step() {
		return constant(0)
	}
	if f.inWrapper {
		if err := checkWrapperFactor(e); err != nil {
			return f.fail(err)
		}
	}
	picked = narrow(e.axes, picked)
	by := opMax
	if sum || e.summed {
		by = opAdd
	}
	// Reducing the operands first would be wrong for these. The sum of pmax(A,B), for example, is
	// not the greater of the sums of A and B.
	elementwise := e.op == opMax || e.op == opMin || e.op == opReduce && (!e.isLinearSum() || by != opAdd)
	switch {
	case e.op == opNumber:
		return constant(e.number)
	case e.op == opName:
		return f.reduceElements(e, picked, by)
	case e.op == opAccumulate:
		return f.fail(fmt.Errorf("the SDK reports %s only inside a value from which it cannot be had back", e.text))
	case e.wrapper != nil:
		return f.unwrap(e)
	case e.op == opSelect:
		return f.flatten(e.args[0], override(e.over, picked), sum)
	case elementwise && size(override(e.axes, picked)) > 1:
		return f.reduceElements(e, picked, by)
	case e.op == opReduce:
		return f.reduce(e, picked)
	}
	left, right := f.flatten(e.args[0], picked, sum), f.flatten(e.args[1], picked, sum)
	if e.op == opMean {
		return combine(opDiv, combine(opAdd, left, right), constant(2))
	}
	return combine(e.op, left, right)
}

// narrow returns the picks that exclude some position of one of the axes, in the order of the axes.
// Dropping the other picks gives equal selections the same text, and so the same term.
func narrow(axes, picked []axis) []axis {
	var kept []axis
	for _, a := range axes {
		if p, ok := find(picked, a.name); ok && len(p.positions) < len(a.positions) {
			kept = append(kept, p)
		}
	}
	return kept
}

// override returns picked, followed by those of the axes that it does not mention.
func override(axes, picked []axis) []axis { return slices.Concat(picked, without(axes, picked)) }

// size returns the number of elements of an array with the given axes.
func size(axes []axis) int {
	n := 1
	for _, a := range axes {
		n *= len(a.positions)
	}
	return n
}

// isLinearSum reports whether the reduction e is the sum or the mean of a linear operand.
func (e *expr) isLinearSum() bool { return (e.by == opAdd || e.by == opMean) && e.args[0].linear }

// reduce flattens a call of reduce. A mean becomes a sum divided by a constant.
func (f *flattener) reduce(e *expr, picked []axis) *scalar {
	by := e.by
	if by == opMean {
		by = opAdd
	}
	var value *scalar
	if e.isLinearSum() {
		value = f.flatten(e.args[0], picked, true)
	} else {
		value = f.reduceElements(e.args[0], picked, by)
	}
	if n := size(e.over); e.by == opMean && n > 1 {
		return combine(opDiv, value, constant(float64(n)))
	}
	return value
}

// reduceElements takes each picked element of e by itself, and combines them with an operation.
func (f *flattener) reduceElements(e *expr, picked []axis, by op) *scalar {
	picked = narrow(e.axes, picked)
	if e.op == opSelect {
		return f.reduceElements(e.args[0], override(e.over, picked), by)
	}
	// A counter's records become one term, except for a maximum or minimum in sampling mode.
	// Records are running totals there, and the one that is highest need not be the one that grew
	// most. So each record becomes a term, and the formula compares how much they grew.
	if e.op == opName && (by == opAdd || !f.sampling || size(override(e.axes, picked)) == 1) {
		return f.read(e, picked, by)
	}
	var args []*scalar
	f.eachElement(varying(e.axes), picked, func(element []axis) {
		args = append(args, f.flatten(e, element, false))
	})
	switch {
	case f.err != nil:
		return constant(0)
	case len(args) == 1:
		return args[0]
	}
	return &scalar{op: by, args: args, text: reduceText(selectText(e.text, picked), by)}
}

// eachElement visits every combination of the picked positions on the axes, with the last axis
// changing fastest. It passes a copy of the axes in which each has one position, and reuses it.
func (f *flattener) eachElement(axes, picked []axis, visit func(element []axis)) {
	element := make([]axis, len(axes))
	var walk func(i int)
	walk = func(i int) {
		if i == len(axes) {
			visit(element)
			return
		}
		a, ok := find(picked, axes[i].name)
		if !ok {
			a = axes[i]
		}
		for j := 0; j < len(a.positions) && f.step(); j++ {
			element[i] = axis{a.name, a.positions[j : j+1]}
			walk(i + 1)
		}
	}
	walk(0)
}

// read returns the scalar that combines the picked records of the counter e.
func (f *flattener) read(e *expr, picked []axis, by op) *scalar {
	s := &scalar{op: opName, source: e.source, by: by, text: selectText(e.text, picked)}
	f.eachElement(e.axes, picked, func(element []axis) {
		record := 0
		for i, d := range e.source.Dimensions {
			record = record*d.Size + element[i].positions[0]
		}
		s.records = append(s.records, record)
	})
	// The bare text stands for one record, or for the sum of a counter that is summed by default.
	if len(s.records) > 1 && (by != opAdd || !e.summed) {
		s.text = reduceText(s.text, by)
	}
	return s
}

func selectText(operand string, picked []axis) string {
	if len(picked) == 0 {
		return operand
	}
	parts := make([]string, len(picked))
	for i, a := range picked {
		parts[i] = a.name + "=[" + a.list() + "]"
	}
	return "select(" + operand + ",[" + strings.Join(parts, ",") + "])"
}

var opText = map[op]string{opAdd: "sum", opMax: "max", opMin: "min"}

func reduceText(operand string, by op) string { return "reduce(" + operand + "," + opText[by] + ")" }
