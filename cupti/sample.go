//go:build linux && amd64

package cupti

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
	"github.com/wavecount/wavecount/internal/nvidia/metric"
)

const (
	// samplesPerPoll keeps the backlog short, since a Read has to decode it.
	samplesPerPoll = 80
	// cyclesPerNanosecond serves the chips that can only count cycles. Their
	// samples are then no shorter than the interval at any clock up to 2 GHz.
	cyclesPerNanosecond = 2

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

// intervalVariable names the environment variable that sets the sampling interval.
// A Read waits for one interval, and each sample costs CPU time to decode.
const intervalVariable = "WAVECOUNT_CUDA_SAMPLE_INTERVAL"

const (
	shortestInterval = 100 * time.Microsecond // below it, decoding cannot keep up
	defaultInterval  = 250 * time.Microsecond
	longestInterval  = 100 * time.Millisecond
)

func sampleInterval() (time.Duration, error) {
	text := os.Getenv(intervalVariable)
	if text == "" {
		return defaultInterval, nil
	}
	interval, err := time.ParseDuration(text)
	if err != nil || interval < shortestInterval || interval > longestInterval {
		return 0, &driver.Error{
			Detail: fmt.Sprintf("%s is %q", intervalVariable, text),
			Remedy: fmt.Sprintf("give a duration from %v to %v, such as 5ms", shortestInterval, longestInterval),
		}
	}
	return interval, nil
}

type sampler struct{ *device }

func (d sampler) Sample(ctx context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	catalogue, err := d.catalogue()
	if err != nil {
		return nil, err
	}
	s := &sampleStream{device: d.device, totals: make([]uint64, len(counters)), clock: newSampleClock(d.interval)}
	if s.plan, err = catalogue.Plan(counters); err != nil {
		return nil, err
	}
	trigger, interval := cuptiapi.Nanoseconds, uint64(d.interval)
	if chip := catalogue.Chip(); chip == "GA100" || strings.HasPrefix(chip, "TU") {
		trigger, interval = cuptiapi.Cycles, interval*cyclesPerNanosecond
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
	plan    *metric.Plan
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

func (s *sampleStream) Poll(ctx context.Context, dst []uint64) (driver.Timestamp, error) {
	awaited := s.clock.stamp < s.wanted
	// A decode takes half a millisecond, so one that comes too early to answer
	// the reader costs more than the wait.
	if err := waitUntil(ctx, max(s.clock.dueAt(s.wanted), s.decoded+shortestInterval)); err != nil {
		return 0, err
	}
	if err := s.decode(); err != nil {
		return 0, err
	}
	var err error
	if awaited {
		// The sampler carries on after a fault, but the totals no longer mean what
		// the program launched. Only a reader needs to know, so the program's
		// context is otherwise left alone.
		err = s.device.cuda.Fault(s.device.info.Index)
	} else {
		// Clearing the image takes as long as several reads, so spare them that.
		err = s.makeRoom(samplesPerPoll)
	}
	if err != nil {
		return 0, err
	}
	copy(dst, s.totals)
	return driver.Timestamp(s.clock.stamp), nil
}

// makeRoom sees to it that the image can take the samples that are waiting, and
// so many more.
func (s *sampleStream) makeRoom(more int) error {
	need := int((hostNow()-s.decoded)/s.device.interval) + more + spareSamples
	if room := s.sampler.Room(); need <= room && room <= usualSamples {
		return nil
	}
	if need > usualSamples {
		need += need / 4 // clearing a large image takes time too
	}
	return s.sampler.Clear(min(max(need, usualSamples), mostSamples))
}

func (s *sampleStream) decode() error {
	if err := s.makeRoom(0); err != nil {
		return err
	}
	previous := s.lastEnd
	var length uint64
	s.decoded = hostNow()
	err := s.sampler.Decode(func(sample cuptiapi.Sample) error {
		if s.lastEnd != 0 {
			if gap := time.Duration(sample.Start - s.lastEnd); gap.Abs() > s.device.interval/2 {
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

// waitUntil is exact to a few microseconds. Go's timers can be a millisecond
// late, and the kernel's a fifth of that in a virtual machine, so each hands
// over to the next, and the last part is a spin.
func waitUntil(ctx context.Context, due time.Duration) error {
	const goSlack, kernelSlack = 2 * time.Millisecond, 400 * time.Microsecond
	for left := due - hostNow(); left > 0; left = due - hostNow() {
		switch {
		case left > goSlack:
			select {
			case <-time.After(left - goSlack):
			case <-ctx.Done():
				return ctx.Err()
			}
		case left > kernelSlack:
			pause := unix.NsecToTimespec(int64(left - kernelSlack))
			_ = unix.Nanosleep(&pause, nil) // if interrupted, the loop goes on
		}
	}
	return nil
}
