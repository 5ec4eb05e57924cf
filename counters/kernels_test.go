package counters_test

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

// working returns a kernel of one wave that is busy for some of its cycles.
func working(name string, busy, cycles uint64) emu.Kernel {
	return emu.Kernel{Name: name, Items: 1, Body: func(w *emu.Wave) {
		w.Busy(busy)
		w.Idle(cycles - busy)
	}}
}

// collect starts a set. The rows may be looked at once it has stopped.
func (r *rig) collect(set *counters.EventSet, options counters.KernelOptions) *[]counters.Kernel {
	r.t.Helper()
	rows := new([]counters.Kernel)
	options.Handle = func(k counters.Kernel) { *rows = append(*rows, k) }
	require.NoError(r.t, set.RecordKernels(&options))
	require.NoError(r.t, set.Start(r.ctx))
	return rows
}

func TestRowsAddUpToTheTotals(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.set("SQ_WAVES", "GPUBusy")
	rows := r.collect(set, counters.KernelOptions{})
	r.gpu.SetFate(func(record emu.Record) emu.Fate {
		return map[string]emu.Fate{"a": emu.Double, "b": emu.DeliverOnFlush}[record.Kernel]
	})
	var launchers sync.WaitGroup
	for range 4 {
		launchers.Go(func() {
			stream := r.gpu.NewStream()
			for range 100 {
				assert.NoError(t, stream.Launch(working("a", 10, 100)))
				assert.NoError(t, stream.Launch(working("b", 900, 900)))
			}
		})
	}
	launchers.Wait()
	r.gives(800, 91)(set.Stop(r.ctx))

	var total counters.Sums
	dispatches := map[uint64]bool{}
	for _, k := range *rows {
		assert.Equal(t, map[string][]uint64{"a": {1, 10}, "b": {1, 100}}[k.Name], countsOf(k.Sums.Values()))
		var err error
		total, err = total.Add(k.Sums)
		require.NoError(t, err)
		dispatches[k.Dispatch] = true
	}
	assert.Equal(t, []uint64{800, 91}, countsOf(total.Values()))
	assert.Len(t, dispatches, 800)
	assert.Zero(t, set.DroppedKernels())
}

func TestARowDescribesItsLaunch(t *testing.T) {
	gpu := emu.New(emu.WithDevices(2))
	r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	set := r.set("SQ_WAVES:device=0", "SQ_WAVES:device=1")
	rows := r.collect(set, counters.KernelOptions{Stacks: true})
	stream := gpu.Devices()[1].NewStream()
	require.NoError(t, stream.Launch(emu.Kernel{Name: "k", Items: 640, Workgroup: 128}))
	r.gives(0, 10)(set.Stop(r.ctx))

	require.Len(t, *rows, 1)
	k := (*rows)[0]
	assert.Equal(t, "k emu 1 [640 1 1] [128 1 1] 1", fmt.Sprint(k.Name, " ", k.Backend, " ", k.Device, k.Grid, k.Workgroup, k.Iteration))
	assert.Equal(t, stream.ID(), k.Stream)
	assert.False(t, k.Start.IsZero() || k.End.Before(k.Start))
	require.Len(t, k.Sums.Values(), 1)
	assert.Equal(t, "emu:::SQ_WAVES:device=1", k.Sums.Values()[0].Name())
	var functions []string
	for frames, more := runtime.CallersFrames(k.Stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		functions = append(functions, frame.Function)
	}
	assert.Contains(t, functions, "github.com/wavecount/wavecount/counters_test."+t.Name())
}

func TestFiltersChooseRowsAndLeaveTheTotals(t *testing.T) {
	type ranges = []counters.Iterations
	for want, options := range map[string]counters.KernelOptions{
		"[add1 addf1 add2 addf2 add3 addf3]": {Include: regexp.MustCompile("add")},
		"[mul1 mul2 mul3]":                   {Exclude: regexp.MustCompile("^add")},
		"[add1 add2 add3]":                   {Include: regexp.MustCompile("add"), Exclude: regexp.MustCompile("f$")},
		"[add2 addf2 mul2]":                  {Iterations: ranges{{First: 2, Last: 2}}},
		"[mul1 mul3]":                        {Include: regexp.MustCompile("mul"), Iterations: ranges{{First: 3}, {First: 1, Last: 1}}},
		"[]":                                 {Iterations: ranges{{First: 4}}},
	} {
		r := newRig(t, counters.Intercept)
		set := r.set()
		for range 2 { // iterations count from each Start
			rows := r.collect(set, options)
			for range 3 {
				r.run(working("add", 1, 1), working("addf", 1, 1), working("mul", 1, 1))
			}
			r.gives(9)(set.Stop(r.ctx))
			var got []string
			for _, k := range *rows {
				got = append(got, fmt.Sprint(k.Name, k.Iteration))
				assert.Nil(t, k.Stack)
			}
			assert.Equal(t, want, fmt.Sprint(got))
			assert.Zero(t, set.DroppedKernels())
		}
	}
}

func TestRowsThatDoNotFitAreCounted(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.set()
	gate, open := context.WithCancel(context.Background())
	defer open()
	entered, handled := make(chan struct{}, 100), 0
	require.NoError(t, set.RecordKernels(&counters.KernelOptions{Buffer: 5, Handle: func(counters.Kernel) {
		entered <- struct{}{}
		<-gate.Done()
		handled++
	}}))
	require.NoError(t, set.Start(r.ctx))
	r.run(oneWave)
	<-entered
	for range 99 {
		r.run(oneWave)
	}
	r.reads(set, 100)
	open()
	r.gives(100)(set.Stop(r.ctx))
	assert.Equal(t, 6, handled)
	assert.Equal(t, uint64(94), set.DroppedKernels())
	assert.ErrorContains(t, <-r.reports, "94 per-kernel rows were dropped")
}

func TestAHandlerThatPanicsLosesOnlyItsRow(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.set()
	var handled []string
	require.NoError(t, set.RecordKernels(&counters.KernelOptions{Handle: func(k counters.Kernel) {
		if k.Name == add.Name {
			panic("oops")
		}
		handled = append(handled, k.Name)
	}}))
	require.NoError(t, set.Start(r.ctx))
	r.run(add, oneWave)
	r.gives(addWaves + 1)(set.Stop(r.ctx))
	assert.Equal(t, []string{oneWave.Name}, handled)
	assert.Equal(t, uint64(1), set.DroppedKernels())
	assert.ErrorContains(t, <-r.reports, "oops")
}

func TestRecordKernelsRefusesWhatCannotWork(t *testing.T) {
	handle := func(counters.Kernel) {}
	r := newRig(t, counters.Intercept)
	for _, options := range []counters.KernelOptions{
		{},
		{Handle: handle, Buffer: -1},
		{Handle: handle, Iterations: []counters.Iterations{{First: 0, Last: 3}}},
		{Handle: handle, Iterations: []counters.Iterations{{First: 3, Last: 2}}},
	} {
		assert.ErrorIs(t, r.set().RecordKernels(&options), counters.ErrInvalidArgument)
	}
	assert.ErrorIs(t, r.start().RecordKernels(&counters.KernelOptions{Handle: handle}), counters.ErrRunning)
	assert.ErrorIs(t, newRig(t, counters.Sampling).set().RecordKernels(&counters.KernelOptions{Handle: handle}), counters.ErrUnsupported)
}
