//go:build linux && amd64

package rocprof

import (
	"context"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/sdk"
)

type sampler struct{ *device }

// stream samples a GPU on demand. The core makes one call at a time.
type stream struct {
	*device
	plan     *plan
	counters []driver.Counter
	began    time.Time
	records  []sdk.Record
	// previous and registers are the last sample, as values and as records.
	previous  []uint64
	registers []float64
	running   bool
}

func (d sampler) Sample(_ context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	if err := d.tool.Err(); err != nil {
		return nil, err
	}
	if err := checkMaySample(d.tool); err != nil {
		return nil, err
	}
	p, err := d.prepare(counters)
	if err != nil {
		return nil, err
	}
	s := &stream{
		device: d.device, plan: p, counters: counters, began: time.Now(),
		previous: make([]uint64, len(counters)), registers: make([]float64, p.Records),
	}
	if s.running = p.config != 0; s.running {
		if err := d.gpu.StartSampling(p.config); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *stream) Now() (driver.Timestamp, error) { return driver.Timestamp(time.Since(s.began)), nil }

func (s *stream) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	// The GPU reads its counters during the call, so after this moment.
	stamp := driver.Timestamp(time.Since(s.began))
	err := s.tool.LookForFault(s.hip)
	if err != nil || len(s.counters) == 0 {
		return stamp, err
	}
	if s.records, err = s.gpu.Sample(s.records); err != nil {
		return 0, err
	}
	if len(s.records) == 0 {
		return 0, &driver.Error{
			Kind: driver.ErrLost, Detail: "rocprofiler-sdk gave an empty sample of " + s.String(),
			Remedy: "stop other profilers, and " + sdk.PerfmonRemedy,
		}
	}
	if err := s.plan.decode(s.records, func(values []uint64) { copy(dst, values) }); err != nil {
		return 0, err
	}
	fallen := s.plan.fallen(s.registers)
	for i, before := range s.previous {
		if dst[i] < before {
			fallen = string(s.counters[i])
		}
	}
	if fallen != "" {
		return 0, &driver.Error{
			Kind: driver.ErrLost, Detail: fallen + " went backwards on " + s.String() + ", so it was reset or has overflowed",
			Remedy: "stop other profilers that use the GPU, and start the set again",
		}
	}
	copy(s.previous, dst)
	return stamp, nil
}

func (s *stream) Close(context.Context) error {
	if !s.running {
		return nil
	}
	s.running = false
	return s.gpu.StopSampling()
}
