//go:build linux && (amd64 || arm64)

package cupti

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
	"github.com/wavecount/wavecount/internal/nvidia/metric"
)

// The GPU writes samples of its counters into a hardware buffer. To read them, we have CUPTI
// (NVIDIA's profiling library) decode that buffer into a block of host memory, which it calls an
// image. The sampler is never paused, because some counters overflow unnoticed while it is.

// cyclesPerNanosecond converts the interval for chips that can only measure it in clock cycles.
// Their samples are then no shorter than the interval at any clock rate up to 2 GHz.
const cyclesPerNanosecond = 2

const codeInvalidParameter = 1

type sampler struct{ *device }

func (d sampler) Sample(ctx context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !d.pace.onRequest {
		return d.open(ctx, counters, d.pace)
	}
	if !d.requestsFail.Load() {
		stream, err := d.open(ctx, counters, d.pace)
		if !errors.Is(err, cuptiapi.ErrNoRequests) {
			return stream, err
		}
		d.requestsFail.Store(true)
	}
	return d.open(ctx, counters, timerPace(fallbackInterval))
}

func (d sampler) open(ctx context.Context, counters []driver.Counter, p pace) (driver.SampleStream, error) {
	catalogue, err := d.catalogue()
	if err != nil {
		return nil, err
	}
	s := &sampleStream{device: d.device, pace: p, totals: make([]uint64, len(counters)), clock: newSampleClock(p.interval)}
	s.plan, err = catalogue.Plan(counters)
	if err != nil {
		return nil, err
	}
	settings := cuptiapi.SamplerSettings{
		Device: d.info.Index, PCIAddress: d.info.PCIAddress, Trigger: cuptiapi.Nanoseconds, Interval: uint64(p.interval),
		OnRequest: p.onRequest, BufferBytes: p.bufferBytes, Capacity: p.imageSamples,
	}
	if timesInCycles(catalogue.Chip()) {
		settings.Trigger, settings.Interval = cuptiapi.Cycles, settings.Interval*cyclesPerNanosecond
		s.clock.variable = true
	}
	err = d.cuda.Relaxed(func() (err error) {
		s.sampler, err = s.plan.Config.EnableSampler(settings)
		return err
	})
	s.decoded = hostNow()
	s.sampled = s.decoded
	switch {
	case p.onRequest && err == nil:
		err = s.tryRequests()
	case p.onRequest && dl.CodeOf(err) == codeInvalidParameter:
		err = cuptiapi.ErrNoRequests // The interval is too long for this chip.
	}
	if err != nil {
		return nil, multi.Join(err, s.Close(ctx))
	}
	return s, nil
}

// sampleStream sums the samples of one device. Its times are from hostNow.
type sampleStream struct {
	device  *device
	pace    pace
	plan    *metric.Plan // nil once the stream is closed
	sampler *cuptiapi.Sampler
	totals  []uint64
	clock   sampleClock

	wanted    time.Duration // the time up to which the latest reader needs the samples
	requested time.Duration // when the last request began
	decoded   time.Duration // when the last decode began
	sampled   time.Duration // when a decode last found a sample

	lastEnd  uint64 // when the newest sample ended, on the device's clock
	cutShort bool   // whether any sample has ended before the timer could have ended it
}

// tryRequests returns [cuptiapi.ErrNoRequests] unless the GPU really ends a sample when it is asked
// to.
func (s *sampleStream) tryRequests() error {
	// If the GPU lacks one of the counters, no sample completes. The later tries give the decoder
	// enough samples to say so.
	const tries = 5
	for range tries {
		if s.request() != nil {
			return cuptiapi.ErrNoRequests
		}
		if err := s.decode(); err != nil || s.cutShort {
			return err
		}
	}
	return cuptiapi.ErrNoRequests
}

func (s *sampleStream) request() error {
	s.requested = hostNow()
	return s.sampler.Request()
}

func (s *sampleStream) Now() (driver.Timestamp, error) {
	s.wanted = hostNow()
	return driver.Timestamp(s.wanted), nil
}

func (s *sampleStream) Poll(ctx context.Context, dst []uint64) (_ driver.Timestamp, err error) {
	if s.clock.stamp < s.wanted {
		err = s.pollForReader(ctx)
	} else {
		err = s.pollInBackground()
	}
	if err != nil {
		return 0, err
	}
	copy(dst, s.totals)
	return driver.Timestamp(s.clock.stamp), nil
}

func (s *sampleStream) pollForReader(ctx context.Context) error {
	var due time.Duration
	if !s.pace.onRequest {
		// A decode takes half a millisecond, so it pays to wait until the reader's sample is due.
		due = s.clock.dueAt(s.wanted)
	}
	if s.decoded > s.wanted {
		// The last decode did not find the sample. The core's watchdog decides when a silent GPU
		// has stalled. Until then the pause grows with the silence, so that waiting does not occupy
		// a CPU.
		due = max(due, s.decoded+min(max((s.decoded-s.sampled)/8, shortestInterval), usualDecodePeriod))
	}
	if err := waitUntil(ctx, due); err != nil {
		return err
	}
	if err := s.catchUp(); err != nil {
		return err
	}
	// Sampling goes on after a kernel has faulted, but the totals then lack work that the program
	// launched. Asking touches the program's CUDA context, so we ask only for a reader.
	return s.device.cuda.Fault(s.device.info.Index)
}

func (s *sampleStream) pollInBackground() error {
	// Decode unless the next poll will be early enough for that.
	if hostNow()+s.device.info.PollEvery > s.decoded+s.pace.decodeEvery() {
		if err := s.catchUp(); err != nil {
			return err
		}
	}
	// Clearing the image takes as long as a read or two, so it is best done while nobody waits.
	return s.sampler.MakeRoom()
}

// catchUp brings the totals as far up to date as the pace allows.
func (s *sampleStream) catchUp() error {
	if s.pace.onRequest {
		if err := s.request(); err != nil {
			return err
		}
	}
	return s.decode()
}

// decode adds the samples that are waiting to the totals.
func (s *sampleStream) decode() error {
	previous := s.lastEnd
	var length time.Duration
	s.decoded = hostNow()
	all, err := s.sampler.Decode(func(sample cuptiapi.Sample) error {
		if s.lastEnd != 0 { // The first sample follows no other, and also covers the set-up.
			if gap := time.Duration(sample.Start - s.lastEnd); gap.Abs() > min(s.pace.interval, fallbackInterval)/2 {
				return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("the samples have a gap of %v", gap), Remedy: "stop the sets and start them again"}
			}
			length = time.Duration(sample.End - sample.Start)
			s.cutShort = s.cutShort || length < s.pace.interval*9/10
		}
		s.lastEnd = sample.End
		return s.plan.Add(s.totals, sample.Values)
	})
	if all && err == nil && s.lastEnd != previous {
		s.sampled = hostNow()
		s.clock.observe(decodeTimes{requested: s.requested, began: s.decoded, ended: s.sampled}, time.Duration(s.lastEnd), length)
	}
	return err
}

func (s *sampleStream) Close(context.Context) error {
	var failure error
	if s.sampler != nil {
		failure, s.sampler = s.device.cuda.Release(s.sampler.Close), nil
	}
	if s.plan != nil {
		s.plan.Close()
		s.plan = nil
	}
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
