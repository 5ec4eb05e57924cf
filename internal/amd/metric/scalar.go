package metric

import (
	"math"
	"math/bits"
	"slices"
	"strconv"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
)

// scalar is an expression that gives one value from the records of one dispatch.
type scalar struct {
	op   op
	args []*scalar // folded from the left
	text string    // where it is shorter than what key would spell out

	number float64 // opNumber

	// An opName combines these records of its source by the operation in by.
	source  *source
	records []int
	by      op
}

func constant(number float64) *scalar { return &scalar{op: opNumber, number: number} }

func combine(o op, left, right *scalar) *scalar {
	if left.op == opNumber && right.op == opNumber {
		return constant(apply(o, left.number, right.number))
	}
	return &scalar{op: o, args: []*scalar{left, right}}
}

// key names a term. Terms with one key have one value.
func (s *scalar) key() driver.Counter {
	switch {
	case s.text != "":
		return driver.Counter(s.text)
	case s.op == opNumber:
		return driver.Counter(strconv.FormatFloat(s.number, 'f', -1, 64))
	}
	left, right := s.args[0].key(), s.args[1].key()
	switch s.op {
	case opAdd:
		return "(" + left + "+" + right + ")"
	case opMul:
		return left + "*" + right
	default:
		return "p" + driver.Counter(opText[s.op]) + "(" + left + "," + right + ")"
	}
}

// whole says that s is a whole number, and not negative, for any records.
func (s *scalar) whole() bool {
	switch s.op {
	case opNumber:
		_, ok := toCount(s.number)
		return ok
	case opName, opAccumulate:
		return true
	case opSub, opDiv:
		return false
	}
	return !slices.ContainsFunc(s.args, func(a *scalar) bool { return !a.whole() })
}

// arithmetic gives the operation of package formula for each of the SDK's.
var arithmetic = [...]formula.Op{
	opAdd: formula.Add, opSub: formula.Sub, opMul: formula.Mul, opDiv: formula.Div, opMax: formula.Max, opMin: formula.Min,
}

func apply(o op, a, b float64) float64 { return arithmetic[o].Of(a, b) }

func toCount(value float64) (uint64, bool) {
	if !(value >= 0 && value < 1<<64) || value != math.Trunc(value) {
		return 0, false
	}
	return uint64(value), true
}

func applyCounts(o op, a, b uint64) (uint64, bool) {
	switch o {
	case opAdd:
		sum, carry := bits.Add64(a, b, 0)
		return sum, carry == 0
	case opMul:
		high, low := bits.Mul64(a, b)
		return low, high == 0
	case opMax:
		return max(a, b), true
	default:
		return min(a, b), true
	}
}

// count evaluates a term. It fails on a record that is no count, and on overflow.
func (s *scalar) count(records []float64) (value uint64, ok bool) {
	switch s.op {
	case opNumber:
		return toCount(s.number)
	case opAccumulate:
		return toCount(math.Round(s.args[0].real(records)))
	case opName:
		value, ok = toCount(records[s.records[0]])
		for _, i := range s.records[1:] {
			next, valid := toCount(records[i])
			if !ok || !valid {
				return 0, false
			}
			value, ok = applyCounts(s.by, value, next)
		}
		return value, ok
	}
	value, ok = s.args[0].count(records)
	for _, arg := range s.args[1:] {
		next, valid := arg.count(records)
		if !ok || !valid {
			return 0, false
		}
		value, ok = applyCounts(s.op, value, next)
	}
	return value, ok
}

// real evaluates part of a term as the SDK does, with 0 for a division by zero.
func (s *scalar) real(records []float64) float64 {
	switch s.op {
	case opNumber:
		return s.number
	case opName:
		value := records[s.records[0]]
		for _, i := range s.records[1:] {
			value = apply(s.by, value, records[i])
		}
		return value
	}
	value := s.args[0].real(records)
	for _, arg := range s.args[1:] {
		if next := arg.real(records); s.op == opDiv && next == 0 {
			value = 0
		} else {
			value = apply(s.op, value, next)
		}
	}
	return value
}
