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
	args []*scalar // the operands, which op combines from the left
	text string    // the key, if it is not to be built from the operands

	number float64 // for opNumber

	// An opName combines these records of its source with the operation by. An opAccumulate rounds
	// its one operand, which is the arithmetic that undoes a wrapper.
	source  *source
	records []int
	by      op
}

func constant(number float64) *scalar { return &scalar{op: opNumber, number: number} }

// combine applies an operation to two scalars. It computes the result at once for two constants.
func combine(o op, left, right *scalar) *scalar {
	if left.op == opNumber && right.op == opNumber {
		return constant(arithmetic[o].Of(left.number, right.number))
	}
	return &scalar{op: o, args: []*scalar{left, right}}
}

// key returns the name of the term s, such as "reduce(BUSY,max)". Events share a term by its key,
// so terms with the same key must have the same value.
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

// isCount reports whether s is a whole number, and not negative, whatever the records are.
func (s *scalar) isCount() bool {
	switch s.op {
	case opNumber:
		_, ok := toCount(s.number)
		return ok
	case opName, opAccumulate:
		return true
	case opSub, opDiv:
		return false
	}
	return !slices.ContainsFunc(s.args, func(a *scalar) bool { return !a.isCount() })
}

// arithmetic gives the operation of package formula for each of the SDK's.
var arithmetic = [...]formula.Op{
	opAdd: formula.Add, opSub: formula.Sub, opMul: formula.Mul, opDiv: formula.Div, opMax: formula.Max, opMin: formula.Min,
}

func toCount(value float64) (uint64, bool) {
	if !(value >= 0 && value < 1<<64) || value != math.Trunc(value) {
		return 0, false
	}
	return uint64(value), true
}

// applyCounts applies an operation to two counts, and reports whether the result fits in 64 bits.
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

// evalCount evaluates a term exactly. It fails if a record is not a count, and on overflow.
func (s *scalar) evalCount(records []float64) (value uint64, ok bool) {
	switch s.op {
	case opNumber:
		return toCount(s.number)
	case opAccumulate:
		return toCount(math.Round(s.args[0].evalFloat(records)))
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
	value, ok = s.args[0].evalCount(records)
	for _, arg := range s.args[1:] {
		next, valid := arg.evalCount(records)
		if !ok || !valid {
			return 0, false
		}
		value, ok = applyCounts(s.op, value, next)
	}
	return value, ok
}

// evalFloat evaluates the arithmetic that undoes a wrapper. Like the SDK, it gives 0 for a division
// by zero.
func (s *scalar) evalFloat(records []float64) float64 {
	switch s.op {
	case opNumber:
		return s.number
	case opName:
		value := records[s.records[0]]
		for _, i := range s.records[1:] {
			value = arithmetic[s.by].Of(value, records[i])
		}
		return value
	}
	value := s.args[0].evalFloat(records)
	for _, arg := range s.args[1:] {
		if next := arg.evalFloat(records); s.op == opDiv && next == 0 {
			value = 0
		} else {
			value = arithmetic[s.op].Of(value, next)
		}
	}
	return value
}
