package metric

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// randomExpression uses the whole language except accumulate. The compiler refuses some of what it
// returns, such as the sum of operands with different dimensions.
func randomExpression(r *rand.Rand, depth int) string {
	if depth == 0 {
		return pick(r, "A", "B", "A", "B", "BUSY", "simd_count", "2", "7")
	}
	sub := func() string { return randomExpression(r, r.IntN(depth)) }
	by := pick(r, "sum", "avr", "min", "max")
	switch r.IntN(8) {
	case 0:
		return "reduce(" + sub() + "," + by + ")"
	case 1:
		return "reduce(" + sub() + "," + by + ",[" + pick(r, xcc, se, xcc+","+instanceDimension) + "])"
	case 2:
		return "select(" + sub() + ",[" + pick(r, xcc+"=[1]", se+"=[2]", se+"=[0,2]", xcc+"=[0],"+se+"=[1,2]") + "])"
	case 3:
		return pick(r, "pmax(", "pmin(", "pavg(") + sub() + "," + sub() + ")"
	default:
		return "(" + sub() + pick(r, "+", "-", "*", "/") + sub() + ")"
	}
}

// randomDispatch gives positive records to the named counters of cat.
func randomDispatch(r *rand.Rand, cat table, names ...string) dispatch {
	d := dispatch{}
	for _, name := range names {
		size := 1
		for _, dim := range cat[name].Dimensions {
			size *= dim.Size
		}
		for _, key := range []string{name, name + " LOW_RES", name + " HIGH_RES"} {
			for range size {
				d[key] = append(d[key], float64(1+r.IntN(1000)))
			}
		}
	}
	return d
}

// forAll checks a property of the random events that compile in a mode.
func forAll(t *testing.T, mode driver.Mode, property func(cat table, a, b dispatch)) {
	const tries = 3000
	r := rand.New(rand.NewPCG(1, uint64(mode)))
	compiled := 0
	for range tries {
		cat := small("X=reduce(" + randomExpression(r, 4) + "," + pick(r, "sum", "avr", "min", "max") + ")")
		_, err := NewCompiler(cat, mode).Compile(eventName("X"))
		if err != nil {
			require.ErrorIs(t, err, driver.ErrUnsupported)
			continue
		}
		compiled++
		property(cat, randomDispatch(r, cat, "A", "B", "BUSY"), randomDispatch(r, cat, "A", "B", "BUSY"))
	}
	require.Greater(t, compiled, tries/3)
}

func TestOneDispatchAgreesWithPlainEvaluation(t *testing.T) {
	forAll(t, driver.Intercept, func(cat table, a, _ dispatch) {
		got, _ := measure(t, cat, driver.Intercept, "X", a)
		requireClose(t, oracle{cat, a, math.NaN()}.name("X").values[0], got, cat["X"].Expression)
	})
}

func TestSampledSpanIsOneMeasurement(t *testing.T) {
	forAll(t, driver.Sampling, func(cat table, a, b dispatch) {
		got, _ := measure(t, cat, driver.Sampling, "X", a, b)
		requireClose(t, oracle{cat, total([]dispatch{a, b}), math.NaN()}.name("X").values[0], got, cat["X"].Expression)
	})
}

func TestAdditiveEventsAddUp(t *testing.T) {
	for _, mode := range modes {
		forAll(t, mode, func(cat table, a, b dispatch) {
			if both, metric := measure(t, cat, mode, "X", a, b); metric.Additive {
				x, _ := measure(t, cat, mode, "X", a)
				y, _ := measure(t, cat, mode, "X", b)
				requireClose(t, x+y, both, cat["X"].Expression)
			}
		})
	}
}

// Package counters takes two terms with the same key to be the same, even in different events.
func TestOneKeyHasOneValue(t *testing.T) {
	for _, mode := range modes {
		seen := map[driver.Counter]uint64{}
		forAll(t, mode, func(cat table, _, _ dispatch) {
			c := NewCompiler(cat, mode)
			metric, err := c.Compile(eventName("X"))
			require.NoError(t, err)
			plan, err := c.Plan(metric.Inputs)
			require.NoError(t, err)
			var records []float64
			for _, src := range plan.Sources {
				records = append(records, first[src.Name]...)
			}
			values := make([]uint64, len(metric.Inputs))
			require.NoError(t, plan.Reduce(records, values))
			for i, key := range metric.Inputs {
				if before, ok := seen[key]; ok {
					require.Equal(t, before, values[i], key)
				}
				seen[key] = values[i]
			}
		})
	}
}

func TestAccumulatedNumberIsRecoveredExactly(t *testing.T) {
	c := NewCompiler(small("X=100*reduce(accumulate(LEVEL,HIGH_RES),sum)/reduce(BUSY,max)/simd_count"), driver.Intercept)
	metric, err := c.Compile(eventName("X"))
	require.NoError(t, err)
	plan, err := c.Plan(metric.Inputs)
	require.NoError(t, err)
	r := rand.New(rand.NewPCG(2, 2))
	values := make([]uint64, 2)
	for range 10000 {
		level, busy := r.Uint64N(1<<49), float64(1+r.Uint64N(1<<36))
		require.NoError(t, plan.Reduce([]float64{100 * float64(level) / busy / 12, busy, 0}, values))
		require.Equal(t, level, values[0])
	}
}

func FuzzCompile(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 20 {
		f.Add(randomExpression(r, 4), "Y", "X")
	}
	f.Add("reduce(accumulate(LEVEL, HIGH_RES),sum)/Y // mean", "reduce(HIT,avr)*1.5e+3", "X:instance=0")
	f.Add("accumulate(LEVEL,LOW_RES)", "X/X", "Y:DIMENSION_XCC=1")
	f.Fuzz(func(t *testing.T, x, y, event string) {
		for _, mode := range modes {
			c := NewCompiler(small("X="+x, "Y="+y), mode)
			metric, err := c.Compile(eventName(event))
			if err != nil {
				known := errors.Is(err, driver.ErrUnsupported) || errors.Is(err, driver.ErrInvalidName) || errors.Is(err, driver.ErrUnknownEvent)
				require.True(t, known, err)
				continue
			}
			again, err := c.Compile(eventName(metric.Name))
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(metric.Name, metric.Inputs), fmt.Sprint(again.Name, again.Inputs))

			plan, err := c.Plan(metric.Inputs)
			if err != nil {
				require.ErrorIs(t, err, driver.ErrConflict)
				continue
			}
			sums := make([]uint64, len(metric.Inputs))
			if err := plan.Reduce(make([]float64, plan.Records), sums); err != nil {
				require.ErrorIs(t, err, driver.ErrLost)
			} else if metric.Formula != nil {
				metric.Formula(sums)
			} else {
				require.Len(t, sums, 1)
			}
		}
	})
}
