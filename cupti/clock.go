//go:build linux && amd64

package cupti

import (
	"math"
	"time"
)

const (
	// visibleWithin bounds the time from the end of a sample until a decode
	// finds it.
	visibleWithin = 100 * time.Microsecond
	// driftDivisor bounds how fast the two clocks part: 1 in 1,000.
	driftDivisor = 1000
)

var hostEpoch = time.Now()

// hostNow reads the host's monotonic clock. It is positive.
func hostNow() time.Duration { return time.Since(hostEpoch) + 1 }

// sampleClock tells up to which time on the host the samples hold all work.
//
// Comparing a sample's timestamp with cuptiGetTimestamp cannot: one is the
// device's clock and the other the host's wall clock, and they drift and step
// apart. But samples end once an interval, so a decode that begins at t finds
// one that ended after t - interval - visibleWithin, whatever the clocks say.
type sampleClock struct {
	interval time.Duration
	// variable says that the interval is in cycles, and stretches when the
	// device slows its clock.
	variable bool

	stamp time.Duration

	// lag is the least that the end of a decode, on the host's clock, has been
	// past its newest sample, on the device's. It was last updated at lagAt.
	lag, lagAt time.Duration
}

func newSampleClock(interval time.Duration) sampleClock {
	return sampleClock{interval: interval, lag: math.MaxInt64}
}

// dueAt returns when a decode must begin for the stamp to reach t.
func (c *sampleClock) dueAt(t time.Duration) time.Duration { return t + c.interval + visibleWithin }

// observe takes a decode that ran from began to ended, and whose newest sample
// ended at sampleEnd on the device's clock. A length of 0 means not known.
func (c *sampleClock) observe(began, ended, sampleEnd, length time.Duration) {
	if c.variable && length > 0 {
		c.interval = 2 * length
	}
	if c.lag != math.MaxInt64 {
		c.lag += (ended - c.lagAt) / driftDivisor
	}
	c.lag, c.lagAt = min(c.lag, ended-sampleEnd), ended
	// Should the device fall behind in handing samples over, its own clock
	// shows it, and the second term holds the stamp back.
	c.stamp = max(c.stamp, min(began-c.interval-visibleWithin, sampleEnd+c.lag))
}
