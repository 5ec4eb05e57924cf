//go:build linux && amd64

package rocprof

import (
	"context"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/sdk"
	"github.com/wavecount/wavecount/internal/core/account"
)

type sampler struct{ *device }

// stream samples a GPU on demand. It needs no lock, since the core makes one call at a time.
type stream struct {
	*device
	plan    *plan
	began   time.Time
	records []sdk.Record // memory for the SDK's answer, reused by each poll
	running bool

	// A counter adds up many hardware registers. The core sees only the sum, in which the others
	// could hide a register that has fallen, so each register is also tracked by itself.
	registers *account.Tracker
	cells     []int // the index of each register in plan.cells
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
	s := &stream{device: d.device, plan: p, began: time.Now(), running: p.config != 0}
	var names []driver.Counter
	for _, from := range p.sources {
		for i := 0; from.basic && i < from.Records; i++ {
			names = append(names, driver.Counter(from.Name))
			s.cells = append(s.cells, from.Offset+i)
		}
	}
	s.registers = account.NewTracker(names, 64)
	if s.running {
		if err := d.gpu.StartSampling(p.config); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *stream) Now() (driver.Timestamp, error) { return driver.Timestamp(time.Since(s.began)), nil }

func (s *stream) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	// The GPU reads its counters later in this call, so they hold all that has finished by now.
	stamp := driver.Timestamp(time.Since(s.began))
	err := s.tool.LookForFault(s.hip)
	if err != nil || len(dst) == 0 {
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
	err = s.plan.decode(s.records, func(values []uint64) {
		copy(dst, values)
		for i, cell := range s.cells {
			s.registers.Reading[i] = uint64(s.plan.cells[cell])
		}
	})
	if err != nil {
		return 0, err
	}
	return stamp, s.registers.Update()
}

func (s *stream) Close(context.Context) error {
	if !s.running {
		return nil
	}
	s.running = false
	return s.gpu.StopSampling()
}
