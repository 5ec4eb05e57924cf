//go:build linux && amd64

package cupti

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Whatever the offset and the drift of the device's clock, the stamp is never
// past the true end of the newest sample, and a decode that begins when it is
// due reaches the time that the reader wants.
func TestSampleClockIsNeverAhead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := func(label string, low, high time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(int64(low), int64(high)).Draw(t, label))
		}
		offset, hidden := duration("offset", -time.Hour, 500000*time.Hour), duration("hidden", 0, visibleWithin)
		drift := rapid.Float64Range(-5e-4, 5e-4).Draw(t, "drift")
		clock, now := newSampleClock(defaultInterval), time.Second
		for range 50 {
			wanted := now + duration("pause", 0, time.Minute)
			began := clock.dueAt(wanted)
			looked := began + duration("descheduled", 0, 50*time.Millisecond)
			now = looked + duration("decode", 500*time.Microsecond, 5*time.Millisecond)
			end := (looked - hidden).Truncate(defaultInterval)
			clock.observe(began, now, offset+end+time.Duration(drift*float64(end)), defaultInterval)
			require.LessOrEqual(t, clock.stamp, end)
			require.GreaterOrEqual(t, clock.stamp, wanted)
		}
	})
}

func TestSampleClockNoticesLateSamples(t *testing.T) {
	const decode = 600 * time.Microsecond
	clock := newSampleClock(defaultInterval)
	clock.observe(time.Second, time.Second+decode, time.Second, defaultInterval)
	late := 2*time.Second - 100*time.Millisecond
	clock.observe(2*time.Second, 2*time.Second+decode, late, defaultInterval)
	assert.InDelta(t, late, clock.stamp, float64(2*time.Millisecond))
}
