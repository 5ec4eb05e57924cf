//go:build linux && amd64

package cupti

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/cuptiapi"
	"github.com/wavecount/wavecount/internal/cuptimetric"
)

const (
	// sampleInterval is the larger part of what a Read waits for. A shorter
	// one costs more CPU time in decoding.
	sampleInterval = 250 * time.Microsecond
	// sampleCycles replaces it on chips that can only count cycles. It is no
	// shorter than sampleInterval at any clock up to 2 GHz.
	sampleCycles = 500_000
	// pollEvery keeps the backlog short, since a Read has to decode it.
	pollEvery = 20 * time.Millisecond

	// An image usually holds usualSamples. Each decode leaves spareSamples
	// free in case its thread is descheduled just before the call. The
	// hardware's own buffer overflows before mostSamples.
	usualSamples = 1024
	spareSamples = 512
	mostSamples  = 32768

	// silenceLimit is how long the sampler may give nothing before it is
	// taken for dead.
	silenceLimit = 5 * time.Second
)

type sampler struct{ *device }

func (d sampler) Sample(ctx context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	catalogue, err := d.catalogue()
	if err != nil {
		return nil, err
	}
	s := &sampleStream{device: d.device, totals: make([]uint64, len(counters)), clock: newSampleClock(sampleInterval)}
	if s.plan, err = catalogue.Plan(counters); err != nil {
		return nil, err
	}
	trigger, interval := cuptiapi.Nanoseconds, uint64(sampleInterval)
	if chip := catalogue.Chip(); chip == "GA100" || strings.HasPrefix(chip, "TU") {
		trigger, interval = cuptiapi.Cycles, sampleCycles
		s.clock.variable = true
	}
	err = d.cuda.Relaxed(func() (err error) {
		s.sampler, err = s.plan.Config.EnableSampler(d.info.Index, trigger, interval, usualSamples)
		return err
	})
	if err != nil {
		s.plan.Close()
		return nil, err
	}
	s.decoded = hostNow()
	s.heard = s.decoded
	return s, nil
}

// sampleStream sums the samples of one device. Its times are from hostNow.
type sampleStream struct {
	device  *device
	plan    *cuptimetric.Plan
	sampler *cuptiapi.Sampler
	totals  []uint64
	clock   sampleClock

	wanted  time.Duration // the latest reading of Now
	decoded time.Duration // when the last decode began
	heard   time.Duration // when a decode last gave a sample
	lastEnd uint64        // of the newest sample, on the device's clock
}

func (s *sampleStream) Now() (driver.Timestamp, error) {
	s.wanted = hostNow()
	return driver.Timestamp(s.wanted), nil
}

func (s *sampleStream) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	// A decode takes longer than the interval, so one that comes too early to
	// answer the reader costs more than the wait.
	waitUntil(max(s.clock.dueAt(s.wanted), s.decoded+sampleInterval))
	if err := s.decode(); err != nil {
		return 0, err
	}
	// The sampler carries on after a fault, but the totals no longer mean what
	// the program launched.
	if err := s.device.cuda.Fault(s.device.info.Index); err != nil {
		return 0, err
	}
	copy(dst, s.totals)
	return driver.Timestamp(s.clock.stamp), nil
}

func (s *sampleStream) decode() error {
	if need := int((hostNow()-s.decoded)/sampleInterval) + spareSamples; need > s.sampler.Room() || s.sampler.Room() > usualSamples {
		if need > usualSamples {
			need += need / 4 // clearing a large image takes time too
		}
		if err := s.sampler.Clear(min(max(need, usualSamples), mostSamples)); err != nil {
			return err
		}
	}
	previous := s.lastEnd
	var length uint64
	s.decoded = hostNow()
	err := s.sampler.Decode(func(sample cuptiapi.Sample) error {
		if s.lastEnd != 0 {
			if gap := time.Duration(sample.Start - s.lastEnd); gap.Abs() > sampleInterval/2 {
				return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("the samples have a gap of %v", gap), Remedy: "stop the sets and start them again"}
			}
			length = sample.End - sample.Start // the first one also covers the set-up
		}
		s.lastEnd = sample.End
		return s.plan.Add(s.totals, sample.Values)
	})
	switch {
	case err != nil:
		return err
	case s.lastEnd != previous:
		s.heard = hostNow()
		s.clock.observe(s.decoded, s.heard, time.Duration(s.lastEnd), time.Duration(length))
	case s.decoded-s.heard > silenceLimit:
		return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("the GPU has given no sample for %v", silenceLimit)}
	}
	return nil
}

func (s *sampleStream) Close(context.Context) error {
	if s.sampler == nil {
		return nil
	}
	var failure error
	release := func() error {
		failure, s.sampler = s.sampler.Close(), nil
		return nil
	}
	if s.device.cuda.Relaxed(release) != nil && s.sampler != nil {
		_ = release() // the CUDA driver is shutting down, and has no captures left
	}
	s.plan.Close()
	return failure
}

// waitUntil waits for less than a millisecond, which Go's timers round up. The
// kernel's run late as well, so it spins for the last part.
func waitUntil(due time.Duration) {
	const timerSlack = 70 * time.Microsecond
	for left := due - hostNow(); left > 0; left = due - hostNow() {
		if left > timerSlack {
			pause := unix.NsecToTimespec(int64(left - timerSlack))
			_ = unix.Nanosleep(&pause, nil) // if interrupted, the loop goes on
		}
	}
}
