package sample

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The monitor's behaviour as users see it is tested in package counters.

func TestSubtract(t *testing.T) {
	for name, c := range map[string]struct {
		last, now, want uint64
		bits            uint
	}{
		"plain":        {5, 12, 7, 0},
		"wrap at 32":   {math.MaxUint32 - 1, 3, 5, 32},
		"wrap at 48":   {1<<48 - 1, 0, 1, 48},
		"wrap at 64":   {math.MaxUint64 - 1, 3, 5, 64},
		"almost a lap": {10, 9, math.MaxUint16, 16},
	} {
		deltas := make([]uint64, 1)
		assert.Equal(t, -1, subtract(deltas, []uint64{c.now}, []uint64{c.last}, c.bits), name)
		assert.Equal(t, c.want, deltas[0], name)
	}
	assert.Equal(t, 1, subtract(make([]uint64, 2), []uint64{9, 9}, []uint64{1, 10}, 0), "a wide counter that fell was reset")
}
