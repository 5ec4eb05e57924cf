package metric

import (
	"errors"
	"fmt"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
)

// splitter divides a scalar into terms and a formula over their sums.
type splitter struct {
	sampling bool
	terms    []*scalar
	index    map[driver.Counter]int // the index in terms of each key
}

// formula returns the formula of s, and leaves its terms in sp.terms. Over several dispatches only
// a total or a ratio has a meaning. Sampling mode takes any expression, because the time between
// two samples is a single measurement.
func (sp *splitter) formula(s *scalar) (*formula.Formula, error) {
	if !sp.sampling && !isTotalOrRatio(s) {
		s = regroup(s)
		if !isTotalOrRatio(s) {
			return nil, errors.New("it is neither a total nor a ratio of totals, so it has no value for several dispatches")
		}
	}
	return sp.split(s)
}

// term makes s a term, unless one has its key already, and returns the input that refers to it.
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
	switch {
	case s.op == opNumber:
		return formula.Constant(s.number), nil
	case s.op == opName, s.op == opAccumulate, !sp.sampling && s.isCompoundTerm():
		return sp.term(s), nil
	case !sp.sampling && (s.op == opMax || s.op == opMin):
		// The formula can find the greatest of several ratios from their sums. The greatest of
		// anything else must be found for each dispatch, in a term, and s is not a count.
		if d, _ := degree(s); d != 0 {
			return nil, fmt.Errorf("it takes the %s of values that need not be whole numbers", opText[s.op])
		}
	}
	var operands []*formula.Formula
	for _, arg := range s.args {
		a, err := sp.split(arg)
		if err != nil {
			return nil, err
		}
		operands = append(operands, a)
	}
	return formula.Apply(arithmetic[s.op], operands...), nil
}

// isCompoundTerm reports whether the operation s is computed for each dispatch, as one term. That
// is done for a count that the sums of its operands would not give: a maximum, a minimum, or a
// result of reduceElements or a product from regroup, which are the operations that have a text.
func (s *scalar) isCompoundTerm() bool {
	return (s.op == opMax || s.op == opMin || s.text != "") && s.isCount()
}

func isTotalOrRatio(s *scalar) bool {
	d, ok := degree(s)
	return ok && (d == 0 || d == 1)
}

// degree returns the power of n by which the formula of s grows when the same work is done n times.
// It is 1 for a total such as A+B, 0 for a ratio such as A/B, and 2 for A*B. It fails for an
// expression such as A/B+A, whose parts grow differently.
func degree(s *scalar) (int, bool) {
	switch {
	case s.op == opNumber:
		return 0, true
	case s.op == opName, s.op == opAccumulate, s.isCompoundTerm():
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
		case arg.op == opNumber: // A constant beside the other operands, as in 1-A/B, is ignored.
		case first:
			result, first = d, false
		case d != result:
			return 0, false
		}
	}
	return result, true
}

// regroup rewrites a fraction so that the counts on each side of it are multiplied for each
// dispatch. Computed from three sums, stalls/waves/cycles would halve when a kernel runs twice.
// Written as stalls/(waves*cycles), with the product as one term, it stays the same.
func regroup(s *scalar) *scalar {
	// A side is opMul for the numerator and opDiv for the denominator.
	opposite := map[op]op{opMul: opDiv, opDiv: opMul}
	products := map[op]*scalar{}
	rest := constant(1) // the factors that are constants or not counts
	var visit func(s *scalar, side op)
	visit = func(s *scalar, side op) {
		switch {
		case s.op == opMul:
			visit(s.args[0], side)
			visit(s.args[1], side)
		case s.op == opDiv:
			visit(s.args[0], side)
			visit(s.args[1], opposite[side])
		case s.op == opNumber || !s.isCount():
			rest = combine(side, rest, s)
		case products[side] == nil:
			products[side] = s
		default:
			products[side] = combine(opMul, products[side], s)
		}
	}
	visit(s, opMul)
	for _, side := range []op{opMul, opDiv} {
		product := products[side]
		if product == nil {
			continue
		}
		if product.op == opMul {
			product.text = string(product.key()) // A text makes the product one term.
		}
		if side == opMul && rest.op == opNumber && rest.number == 1 {
			rest = product
		} else {
			rest = combine(side, rest, product)
		}
	}
	return rest
}
