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

// interception implements [driver.Interception] and [sdk.Observer] for one GPU. It takes a ticket
// for each dispatch, and tells the SDK which counters to count it with.
type interception struct {
	*device
	sink driver.Sink

	// mu covers the fields below. The SDK's callbacks take it, so it must never be held during a
	// call that waits for them.
	mu            sync.Mutex
	closed        bool
	configuration *configuration
	pending       map[uint64]pendingDispatch // by the SDK's dispatch ID
	// faultTimer calls lookForFault for as long as a reader waits for the tickets up to awaited.
	faultTimer *time.Timer
	awaited    driver.Ticket
}

// faultCheckEvery is how often a waiting Read asks HIP whether a kernel has faulted. To the SDK,
// such a kernel looks just like a slow one.
const faultCheckEvery = 100 * time.Millisecond

// configuration is what one call of Configure has set up.
type configuration struct {
	layout *driver.Layout
	plan   *plan
	// clockZero is the wall time at which the SDK's clock read zero.
	clockZero time.Time
}

// pendingDispatch is a dispatch whose record has not arrived yet.
type pendingDispatch struct {
	ticket        driver.Ticket
	configuration *configuration
	finished      bool
}

func (d interceptor) Intercept(_ context.Context, sink driver.Sink) (driver.Interception, error) {
	in := &interception{device: d.device, sink: sink, pending: map[uint64]pendingDispatch{}}
	if err := d.gpu.Observe(in); err != nil {
		return nil, err
	}
	return in, nil
}

func (in *interception) Configure(_ context.Context, layout *driver.Layout) error {
	in.mu.Lock()
	same := in.configuration != nil && in.configuration.layout == layout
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
	next := &configuration{layout: layout, plan: p, clockZero: time.Now().Round(0).Add(-time.Duration(now))}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.configuration = next
	return nil
}

// Synchronize need not wait, because the SDK reports each kernel that completes. The SDK does not
// report faults, though, so Synchronize starts checking for one.
func (in *interception) Synchronize(_ context.Context, cut driver.Ticket) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.awaited = max(in.awaited, cut)
	if in.faultTimer == nil && in.hip != nil {
		in.faultTimer = time.AfterFunc(faultCheckEvery, in.lookForFault)
	}
	return nil
}

func (in *interception) lookForFault() {
	defer worker.Recover("the check for a fault", in.sink.Fail)
	in.mu.Lock()
	running := false
	for _, p := range in.pending {
		running = running || !p.finished && p.ticket <= in.awaited
	}
	running = running && in.tool.Err() == nil
	if running {
		in.faultTimer.Reset(faultCheckEvery)
	} else {
		in.faultTimer = nil
	}
	in.mu.Unlock()
	if running {
		// The error can be ignored, because a fault also reaches the sink through Failed.
		_ = in.tool.LookForFault(in.hip)
	}
}

// Flush has nothing to do, since each record is delivered as it comes.
func (in *interception) Flush(context.Context) error { return nil }

func (in *interception) Close(context.Context) error {
	in.mu.Lock()
	alreadyClosed := in.closed
	in.closed, in.configuration, in.pending = true, nil, nil
	if in.faultTimer != nil {
		in.faultTimer.Stop()
	}
	in.mu.Unlock()
	if !alreadyClosed {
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
	if in.configuration == nil {
		return 0, 0
	}
	launch.Layout = in.configuration.layout
	ticket := in.sink.Begin(launch)
	if ticket == 0 {
		return 0, 0
	}
	in.pending[d.Info.ID] = pendingDispatch{ticket: ticket, configuration: in.configuration}
	return in.configuration.plan.config, uint64(ticket)
}

func (in *interception) Completed(id uint64) {
	in.mu.Lock()
	p, known := in.pending[id]
	// The SDK sends no record for a dispatch without a config, as when all its counters are
	// constants.
	recordless := known && p.configuration.plan.config == 0
	if recordless {
		delete(in.pending, id)
	} else if known {
		p.finished = true
		in.pending[id] = p
	}
	in.mu.Unlock()
	switch {
	case recordless:
		in.sink.Deliver(p.ticket, driver.Record{})
	case known:
		in.sink.Mark(p.ticket, driver.Finished)
	}
}

func (in *interception) Recorded(d sdk.Dispatch, records []sdk.Record, token uint64) {
	// Look the dispatch up by its ID, which is unique in the process. The token is a ticket, and is
	// not unique: tickets restart with each ledger, and a record can arrive after its ledger is
	// closed.
	in.mu.Lock()
	p, known := in.pending[d.Info.ID]
	delete(in.pending, d.Info.ID)
	in.mu.Unlock()
	if !known {
		return
	}
	if token != uint64(p.ticket) {
		in.sink.Lose(p.ticket, lost("rocprofiler-sdk returned the record of dispatch %d with another's user data", d.Info.ID))
		return
	}

	var record driver.Record
	if d.Start != 0 && d.End >= d.Start {
		record.Start, record.End = p.configuration.clockZero.Add(time.Duration(d.Start)), p.configuration.clockZero.Add(time.Duration(d.End))
	}
	if err := p.configuration.plan.decode(records, func(values []uint64) {
		record.Values = values
		in.sink.Deliver(p.ticket, record)
	}); err != nil {
		in.sink.Lose(p.ticket, err)
	}
}

func (in *interception) Failed(err error) { in.sink.Fail(err) }
