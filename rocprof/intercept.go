//go:build linux && amd64

package rocprof

import (
	"context"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/sdk"
	"github.com/wavecount/wavecount/internal/core/worker"
)

type interceptor struct{ *device }

// interception gives each of a GPU's dispatches a ticket and a config.
type interception struct {
	*device
	sink driver.Sink

	// mu covers the rest. Callbacks take it, so it is never held through a call
	// that waits for them.
	mu      sync.Mutex
	closed  bool
	setting *setting
	flights map[uint64]flight // by the SDK's dispatch ID
	// lookout runs while a reader waits for kernels up to the ticket awaited.
	lookout *time.Timer
	awaited driver.Ticket
}

// faultCheckEvery is how long a Read waits before it asks whether a kernel has
// faulted. Such a kernel looks just like a slow one.
const faultCheckEvery = 100 * time.Millisecond

// setting is what one Configure put in force.
type setting struct {
	layout *driver.Layout
	plan   *plan
	// epoch is the wall time at which the SDK's clock read zero.
	epoch time.Time
}

// flight is a dispatch whose record has not come.
type flight struct {
	ticket   driver.Ticket
	setting  *setting
	finished bool
}

func (d interceptor) Intercept(_ context.Context, sink driver.Sink) (driver.Interception, error) {
	in := &interception{device: d.device, sink: sink, flights: map[uint64]flight{}}
	if err := d.gpu.Observe(in); err != nil {
		return nil, err
	}
	return in, nil
}

func (in *interception) Configure(_ context.Context, layout *driver.Layout) error {
	in.mu.Lock()
	same := in.setting != nil && in.setting.layout == layout
	in.mu.Unlock()
	if same {
		return nil
	}

	p, err := in.prepare(layout.Counters)
	if err != nil {
		return err
	}
	now, err := in.tool.Now()
	if err != nil {
		return err
	}
	next := &setting{layout: layout, plan: p, epoch: time.Now().Round(0).Add(-time.Duration(now))}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.setting = next
	return nil
}

// Synchronize need not wait, since the SDK announces each completion. It
// announces no fault, though.
func (in *interception) Synchronize(_ context.Context, cut driver.Ticket) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.awaited = max(in.awaited, cut)
	if in.lookout == nil && in.hip != nil {
		in.lookout = time.AfterFunc(faultCheckEvery, in.lookForFault)
	}
	return nil
}

func (in *interception) lookForFault() {
	defer worker.Recover("the check for a fault", in.sink.Fail)
	in.mu.Lock()
	running := false
	for _, f := range in.flights {
		running = running || !f.finished && f.ticket <= in.awaited
	}
	if running = running && in.tool.Err() == nil; running {
		in.lookout.Reset(faultCheckEvery)
	} else {
		in.lookout = nil
	}
	in.mu.Unlock()
	if running {
		// A fault reaches the sink through Failed.
		_ = in.tool.LookForFault(in.hip)
	}
}

// Flush has nothing to do, since each record is delivered as it comes.
func (in *interception) Flush(context.Context) error { return nil }

func (in *interception) Close(context.Context) error {
	in.mu.Lock()
	again := in.closed
	in.closed, in.setting, in.flights = true, nil, nil
	if in.lookout != nil {
		in.lookout.Stop()
	}
	in.mu.Unlock()
	if !again {
		in.gpu.Release()
	}
	return nil
}

func (in *interception) Dispatched(d sdk.Dispatch) (sdk.Config, uint64) {
	if in.sink.Flags()&driver.Counting == 0 {
		return 0, 0
	}
	launch := driver.Launch{
		Thread:      in.tool.Launcher(),
		Kernel:      in.tool.Kernel(&d.Info),
		Grid:        [3]uint64{uint64(d.Info.Grid[0]), uint64(d.Info.Grid[1]), uint64(d.Info.Grid[2])},
		Workgroup:   d.Info.Workgroup,
		Stream:      d.Info.Queue,
		Correlation: d.Correlation[0],
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	if in.setting == nil {
		return 0, 0
	}
	launch.Layout = in.setting.layout
	ticket := in.sink.Begin(launch)
	if ticket == 0 {
		return 0, 0
	}
	in.flights[d.Info.ID] = flight{ticket: ticket, setting: in.setting}
	return in.setting.plan.config, uint64(ticket)
}

func (in *interception) Completed(id uint64) {
	in.mu.Lock()
	f, known := in.flights[id]
	// A dispatch without a config, as under a layout of constants, gets no record.
	recordless := known && f.setting.plan.config == 0
	if recordless {
		delete(in.flights, id)
	} else if known {
		f.finished = true
		in.flights[id] = f
	}
	in.mu.Unlock()
	switch {
	case recordless:
		in.sink.Deliver(f.ticket, driver.Record{})
	case known:
		in.sink.Mark(f.ticket, driver.Finished)
	}
}

func (in *interception) Recorded(d sdk.Dispatch, records []sdk.Record, token uint64) {
	// The dispatch ID is unique in the process. The token is not: tickets start
	// again with each ledger, and a record may outlive its own.
	in.mu.Lock()
	f, known := in.flights[d.Info.ID]
	delete(in.flights, d.Info.ID)
	in.mu.Unlock()
	if !known {
		return
	}
	if token != uint64(f.ticket) {
		in.sink.Lose(f.ticket, lost("rocprofiler-sdk returned the record of dispatch %d with another's user data", d.Info.ID))
		return
	}

	var record driver.Record
	if d.Start != 0 && d.End >= d.Start {
		record.Start, record.End = f.setting.epoch.Add(time.Duration(d.Start)), f.setting.epoch.Add(time.Duration(d.End))
	}
	if err := f.setting.plan.decode(records, func(values []uint64) {
		record.Values = values
		in.sink.Deliver(f.ticket, record)
	}); err != nil {
		in.sink.Lose(f.ticket, err)
	}
}

func (in *interception) Failed(err error) { in.sink.Fail(err) }
