//go:build linux && (amd64 || arm64)

package cupti

import (
	"fmt"
	"os"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// intervalVariable names the environment variable that has the GPU sample at a fixed interval,
// instead of on request.
const intervalVariable = "WAVECOUNT_CUDA_SAMPLE_INTERVAL"

const (
	shortestInterval = 100 * time.Microsecond // below it, decoding cannot keep up with any set
	longestInterval  = 250 * time.Millisecond
	// fallbackInterval is for a GPU or a CUPTI on which requests do not work. It keeps reads quick.
	fallbackInterval = 250 * time.Microsecond
	// idleInterval is for sampling on request. The timer cannot be turned off, but it should fire
	// rarely, because a request within a microsecond of it can spoil a sample. The low 32 bits of
	// this value are large too, in case a chip keeps only those.
	idleInterval = 1<<37 - 32*time.Nanosecond
)

const (
	// usualDecodePeriod is short because dozens of busy counters can fill the buffer within a second,
	// at any interval.
	usualDecodePeriod = 100 * time.Millisecond
	// rareDecodePeriod is for intervals above usualDecodePeriod, which a program chooses to save CPU
	// time. A decode takes a millisecond or two even if it finds nothing.
	rareDecodePeriod = 500 * time.Millisecond
)

// pace says when the GPU takes samples, and how much room there is for them.
type pace struct {
	// interval is the period of the GPU's timer, which ends a sample whenever it fires.
	interval time.Duration
	// onRequest says that we also end a sample before each decode. A Read then need not wait for
	// the timer, and there is almost nothing to decode while nobody reads.
	onRequest bool

	bufferBytes  int // the size of the hardware buffer
	imageSamples int // the capacity of the image
}

// timerPace returns the pace of sampling by the timer alone.
func timerPace(interval time.Duration) pace {
	// A sample of a wide set takes 27 KB of the buffer, and about as long to decode as the shortest
	// interval lasts. So a short interval gets a buffer that holds a second of such samples.
	const smallestBuffer, widestSample = 64 << 20, 27 << 10
	p := pace{interval: interval, bufferBytes: smallestBuffer, imageSamples: 256}
	switch {
	case interval < fallbackInterval:
		p.bufferBytes = widestSample * int(time.Second/interval)
	case p.decodesRarely():
		p.bufferBytes = 2 * smallestBuffer
	}
	return p
}

func (p pace) decodesRarely() bool {
	return p.interval > usualDecodePeriod && p.interval <= longestInterval
}

// chosenPace returns the pace that the environment asks for.
func chosenPace() (pace, error) {
	text := os.Getenv(intervalVariable)
	if text == "" {
		p := timerPace(idleInterval)
		p.onRequest = true
		return p, nil
	}
	interval, err := time.ParseDuration(text)
	if err != nil || interval < shortestInterval || interval > longestInterval {
		return pace{}, &driver.Error{
			Detail: fmt.Sprintf("%s is %q", intervalVariable, text),
			Remedy: fmt.Sprintf("give a duration from %v to %v, such as 5ms", shortestInterval, longestInterval),
		}
	}
	return timerPace(interval), nil
}

// decodeEvery returns how often the samples must be decoded when nobody reads. A Read has to decode
// those that have piled up, so they are limited in number.
func (p pace) decodeEvery() time.Duration {
	const mostWaiting = 80
	if p.decodesRarely() {
		return rareDecodePeriod
	}
	return min(mostWaiting*p.interval, usualDecodePeriod)
}

// pollEvery returns how often the core must poll. The core asks before we know whether requests
// work, so the answer must also suit the fallback.
func (p pace) pollEvery() time.Duration {
	if p.onRequest {
		return min(p.decodeEvery(), timerPace(fallbackInterval).decodeEvery())
	}
	return p.decodeEvery()
}
