package counters

import (
	"math"
	"strconv"
)

// Quality says how far a value can be trusted.
type Quality uint8

const (
	// Undefined is a value that does not exist: a ratio over no work, or a
	// time-shared counter that never ran.
	Undefined Quality = iota
	// Exact is a value computed from complete counts.
	Exact
	// Estimated is a value scaled up from a counter that ran part of the time.
	Estimated
)

// String returns "undefined", "exact" or "estimated".
func (q Quality) String() string {
	switch q {
	case Exact:
		return "exact"
	case Estimated:
		return "estimated"
	default:
		return "undefined"
	}
}

// Value is one reading of one event. The zero Value is undefined.
type Value struct {
	event   *event
	count   uint64
	real    float64
	whole   bool // count holds the value
	quality Quality
}

// setCount stores field by field, which is much quicker than copying a Value.
func (v *Value) setCount(e *event, n uint64) {
	v.event, v.count, v.real, v.whole, v.quality = e, n, float64(n), true, Exact
}

func (e *event) value(inputs []uint64) Value {
	v := Value{event: e, quality: Exact}
	if e.metric.Formula == nil {
		v.setCount(e, inputs[0])
	} else {
		v.real = e.metric.Formula(inputs)
	}
	if e.metric.TimeShared {
		if enabled, running := inputs[len(inputs)-2], inputs[len(inputs)-1]; running < enabled {
			v.whole, v.quality = false, Estimated
			if running == 0 {
				v.real = math.NaN()
			} else if e.Additive {
				v.real *= float64(enabled) / float64(running)
			}
		}
	}
	if math.IsNaN(v.real) || math.IsInf(v.real, 0) {
		return Value{event: e}
	}
	return v
}

// Event describes what was counted.
func (v Value) Event() Event {
	if v.event == nil {
		return Event{}
	}
	return v.event.Event
}

// Name returns the event's canonical name.
func (v Value) Name() string { return v.Event().Name }

// Unit returns the event's unit, such as "waves", "bytes" or "%".
func (v Value) Unit() string { return v.Event().Unit }

// Quality says whether the value is exact, estimated or undefined.
func (v Value) Quality() Quality { return v.quality }

// Float64 returns the value, or NaN if it is undefined. A count above 2^53
// loses its last digits.
func (v Value) Float64() float64 {
	if v.quality == Undefined {
		return math.NaN()
	}
	return v.real
}

// Uint64 is for counts, which are always defined, and returns them exactly. It
// rounds any other value to the nearest whole number in range, and gives 0 for
// one that is undefined, so read those with Float64.
func (v Value) Uint64() uint64 {
	switch rounded := math.Round(v.real); {
	case v.whole:
		return v.count
	case rounded <= 0:
		return 0
	case rounded >= math.MaxUint64:
		return math.MaxUint64
	default:
		return uint64(rounded)
	}
}

// String returns the number alone: in full for a count, with a leading "~" if
// it is estimated, or "undefined".
func (v Value) String() string {
	switch {
	case v.quality == Undefined:
		return v.quality.String()
	case v.whole:
		return strconv.FormatUint(v.count, 10)
	case v.quality == Estimated:
		return "~" + strconv.FormatFloat(v.real, 'f', -1, 64)
	default:
		return strconv.FormatFloat(v.real, 'f', -1, 64)
	}
}
