// Package number holds the one kind of number that values, result files and reports share: a
// count that is exact to 64 bits, a fraction, an estimate, or no number at all.
package number

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// Number is one measured quantity. The zero Number is undefined.
type Number struct {
	count     uint64
	real      float64
	whole     bool // The value is in count, and real only approximates it.
	defined   bool
	estimated bool
}

// Count returns an exact whole number.
func Count(n uint64) (count Number) {
	count.SetCount(n)
	return count
}

// SetCount is [Count] for the hot path of a Read. Storing the fields one by one is much quicker
// than copying a whole Number.
func (n *Number) SetCount(count uint64) {
	n.count, n.real, n.whole, n.defined, n.estimated = count, float64(count), true, true, false
}

// Real returns an exact number, or an undefined one for NaN and the infinities.
func Real(x float64) Number {
	switch {
	case math.IsNaN(x) || math.IsInf(x, 0):
		return Number{}
	case x >= 0 && x <= 1<<53 && x == math.Trunc(x):
		return Count(uint64(x))
	default:
		return Number{real: x, defined: true}
	}
}

// Parse reads what [Number.String], rocprofv3 or PAPI writes.
func Parse(text string) (Number, error) {
	digits, estimated := strings.CutPrefix(text, "~")
	if n, err := strconv.ParseUint(strings.TrimSuffix(digits, ".000000"), 10, 64); err == nil {
		return Count(n).EstimatedIf(estimated), nil
	}
	if text == "undefined" || text == "-nan" {
		return Number{}, nil
	}
	x, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return Number{}, fmt.Errorf("%.40q is not a number", text)
	}
	return Real(x).EstimatedIf(estimated), nil
}

// EstimatedIf returns the number, marked as an estimate if the condition holds.
func (n Number) EstimatedIf(condition bool) Number {
	n.estimated = n.estimated || condition && n.defined
	return n
}

// Defined reports whether there is a number.
func (n Number) Defined() bool { return n.defined }

// Estimated reports whether the number comes from a counter that ran for part of the time.
func (n Number) Estimated() bool { return n.estimated }

// Uint64 returns the number, and whether it is whole and known to the last digit.
func (n Number) Uint64() (uint64, bool) { return n.count, n.whole }

// Float64 returns the number, or NaN if it is undefined.
func (n Number) Float64() float64 {
	if !n.defined {
		return math.NaN()
	}
	return n.real
}

// Add returns the sum. An undefined number adds nothing.
func (n Number) Add(other Number) Number {
	if !n.defined {
		return other
	}
	if !other.defined {
		return n
	}
	sum := Real(n.real + other.real)
	if count, carry := bits.Add64(n.count, other.count, 0); n.whole && other.whole && carry == 0 {
		sum = Count(count)
	}
	return sum.EstimatedIf(n.estimated || other.estimated)
}

// Div returns the number divided into equal parts.
func (n Number) Div(parts int) Number {
	part := Real(n.Float64() / float64(parts))
	if n.whole && n.count%uint64(parts) == 0 {
		part = Count(n.count / uint64(parts))
	}
	return part.EstimatedIf(n.estimated)
}

// Minus returns the difference. It is exact for two counts that are close, however large they are.
func (n Number) Minus(other Number) float64 {
	switch {
	case !n.whole || !other.whole:
		return n.Float64() - other.Float64()
	case n.count >= other.count:
		return float64(n.count - other.count)
	default:
		return -float64(other.count - n.count)
	}
}

// Digits returns the number in full and without a mark, or "nan" if it is undefined.
func (n Number) Digits() string {
	switch {
	case !n.defined:
		return "nan"
	case n.whole:
		return strconv.FormatUint(n.count, 10)
	default:
		return strconv.FormatFloat(n.real, 'f', -1, 64)
	}
}

// String returns the number in full, with a leading "~" if it is estimated, or "undefined".
func (n Number) String() string {
	if !n.defined {
		return "undefined"
	}
	return n.mark() + n.Digits()
}

// Rounded returns the number for a table: with commas between the thousands and with at most
// three significant digits or two decimals of a fraction. An undefined number is "-".
func (n Number) Rounded() string {
	text := n.Digits()
	switch size := math.Abs(n.real); {
	case !n.defined:
		return "-"
	case n.whole:
	case size < 0.1 || size >= 1e21:
		return n.mark() + strconv.FormatFloat(n.real, 'g', 3, 64)
	default:
		text = strconv.FormatFloat(n.real, 'f', 2, 64)
	}
	for i := strings.IndexByte(text+".", '.') - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return n.mark() + text
}

func (n Number) mark() string {
	if n.estimated {
		return "~"
	}
	return ""
}

// MarshalJSON writes a plain JSON number, or null if the number is undefined.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.defined {
		return []byte("null"), nil
	}
	return []byte(n.Digits()), nil
}

// UnmarshalJSON reads what [Number.MarshalJSON] writes, or a string that [Parse] takes.
func (n *Number) UnmarshalJSON(data []byte) (err error) {
	if string(data) != "null" {
		*n, err = Parse(strings.Trim(string(data), `"`))
	}
	return err
}
