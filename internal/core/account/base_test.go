package account

import (
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

func TestAnOverflowLeavesEverySumAsItWas(t *testing.T) {
	woken := 0
	b := NewBase(new(sync.Mutex), []driver.Counter{"small", "large"}, func() { woken++ })
	b.Columns = []int{1, 0}
	require.True(t, b.AddLocked([]uint64{math.MaxUint64, 5}))
	require.False(t, b.AddLocked([]uint64{1, 7}))
	require.False(t, b.AddLocked([]uint64{0, 7}), "the sums of a failed account stand still")

	sums := make([]uint64, 2)
	require.ErrorIs(t, b.Sums(sums), driver.ErrLost)
	assert.Equal(t, []uint64{5, math.MaxUint64}, sums)
	assert.Equal(t, 1, woken)
}
