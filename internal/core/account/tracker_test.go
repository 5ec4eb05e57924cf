package account

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
)

func update(tracker *Tracker, totals ...uint64) error {
	copy(tracker.Reading, totals)
	return tracker.Update()
}

func TestIncreasesAllowForWraparound(t *testing.T) {
	for name, c := range map[string]struct {
		first, second, want uint64
		bits                uint
	}{
		"plain":              {5, 12, 7, 0},
		"wrap at 32":         {math.MaxUint32 - 1, 3, 5, 32},
		"wrap at 48":         {1<<48 - 1, 0, 1, 48},
		"wrap at 64":         {math.MaxUint64 - 1, 3, 5, 64},
		"almost a full wrap": {10, 9, math.MaxUint16, 16},
	} {
		tracker := NewTracker([]driver.Counter{"n"}, c.bits)
		require.NoError(t, update(tracker, c.first), name)
		assert.Equal(t, []uint64{0}, tracker.Increases, name)
		require.NoError(t, update(tracker, c.second), name)
		assert.Equal(t, []uint64{c.want}, tracker.Increases, name)
	}
}

func TestAWideTotalThatFallsIsNamed(t *testing.T) {
	tracker := NewTracker([]driver.Counter{"rising", "falling"}, 0)
	require.NoError(t, update(tracker, 1, 10))
	err := update(tracker, 9, 9)
	require.ErrorIs(t, err, driver.ErrLost)
	assert.ErrorContains(t, err, "falling went backwards from 10 to 9")
}
