package metric

import (
	"errors"
	"fmt"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
)

// splitter divides a scalar into terms and a formula over their sums.
type splitter struct {
	perDispatch bool
	terms       []*scalar
	index       map[driver.Counter]int
}

func (sp *splitter) formula(s *scalar) (*formula.Formula, error) {
	if !sp.perDispatch {
		// The span between two samples is one measurement, and any formula holds for it.
		return sp.split(s)
	}
	if d, ok := degree(s); !ok || d < 0 || d > 1 {
		s = regroup(s)
	}
	if d, ok := degree(s); !ok || d < 0 || d > 1 {
		return nil, errors.New("it is neither a total nor a ratio of totals, so it has no value for several dispatches")
	}
	return sp.split(s)
}

func (sp *splitter) term(s *scalar) *formula.Formula {
	key := s.key()
	input, ok := sp.index[key]
	if !ok {
		input = len(sp.terms)
		sp.index[key], sp.terms = input, append(sp.terms, s)
	}
	return formula.Input(input)
}

func (sp *splitter) split(s *scalar) (*formula.Formula, error) {
	var operands []*formula.Formula
	switch {
	case s.op == opNumber:
		return formula.Constant(s.number), nil
	case s.op == opName && s.by != opAdd && !sp.perDispatch:
		for _, record := range s.records {
			operands = append(operands, sp.term(s.source.single(record)))
		}
		return formula.Apply(arithmetic[s.by], operands...), nil
	case s.op == opName, s.op == opAccumulate, sp.perDispatch && s.perDispatch():
		return sp.term(s), nil
	case sp.perDispatch && (s.op == opMax || s.op == opMin):
		// The extreme of ratios is found among the ratios of the sums. That of
		// anything else would have to be taken for each dispatch.
		if d, _ := degree(s); d != 0 {
			return nil, fmt.Errorf("it takes the %s of values that need not be whole numbers", opText[s.op])
		}
	}
	for _, arg := range s.args {
		a, err := sp.split(arg)
		if err != nil {
			return nil, err
		}
		operands = append(operands, a)
	}
	return formula.Apply(arithmetic[s.op], operands...), nil
}

// perDispatch says that s is best taken whole from each dispatch: an extreme, a
// reduction that is spelt out position by position, or a product from regroup.
func (s *scalar) perDispatch() bool {
	return (s.op == opMax || s.op == opMin || s.text != "") && s.whole()
}

// degree says how a formula grows when the same work is repeated n times: 0 for
// a ratio, which stays, and 1 for a total. It fails if there is no one answer.
func degree(s *scalar) (int, bool) {
	switch {
	case s.op == opNumber:
		return 0, true
	case s.op == opName, s.op == opAccumulate, s.perDispatch():
		return 1, true
	}
	result, first := 0, true
	for i, arg := range s.args {
		d, ok := degree(arg)
		switch {
		case !ok:
			return 0, false
		case s.op == opDiv && i > 0:
			result -= d
		case s.op == opMul, s.op == opDiv:
			result += d
		case arg.op == opNumber: // an offset
		case first:
			result, first = d, false
		case d != result:
			return 0, false
		}
	}
	return result, true
}

// regroup multiplies the counts on each side of a fraction for each dispatch.
// Take stalls/waves/cycles: over sums it would halve when a kernel runs twice,
// whereas stalls/(waves*cycles), with the product as one term, stays put.
func regroup(s *scalar) *scalar {
	var counts [2]*scalar // above and below the line
	rest := constant(1)
	var visit func(s *scalar, side int)
	visit = func(s *scalar, side int) {
		switch {
		case s.op == opMul:
			visit(s.args[0], side)
			visit(s.args[1], side)
		case s.op == opDiv:
			visit(s.args[0], side)
			visit(s.args[1], 1-side)
		case s.op == opNumber || !s.whole():
			rest = combine([]op{opMul, opDiv}[side], rest, s)
		case counts[side] == nil:
			counts[side] = s
		default:
			counts[side] = combine(opMul, counts[side], s)
		}
	}
	visit(s, 0)
	for side, product := range counts {
		if product == nil {
			continue
		}
		if product.op == opMul {
			product.text = string(product.key())
		}
		if side == 0 && rest.op == opNumber && rest.number == 1 {
			rest = product
		} else {
			rest = combine([]op{opMul, opDiv}[side], rest, product)
		}
	}
	return rest
}
