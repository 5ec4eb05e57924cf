package formula

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

func TestTextIsReadAndWrittenAlike(t *testing.T) {
	for text, want := range map[string]struct {
		value    float64
		additive bool
	}{
		"$1":                  {40, true},
		"(100*$0)/$1":         {25, false},
		"$1-$0-$0":            {20, true},
		"$1-($0-$0)":          {40, true},
		"$0+1":                {11, false},
		"(2*$0*4)/16":         {5, true},
		"20/$0":               {2, false},
		"$0*$1":               {400, false},
		"1e+09*$0":            {1e10, true},
		"$0--2.5":             {12.5, false},
		"max($0,($1/8),3)":    {10, false},
		"min($0,$1)/max(1,2)": {5, false},
	} {
		f, err := Parse(text, 2)
		require.NoError(t, err)
		var m driver.Metric
		f.Define(&m)
		assert.Equal(t, text, m.FormulaText)
		assert.InDelta(t, want.value, m.Formula([]uint64{10, 40}), 0, text)
		assert.Equal(t, want.additive, m.Additive, text)
	}
}

func TestACountHasNoFormula(t *testing.T) {
	f, err := Parse("", 1)
	require.NoError(t, err)
	var m driver.Metric
	f.Define(&m)
	assert.Equal(t, driver.Metric{Additive: true}, m)
}

func TestADivisionByZeroStaysUndefined(t *testing.T) {
	f := Apply(Div, Constant(1), Apply(Div, Constant(1), Input(0)))
	assert.True(t, math.IsNaN(Evaluate(f, []uint64{0})))
}

func TestFaultyTextIsRefused(t *testing.T) {
	deep := strings.Repeat("(", 1<<20) + "1" + strings.Repeat(")", 1<<20)
	for _, text := range []string{"$2", "$0+$1*2", "($0", "$0)", "max()", "max($0+$1,2)", "1.2.3", "$0,$1", "$0+", "$99999999999999999999", deep} {
		_, err := Parse(text, 2)
		assert.ErrorContains(t, err, "is not a formula", "%.40s", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("max(((100*$0)/$1),-1e+09)")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text, 2)
		if err != nil {
			return
		}
		second, err := Parse(first.String(), 2)
		require.NoError(t, err)
		sums := []uint64{3, 7}
		assert.Equal(t, math.Float64bits(Evaluate(first, sums)), math.Float64bits(Evaluate(second, sums)))
	})
}
