package account

import (
	"fmt"
	"math"

	"github.com/wavecount/wavecount/counters/driver"
)

// Tracker turns successive readings of running totals into increases. It allows for totals that
// wrap around, and notices a total that has fallen, as it does when another profiler resets it.
type Tracker struct {
	// Reading is where the caller stores the totals before each [Tracker.Update].
	Reading []uint64
	// Increases is how much each total grew between the last two readings.
	Increases []uint64

	counters []driver.Counter
	mask     uint64
	previous []uint64 // empty before the first reading
}

// NewTracker returns a tracker of totals that wrap at the given number of bits. Zero means 64.
func NewTracker(counters []driver.Counter, bits uint) *Tracker {
	t := &Tracker{Reading: make([]uint64, len(counters)), Increases: make([]uint64, len(counters)), counters: counters, mask: math.MaxUint64}
	if bits > 0 && bits < 64 {
		t.mask = 1<<bits - 1
	}
	return t
}

// Update works out the increases since the previous reading. They are zero for the first reading.
//
// No counter can gain half of the 64-bit range between two readings, so one that seems to have
// done so has fallen, and Update returns [driver.ErrLost]. The tracker is then of no more use. In
// a narrower total, a fall cannot be told from a wrap.
func (t *Tracker) Update() error {
	if len(t.previous) == 0 {
		t.previous = append(t.previous, t.Reading...)
	}
	previous, increases := t.previous, t.Increases
	for i, total := range t.Reading {
		increase := (total - previous[i]) & t.mask
		if increase > math.MaxInt64 {
			return &driver.Error{
				Kind:   driver.ErrLost,
				Detail: fmt.Sprintf("%s went backwards from %d to %d, so it was reset or has overflowed", t.counters[i], previous[i], total),
				Remedy: "make sure that no other profiler resets the counters, then stop the set and start it again",
			}
		}
		increases[i], previous[i] = increase, total
	}
	return nil
}
