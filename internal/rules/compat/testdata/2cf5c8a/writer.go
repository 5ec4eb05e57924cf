// This program writes results through the public packages, as a user's would.
//
//	writer record DIR BUSY IDLE    export.Record in intercept mode
//	writer sample DIR              export.Record in sampling mode
//	writer papi BUSY IDLE          export.OpenPAPI
//
// Each wave of its kernels is busy for BUSY cycles and idle for IDLE.
package main

import (
	"context"
	"iter"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
)

var (
	ctx = context.Background()
	gpu = emu.New(emu.WithDevices(2))
)

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "record":
		options := export.Options{Kernels: &counters.KernelOptions{Stacks: true}, Interval: 10 * time.Millisecond}
		record(args[0], counters.Intercept, options, func(r *counters.Regions) { solve(r, args[1], args[2]) },
			"gpu:::waves", "emu:::FETCH_SIZE", "gpu:::busy")
	case "sample":
		record(args[0], counters.Sampling, export.Options{Interval: 10 * time.Millisecond}, oddValues,
			"emu:::GRBM_COUNT:device=0", "gpu:::busy:device=0", "gpu:::waves:device=1", "perf:::task-clock", "shared:::ticks")
	case "papi":
		regions := must(export.OpenPAPI(ctx, counters.WithDriver(gpu), counters.WithMode(counters.Intercept)))
		solve(regions.Regions, args[0], args[1])
		check(regions.Close())
	}
}

func record(dir string, mode counters.Mode, options export.Options, work func(*counters.Regions), events ...string) {
	lib := must(counters.Open(ctx, counters.WithDriver(gpu), counters.WithDriver(&shared{}), counters.WithMode(mode)))
	recorder := must(export.Record(ctx, must(lib.NewEventSet(events...)), dir, options))
	work(recorder.Regions())
	must(recorder.Stop(ctx))
	check(lib.Close())
}

func launch(device *emu.Device, name string, waves int, busy, idle uint64) error {
	check(device.Launch(emu.Kernel{Name: name, Items: waves * emu.WaveSize, Body: func(w *emu.Wave) {
		w.Read(int(100 * (busy % 1000)))
		w.Busy(busy - 1) // The read takes one cycle.
		w.Idle(idle)
	}}))
	return device.Synchronize(ctx)
}

// solve launches kernels in two levels of regions, and one outside them.
func solve(regions *counters.Regions, busyText, idleText string) {
	busy, idle := must(strconv.ParseUint(busyText, 10, 64)), must(strconv.ParseUint(idleText, 10, 64))
	check(launch(gpu, "fill", 1, busy, idle))
	for step := range 2 {
		check(regions.Do(ctx, "step", func() error {
			check(launch(gpu, "void add<float>(float*, \"x\")", 3+step, busy, idle))
			return regions.Do(ctx, "monitor", func() error { return launch(gpu, "norm", 2, 2*busy, idle) })
		}))
	}
}

// oddValues makes a count that a float64 cannot hold, and a region with an undefined ratio.
func oddValues(regions *counters.Regions) {
	check(regions.Do(ctx, "long", func() error { return launch(gpu, "spin", 1, 1<<59+1, 1<<58) }))
	check(regions.Do(ctx, "other device", func() error { return launch(gpu.Devices()[1], "fill", 5, 1, 0) }))
}

// shared is a driver whose one counter runs for a third of the time, so its values are estimates.
type shared struct{}

func (*shared) Name() string                                               { return "shared" }
func (s *shared) Open(context.Context, driver.Config) (driver.Conn, error) { return s, nil }
func (s *shared) Devices(context.Context) ([]driver.Device, error)         { return []driver.Device{s}, nil }
func (*shared) Close(context.Context) error                                { return nil }
func (*shared) Info() driver.DeviceInfo                                    { return driver.DeviceInfo{Name: "shared counter"} }
func (*shared) Check([]driver.Counter) error                               { return nil }
func (*shared) Probe([]driver.Counter, driver.ThreadID) (driver.Probe, error) {
	return &probe{}, nil
}

func (*shared) Events() iter.Seq2[driver.EventInfo, error] {
	return func(func(driver.EventInfo, error) bool) {}
}

func (*shared) Resolve(name driver.Name) (driver.Metric, error) {
	if name.Base != "ticks" {
		return driver.Metric{}, driver.ErrUnknownEvent
	}
	return driver.Metric{Name: "ticks", Unit: "ticks", Inputs: []driver.Counter{"ticks", "enabled", "running"}, Additive: true, TimeShared: true}, nil
}

type probe struct{ reads uint64 }

func (*probe) Close() error { return nil }

func (p *probe) Read(dst []uint64) error {
	p.reads++
	copy(dst, []uint64{7 * p.reads, 3 * p.reads, p.reads})
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
