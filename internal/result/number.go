package result

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters"
)

// Number is a value without its event. Counts stay exact to 64 bits. The zero
// Number is undefined. In a file it is a string, as counters.Value prints it.
type Number struct {
	count   uint64
	real    float64
	whole   bool // count holds the value
	quality counters.Quality
}

// Count returns an exact whole number.
func Count(n uint64) Number {
	return Number{count: n, real: float64(n), whole: true, quality: counters.Exact}
}

// Real returns an exact number, or an undefined one for NaN and infinities.
func Real(x float64) Number {
	switch {
	case math.IsNaN(x) || math.IsInf(x, 0):
		return Number{}
	case x >= 0 && x <= 1<<53 && x == math.Trunc(x):
		return Count(uint64(x))
	default:
		return Number{real: x, quality: counters.Exact}
	}
}

// NumberOf keeps a value's number and quality.
func NumberOf(v counters.Value) Number {
	if v.Event().Count {
		return Count(v.Uint64())
	}
	return Real(v.Float64()).estimatedIf(v.Quality() == counters.Estimated)
}

func (n Number) estimatedIf(estimated bool) Number {
	if estimated && n.Defined() {
		n.quality = counters.Estimated
	}
	return n
}

// ParseNumber reads what String, rocprofv3 or PAPI writes.
func ParseNumber(text string) (Number, error) {
	digits, estimated := strings.CutPrefix(text, "~")
	if n, err := strconv.ParseUint(strings.TrimSuffix(digits, ".000000"), 10, 64); err == nil {
		return Count(n).estimatedIf(estimated), nil
	}
	if text == "undefined" || text == "-nan" {
		return Number{}, nil
	}
	x, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return Number{}, fmt.Errorf("%.40q is not a number", text)
	}
	return Real(x).estimatedIf(estimated), nil
}

// Defined says whether there is a number.
func (n Number) Defined() bool { return n.quality != counters.Undefined }

// Estimated says whether it comes from a counter that ran part of the time.
func (n Number) Estimated() bool { return n.quality == counters.Estimated }

// Uint64 returns the number if it is whole and exact to the last digit.
func (n Number) Uint64() (uint64, bool) { return n.count, n.whole }

// Float64 returns the number, or NaN.
func (n Number) Float64() float64 {
	if !n.Defined() {
		return math.NaN()
	}
	return n.real
}

// Add returns the sum. An undefined number adds nothing.
func (n Number) Add(other Number) Number {
	if !n.Defined() {
		return other
	}
	if !other.Defined() {
		return n
	}
	sum := Real(n.real + other.real)
	if count, carry := bits.Add64(n.count, other.count, 0); n.whole && other.whole && carry == 0 {
		sum = Count(count)
	}
	return sum.estimatedIf(n.Estimated() || other.Estimated())
}

// Div returns one of so many equal parts.
func (n Number) Div(parts int) Number {
	part := Real(n.Float64() / float64(parts))
	if n.whole && n.count%uint64(parts) == 0 {
		part = Count(n.count / uint64(parts))
	}
	return part.estimatedIf(n.Estimated())
}

// Minus returns the difference, which is exact for counts that are close.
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

// Digits returns the bare number, or "nan".
func (n Number) Digits() string {
	switch {
	case !n.Defined():
		return "nan"
	case n.whole:
		return strconv.FormatUint(n.count, 10)
	default:
		return strconv.FormatFloat(n.real, 'f', -1, 64)
	}
}

func (n Number) String() string {
	switch n.quality {
	case counters.Undefined:
		return "undefined"
	case counters.Estimated:
		return "~" + n.Digits()
	default:
		return n.Digits()
	}
}

// MarshalText implements encoding.TextMarshaler.
func (n Number) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Number) UnmarshalText(text []byte) (err error) {
	*n, err = ParseNumber(string(text))
	return err
}
