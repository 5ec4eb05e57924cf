package metric

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxSteps bounds the size of a flattened event, which a few definitions that
// each use the next one twice would otherwise make astronomical.
const maxSteps = 1 << 18

// flattener turns tensors into scalars. After the first error its results mean
// nothing.
type flattener struct {
	steps    int
	inHolder bool
	err      error
}

func (f *flattener) fail(err error) *scalar {
	if f.err == nil {
		f.err = err
	}
	return constant(0)
}

func (f *flattener) spend(steps int) bool {
	if f.steps += steps; f.steps > maxSteps {
		f.fail(errors.New("its definition expands to too many operations"))
	}
	return f.err == nil
}

// flatten returns t's value at the picked positions. The axes left open are
// summed if sum is set, which needs a linear t. Otherwise each operand is
// reduced as its block calls for, so that a ratio is the ratio of the totals.
func (f *flattener) flatten(t *tensor, picked []axis, sum bool) *scalar {
	if !f.spend(1) {
		return constant(0)
	}
	if f.inHolder {
		if err := checkHolderOperand(t); err != nil {
			return f.fail(err)
		}
	}
	picked = narrow(t.axes, picked)
	open := wide(slices.Concat(picked, without(t.axes, picked)))
	rest := opMax
	if sum || t.summed {
		rest = opAdd
	}
	switch {
	case t.op == opNumber:
		return constant(t.number)
	case t.op == opName:
		return f.read(t, picked, rest)
	case t.op == opAccumulate:
		return f.fail(fmt.Errorf("the SDK reports %s only inside a value from which it cannot be had back", t.text))
	case t.holder != nil:
		return f.recovered(t)
	case t.op == opSelect:
		return f.flatten(t.args[0], slices.Concat(picked, without(t.over, picked)), sum)
	case len(open) > 0 && (t.op == opMax || t.op == opMin || t.op == opReduce && (!t.sums() || rest != opAdd)):
		return f.fold(t, picked, rest)
	case t.op == opReduce:
		return f.reduce(t, picked)
	}
	left, right := f.flatten(t.args[0], picked, sum), f.flatten(t.args[1], picked, sum)
	if t.op == opMean {
		return combine(opDiv, combine(opAdd, left, right), constant(2))
	}
	return combine(t.op, left, right)
}

// narrow keeps the picks that leave something out of axes, in the axes' order.
func narrow(axes, picked []axis) []axis {
	var kept []axis
	for _, a := range axes {
		if p, ok := find(picked, a.name); ok && len(p.at) < len(a.at) {
			kept = append(kept, p)
		}
	}
	return kept
}

// sums says that the reduction t can be had from the sums of its operands.
func (t *tensor) sums() bool { return (t.by == opAdd || t.by == opMean) && t.args[0].linear }

func (f *flattener) reduce(t *tensor, picked []axis) *scalar {
	by := t.by
	if by == opMean {
		by = opAdd
	}
	var value *scalar
	if t.sums() {
		value = f.flatten(t.args[0], picked, true)
	} else {
		value = f.fold(t.args[0], picked, by)
	}
	if t.by == opMean {
		if n := count(t.over); n > 1 {
			return combine(opDiv, value, constant(float64(n)))
		}
	}
	return value
}

func count(axes []axis) int {
	n := 1
	for _, a := range axes {
		n *= len(a.at)
	}
	return n
}

// fold reduces t position by position.
func (f *flattener) fold(t *tensor, picked []axis, by op) *scalar {
	picked = narrow(t.axes, picked)
	switch t.op {
	case opName:
		return f.read(t, picked, by)
	case opSelect:
		return f.fold(t.args[0], slices.Concat(picked, without(t.over, picked)), by)
	}
	axes := wide(t.axes)
	var args []*scalar
	f.each(axes, picked, func(position []int) {
		here := make([]axis, len(axes))
		for i, a := range axes {
			here[i] = axis{name: a.name, at: []int{position[i]}}
		}
		args = append(args, f.flatten(t, here, false))
	})
	switch {
	case f.err != nil:
		return constant(0)
	case len(args) == 1:
		return args[0]
	}
	return &scalar{op: by, args: args, text: reduceText(selectText(t.text, picked), by)}
}

// each visits every combination of the picked positions on axes.
func (f *flattener) each(axes, picked []axis, visit func(position []int)) {
	position := make([]int, len(axes))
	var walk func(i int)
	walk = func(i int) {
		if i == len(axes) {
			visit(position)
			return
		}
		a, ok := find(picked, axes[i].name)
		if !ok {
			a = axes[i]
		}
		for _, position[i] = range a.at {
			if !f.spend(1) {
				return
			}
			walk(i + 1)
		}
	}
	walk(0)
}

// read reduces the picked records of a source.
func (f *flattener) read(t *tensor, picked []axis, by op) *scalar {
	s := &scalar{op: opName, source: t.source, by: by, text: selectText(t.text, picked)}
	f.each(t.axes, picked, func(position []int) {
		record := 0
		for i, d := range t.source.dims {
			record = record*d.Size + position[i]
		}
		s.records = append(s.records, record)
	})
	if len(s.records) == 1 {
		s.by = opAdd
	}
	if s.by != opAdd {
		s.text = reduceText(s.text, by)
	} else if !t.summed && len(s.records) > 1 {
		s.text = reduceText(s.text, opAdd)
	}
	return s
}

// single returns one record of a source as a scalar.
func (src *source) single(record int) *scalar {
	var picked []axis
	rest := record
	for _, d := range slices.Backward(src.dims) {
		if d.Size > 1 {
			picked = append(picked, axis{name: d.Name, at: []int{rest % d.Size}})
		}
		rest /= d.Size
	}
	slices.Reverse(picked)
	return &scalar{op: opName, source: src, by: opAdd, records: []int{record}, text: selectText(src.name, picked)}
}

func selectText(operand string, picked []axis) string {
	if len(picked) == 0 {
		return operand
	}
	parts := make([]string, len(picked))
	for i, a := range picked {
		parts[i] = a.name + "=[" + a.positions() + "]"
	}
	return "select(" + operand + ",[" + strings.Join(parts, ",") + "])"
}

var opText = map[op]string{opAdd: "sum", opMax: "max", opMin: "min"}

func reduceText(operand string, by op) string { return "reduce(" + operand + "," + opText[by] + ")" }
