package main

import (
	"context"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/internal/multi"
)

// trackInterval is the time between two counter values in the trace.
const trackInterval = 10 * time.Millisecond

// recording is what --out wrote.
type recording struct {
	Dir string `json:"dir"`
	// Waves is what Stop returned. The profile and the CSV file add up to it, unless rows were
	// dropped.
	Waves       uint64 `json:"waves"`
	DroppedRows uint64 `json:"dropped_rows"`
}

// record runs work and, if dir is not empty, writes a result folder of it.
func (p player) record(ctx context.Context, dir string, work func(player) error) error {
	if dir == "" {
		return work(p)
	}
	set, err := p.library.NewEventSet(wavesEvent)
	if err != nil {
		return err
	}
	options := export.Options{Interval: trackInterval}
	if p.library.Mode() == counters.Intercept {
		options.Kernels = &counters.KernelOptions{Stacks: true}
	}
	recorder, err := export.Record(ctx, set, dir, options)
	if err != nil {
		return err
	}
	p.regions = recorder.Regions()
	failed := work(p)
	values, err := recorder.Stop(ctx)
	if err = multi.Join(failed, err); err != nil {
		return err
	}
	p.result.Out = &recording{Dir: dir, Waves: values[0].Uint64(), DroppedRows: set.DroppedKernels()}
	if p.result.Out.Waves != uint64(p.result.Rounds*p.result.Threads)*p.result.WavesPerLaunch {
		p.result.WrongStops++
	}
	return nil
}

// region runs f, as a region if there is a recording.
func (p player) region(ctx context.Context, name string, f func() error) error {
	if p.regions == nil {
		return f()
	}
	return p.regions.Do(ctx, name, f)
}
