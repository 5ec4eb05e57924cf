package expr

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

type one struct{}

func (one) Lookup(n string) (Definition, error) {
	if n == "R" {
		return Definition{Expression: "100*reduce(A,max)/reduce(B,sum)"}, nil
	}
	return Definition{Block: "SQ", Dimensions: []Dimension{{"DIMENSION_XCC", 2}}}, nil
}

func TestRatio(t *testing.T) {
	c := NewCompiler(one{}, driver.Intercept)
	m, err := c.Compile(driver.Name{Base: "R"})
	require.NoError(t, err)
	p, err := c.Plan(m.Inputs)
	require.NoError(t, err)
	sums := make([]uint64, 2)
	require.NoError(t, p.Reduce([]float64{1, 3, 2, 4}, sums))
	require.InDelta(t, 50, m.Formula(sums), 0)
}
