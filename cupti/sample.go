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

// The GPU writes a sample of its counters into a hardware buffer once every interval. To read them,
// we have CUPTI (NVIDIA's profiling library) decode that buffer into a block of host memory, which
// it calls an image. The image fills up over many decodes, and must then be cleared.
const (
	// samplesPerPoll is how many samples may pile up between two polls. A Read has to decode them.
	samplesPerPoll = 80
	// cyclesPerNanosecond converts the interval for chips that can only measure it in clock cycles.
	// Their samples are then no shorter than the interval at any clock rate up to 2 GHz.
	cyclesPerNanosecond = 2

	usualSamples = 1024  // the usual capacity of an image
	spareSamples = 512   // room for the samples that come if our thread is descheduled
	mostSamples  = 32768 // the largest image, which holds more than the hardware buffer does
)

// intervalVariable names the environment variable that sets the sampling interval. A Read waits for
// one interval, and each sample costs CPU time to decode.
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
	s.sampled = s.decoded
	return s, nil
}

// sampleStream sums the samples of one device. Its times are from hostNow.
type sampleStream struct {
	device  *device
	plan    *metric.Plan
	sampler *cuptiapi.Sampler
	totals  []uint64
	clock   sampleClock

	wanted  time.Duration // the time up to which the latest reader needs the samples
	decoded time.Duration // when the last decode began
	sampled time.Duration // when a decode last found a sample
	lastEnd uint64        // when the newest sample ended, on the device's clock
}

func (s *sampleStream) Now() (driver.Timestamp, error) {
	s.wanted = hostNow()
	return driver.Timestamp(s.wanted), nil
}

func (s *sampleStream) Poll(ctx context.Context, dst []uint64) (driver.Timestamp, error) {
	readerWaits := s.clock.stamp < s.wanted
	// The core's watchdog decides when a GPU that gives no samples has stalled. Until then the
	// pause between decodes grows with the silence, so that waiting does not occupy a CPU.
	pause := min(max((s.decoded-s.sampled)/8, shortestInterval), longestInterval)
	// A decode takes half a millisecond, so it pays to wait until the reader's sample is due.
	if err := waitUntil(ctx, max(s.clock.dueAt(s.wanted), s.decoded+pause)); err != nil {
		return 0, err
	}
	if err := s.decode(); err != nil {
		return 0, err
	}
	var err error
	if readerWaits {
		// Sampling goes on after a kernel has faulted, but the totals then lack work that the
		// program launched. Asking touches the program's CUDA context, so we ask only for a reader.
		err = s.device.cuda.Fault(s.device.info.Index)
	} else {
		// Clearing the image takes as long as several reads, so it is done while nobody waits.
		err = s.makeRoom(samplesPerPoll)
	}
	if err != nil {
		return 0, err
	}
	copy(dst, s.totals)
	return driver.Timestamp(s.clock.stamp), nil
}

// makeRoom clears and resizes the image if it cannot take the waiting samples plus the given number
// more, or if it has more room than usual.
func (s *sampleStream) makeRoom(more int) error {
	need := int((hostNow()-s.decoded)/s.device.interval) + more + spareSamples
	if room := s.sampler.Room(); need <= room && room <= usualSamples {
		return nil
	}
	if need > usualSamples {
		need += need / 4 // more samples arrive while a large image is being cleared
	}
	return s.sampler.Clear(min(max(need, usualSamples), mostSamples))
}

// decode adds the samples that are waiting to the totals.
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
			length = sample.End - sample.Start // not for the first sample, which covers the set-up
		}
		s.lastEnd = sample.End
		return s.plan.Add(s.totals, sample.Values)
	})
	if err == nil && s.lastEnd != previous {
		s.sampled = hostNow()
		s.clock.observe(s.decoded, s.sampled, time.Duration(s.lastEnd), time.Duration(length))
	}
	return err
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

// waitUntil returns within a few microseconds of a time from hostNow. Go's timers can be 1 ms late,
// and Linux's 0.2 ms in a virtual machine. So it uses first one, then the other, and then it spins.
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
