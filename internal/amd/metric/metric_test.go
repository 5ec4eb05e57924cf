package metric

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/limits"
)

var (
	first = dispatch{
		"A": {1, 2, 3, 4, 5, 6}, "B": {10, 10, 10, 20, 20, 20}, "HIT": {1, 2, 4, 8},
		"BUSY": {10, 7}, "CYCLES": {99, 100},
		"LEVEL": {1, 1, 1, 1, 1, 1}, "LEVEL HIGH_RES": {7, 7, 7, 7, 7, 8}, "LEVEL LOW_RES": {2, 2, 2, 2, 2, 3},
	}
	second = dispatch{
		"A": {60, 0, 0, 0, 0, 0}, "B": {5, 5, 5, 5, 5, 5}, "HIT": {16, 32, 64, 128},
		"BUSY": {800, 900}, "CYCLES": {900, 900},
		"LEVEL": {1, 1, 1, 1, 1, 1}, "LEVEL HIGH_RES": {100, 0, 0, 0, 0, 1}, "LEVEL LOW_RES": {9, 0, 0, 0, 0, 0},
	}
)

func TestTwoDispatches(t *testing.T) {
	type kind int
	const (
		count kind = iota
		additive
		ratio
	)
	for _, tc := range []struct {
		expression, qualifiers string
		want                   float64
		kind                   kind
		inputs                 string
	}{
		{"A", "", 81, count, "A"},
		{"BUSY", "", 910, count, "reduce(BUSY,max)"},
		{"reduce(BUSY,sum)", "", 1717, count, "reduce(BUSY,sum)"},
		{"BUSY", ":DIMENSION_XCC=1", 907, count, "select(BUSY,[DIMENSION_XCC=[1]])"},
		{"HIT", ":instance=1", 170, count, "select(HIT,[DIMENSION_INSTANCE=[1]])"},
		{"HIT", ":instance=0:DIMENSION_XCC=1", 68, count, "select(HIT,[DIMENSION_XCC=[1],DIMENSION_INSTANCE=[0]])"},
		{"reduce(A,sum)", ":instance=0", 81, count, "A"},
		{"reduce(A,max)", "", 66, count, "reduce(A,max)"},
		{"reduce(A,min)", "", 1, count, "reduce(A,min)"},
		{"reduce(A+B,max)", "", 91, count, "reduce(A+B,max)"},
		{"reduce(A,max,[DIMENSION_SHADER_ENGINE])", "", 69, count, ""},
		{"reduce(A,sum,[DIMENSION_AID])", ":DIMENSION_XCC=1", 15, count, ""},
		{"select(A,[DIMENSION_SHADER_ENGINE=[0,2]])", "", 74, count, ""},
		{"pmax(A,B)", "", 175, count, "reduce(pmax(A,B),sum)"},
		{"reduce(A*B,sum)", "", 660, count, ""},
		{"accumulate(LEVEL,NONE)", "", 12, count, "LEVEL"},
		{"accumulate(LEVEL,LOW_RES)", ":DIMENSION_XCC=0", 15, count, "select(X,[DIMENSION_XCC=[0]])"},
		{"reduce(A,avr)", "", 13.5, additive, "A"},
		{"(A*32+(B-A)*64)/1024", "", 4.96875, additive, "A B"},
		{"A-B", "", -39, additive, "A B"},
		{"pavg(A,B)*.5e1 // five means", "", 502.5, additive, "A B"},
		{"100*reduce(BUSY,max)/reduce(CYCLES,max)", "", 91, ratio, "reduce(BUSY,max) reduce(CYCLES,max)"},
		{"A/B", "", 81.0 / 120, ratio, "A B"},
		{"1-A/B", ":DIMENSION_XCC=1", 0.8, ratio, ""},
		{"A/reduce(A,sum)", ":DIMENSION_XCC=1", 15.0 / 81, ratio, ""},
		{"reduce(A/B,max)", "", 61.0 / 15, ratio, ""},
		{"reduce(A,sum)+1", "", 82, ratio, "A"},
		{"reduce(A,sum)/reduce(B,sum)/reduce(BUSY,max)", "", 81.0 / (90*10 + 30*900), ratio, "A B*reduce(BUSY,max)"},
		{"reduce(accumulate(LEVEL,HIGH_RES),sum)/reduce(BUSY,max)/simd_count*100", "", 14400.0 / 910 / 12, ratio,
			"reduce(accumulate(LEVEL,HIGH_RES),sum) in X reduce(BUSY,max)"},
		{"simd_count/4-2*3+1", "", -2, ratio, ""},
	} {
		t.Run(tc.expression+tc.qualifiers, func(t *testing.T) {
			got, metric := measure(t, small("X="+tc.expression), driver.Intercept, "X"+tc.qualifiers, first, second)
			requireClose(t, tc.want, got)
			assert.Equal(t, tc.kind == count, metric.Formula == nil, "is a count")
			assert.Equal(t, tc.kind != ratio, metric.Additive, "is additive")
			if tc.inputs != "" {
				assert.Equal(t, "["+tc.inputs+"]", fmt.Sprint(metric.Inputs))
			}
		})
	}
}

func TestSampledMaximumIsThatOfTheDifferences(t *testing.T) {
	// The record with the highest running total is not the one that grew most.
	got, metric := measure(t, small("X=reduce(A,max)"), driver.Sampling, "X", first, second)
	assert.InDelta(t, 61, got, 0)
	assert.False(t, metric.Additive)
}

func TestUndefined(t *testing.T) {
	for _, expression := range []string{"A/B", "A/(B/(A-A))*B", "pmax(reduce(A/B,max),1)", "reduce(A,sum)/0"} {
		got, _ := measure(t, small("X="+expression), driver.Intercept, "X")
		assert.True(t, math.IsNaN(got), "%s before any dispatch is %v", expression, got)
	}
	got, _ := measure(t, small("X=1/(A/(B-B))"), driver.Intercept, "X", first)
	assert.True(t, math.IsNaN(got), "an inner division by zero gave %v", got)
}

func TestCanonicalName(t *testing.T) {
	c := NewCompiler(small("R=reduce(A,sum)"), driver.Intercept)
	for event, want := range map[string]string{
		"HIT":                             "HIT",
		"HIT:instance=01:DIMENSION_XCC=0": "HIT:DIMENSION_XCC=0:DIMENSION_INSTANCE=1",
		"R:DIMENSION_INSTANCE=0":          "R",
	} {
		metric, err := c.Compile(eventName(event))
		require.NoError(t, err)
		assert.Equal(t, want, metric.Name)
		again, err := c.Compile(eventName(metric.Name))
		require.NoError(t, err)
		assert.Equal(t, metric, again)
	}
	dims, err := c.Dimensions("HIT")
	require.NoError(t, err)
	assert.Equal(t, []Dimension{{xcc, 2}, {instanceDimension, 2}}, dims)
}

func TestBadQualifiers(t *testing.T) {
	c := NewCompiler(small("R=reduce(A,sum)"), driver.Intercept)
	for event, want := range map[string]string{
		"A:DIMENSION_SHADER_ENGINE=3":         "DIMENSION_SHADER_ENGINE=0..2",
		"A:DIMENSION_XCC=-1":                  `"DIMENSION_XCC=-1" in A is not one of its positions`,
		"A:DIMENSION_XCC=+1":                  "not one of its positions",
		"A:DIMENSION_XCC=":                    "not one of its positions",
		"A:DIMENSION_WGP=0":                   "not one of its dimensions",
		"R:instance=1":                        "single value",
		"HIT:instance=1:DIMENSION_INSTANCE=1": "a second time",
	} {
		_, err := c.Compile(eventName(event))
		require.ErrorIs(t, err, driver.ErrInvalidName, event)
		assert.ErrorContains(t, err, want)
	}
}

func TestRefusedDefinitions(t *testing.T) {
	for expression, want := range map[string]string{
		"A+":                              `column 3: expected a number, a name or "(", found the end`,
		"-A":                              "column 1",
		"A B":                             `expected an operator, found "B"`,
		"(A":                              `expected ")"`,
		"A\x00":                           "expected an operator",
		"1e999":                           "decimal number",
		"0x1p4":                           "decimal number",
		"redcue(A,sum)":                   `unknown function "redcue"`,
		"reduce(A,median)":                "sum, avr, min or max",
		"reduce(A,sum,[])":                "a dimension",
		"select(A,[DIMENSION_XCC=[0:1]])": `expected "]"`,
		"select(A,[DIMENSION_XCC=[2]])":   "DIMENSION_XCC=2, which this device lacks",
		"select(A,[D=[0],D=[0]])":         "selected twice",
		"accumulate(LEVEL,FAST)":          "LOW_RES",
		"accumulate(simd_count,LOW_RES)":  "needs a basic counter",
		"A+MISSING":                       "X uses MISSING, which this device lacks",
		"A+HIT":                           "different dimensions",
		"A+Y":                             "X -> Y -> X",
		"reduce(A-B,max)":                 "need not be whole numbers",
		"1/reduce(A,sum)":                 "neither a total nor a ratio",
		"A/B+A":                           "neither a total nor a ratio",
		"accumulate(LEVEL,LOW_RES)/A":     "cannot be had back",
		"reduce(accumulate(LEVEL,LOW_RES),sum)+reduce(A,sum)": "cannot be had back",
		"reduce(accumulate(LEVEL,LOW_RES),sum)*1.5":           "does not read the number 1.5",
	} {
		_, err := NewCompiler(small("X="+expression, "Y=2*X"), driver.Intercept).Compile(eventName("X"))
		require.ErrorIs(t, err, driver.ErrUnsupported, expression)
		require.NotErrorIs(t, err, driver.ErrUnknownEvent, expression)
		assert.ErrorContains(t, err, want)
	}
}

type brokenCatalogue struct{ err error }

func (b brokenCatalogue) Lookup(string) (Definition, error) { return Definition{}, b.err }

func TestCatalogueErrorsPassThrough(t *testing.T) {
	_, err := NewCompiler(small(), driver.Intercept).Compile(eventName("NOPE"))
	require.ErrorIs(t, err, driver.ErrUnknownEvent)

	cause := errors.New("the query failed")
	_, err = NewCompiler(brokenCatalogue{cause}, driver.Intercept).Dimensions("A")
	assert.Equal(t, cause, err)
}

func TestLimits(t *testing.T) {
	compile := func(derived ...string) error {
		_, err := NewCompiler(small(derived...), driver.Intercept).Compile(eventName("X"))
		return err
	}
	brackets := func(n int) string { return "X=" + strings.Repeat("(", n) + "A" + strings.Repeat(")", n) }
	require.NoError(t, compile(brackets(limits.Nesting)))
	require.ErrorContains(t, compile(brackets(limits.Nesting+1)), "nested more than 64 deep")
	require.ErrorContains(t, compile("X=A"+strings.Repeat("+A", maxExpressionBytes)), "longer than")

	// chain defines N1 to Nn, each as format with "@" replaced by the one before, and X as top.
	chain := func(n int, format, top string) []string {
		derived := []string{"N1=A", "X=" + top}
		for i := 2; i <= n; i++ {
			derived = append(derived, fmt.Sprintf("N%d=", i)+strings.ReplaceAll(format, "@", fmt.Sprint("N", i-1)))
		}
		return derived
	}
	require.NoError(t, compile(chain(63, "@", "N63")...))
	require.ErrorContains(t, compile(chain(64, "@", "N64")...), "nested more than 64 deep")
	require.ErrorContains(t, compile(chain(80, "@", "N40+N80")...), "nested more than 64 deep")
	require.ErrorContains(t, compile(chain(60, "@+@", "N60")...), "too many operations")
}

func TestPlan(t *testing.T) {
	c := NewCompiler(small(
		"HIGH=reduce(accumulate(LEVEL,HIGH_RES),sum)/reduce(A,sum)",
		"LOW=reduce(accumulate(LEVEL,LOW_RES),sum)/reduce(A,sum)",
		"TWICE=2*HIGH",
	), driver.Intercept)
	plan := func(events ...string) (*Plan, error) {
		var counters []driver.Counter
		for _, event := range events {
			metric, err := c.Compile(eventName(event))
			require.NoError(t, err)
			counters = append(counters, metric.Inputs...)
		}
		return c.Plan(counters)
	}

	p, err := plan("BUSY", "TWICE", "BUSY:DIMENSION_XCC=0")
	require.NoError(t, err)
	assert.Equal(t, []Source{
		{Name: "BUSY", Dimensions: small()["BUSY"].Dimensions, Offset: 0, Records: 2},
		{Name: "HIGH", Offset: 2, Records: 1},
		{Name: "A", Dimensions: small()["A"].Dimensions, Offset: 3, Records: 6},
	}, p.Sources)
	assert.Equal(t, 9, p.Records)
	assert.Equal(t, []string{"BUSY", "LEVEL", "A"}, p.Hardware)

	for _, other := range []string{"LOW", "LEVEL"} {
		_, err = plan("HIGH", other)
		require.ErrorIs(t, err, driver.ErrConflict)
		assert.ErrorContains(t, err, "accumulate(LEVEL,HIGH_RES)")
	}
	_, err = c.Plan([]driver.Counter{"never compiled"})
	require.ErrorIs(t, err, driver.ErrUnknownEvent)
}

func TestReduceIsExactOrFails(t *testing.T) {
	c := NewCompiler(small(), driver.Intercept)
	metric, err := c.Compile(eventName("HIT"))
	require.NoError(t, err)
	plan, err := c.Plan(metric.Inputs)
	require.NoError(t, err)

	dst := make([]uint64, 1)
	require.NoError(t, plan.Reduce([]float64{1 << 53, 1, 0, 0}, dst))
	assert.Equal(t, uint64(1<<53+1), dst[0])
	for _, bad := range []float64{math.NaN(), math.Inf(1), -1, 0.5, 1 << 63, 1 << 64} {
		for at := range 3 {
			records := []float64{0, 0, 0, 1 << 63}
			records[at] = bad
			require.ErrorIs(t, plan.Reduce(records, dst), driver.ErrLost, "%v", records)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	c := NewCompiler(small("H=reduce(accumulate(LEVEL,HIGH_RES),sum)/reduce(BUSY,max)", "X=H*reduce(A+B,max)/reduce(HIT,avr)"), driver.Intercept)
	metric, err := c.Compile(eventName("X"))
	require.NoError(t, err)
	plan, err := c.Plan(metric.Inputs)
	require.NoError(t, err)
	records, sums := make([]float64, plan.Records), make([]uint64, len(metric.Inputs))
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		err = plan.Reduce(records, sums)
		metric.Formula(sums)
	}))
	require.NoError(t, err)
}

func TestConcurrentUse(t *testing.T) {
	c := NewCompiler(small("X=A/B"), driver.Intercept)
	var wg sync.WaitGroup
	for i := range 6 {
		wg.Go(func() {
			metric, err := c.Compile(eventName(fmt.Sprint("X:DIMENSION_SHADER_ENGINE=", i%3)))
			assert.NoError(t, err)
			_, err = c.Plan(metric.Inputs)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}
