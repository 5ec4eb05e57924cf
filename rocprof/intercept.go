//go:build linux && amd64

package rocprof

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/sdk"
	"github.com/wavecount/wavecount/internal/core/worker"
)

type interceptor struct{ *device }

// interception implements [driver.Interception], [driver.Batcher] and [sdk.Observer] for one GPU.
// It takes a ticket for each launch, and delivers the ticket's record.
type interception struct {
	*device
	sink driver.Sink

	// mu covers the fields below. The methods of the observer take it, so it must never be held
	// during a call that leads to them.
	mu     sync.Mutex
	closed bool
	newest *configuration // nil until Configure is called
	// byConfig holds the newest configuration that uses each of the SDK's configs.
	byConfig map[sdk.Config]*configuration
	pending  map[uint64]pendingDispatch // by the SDK's dispatch ID
	// outstanding says of each ticket that has not come back whether its kernel has finished.
	outstanding map[driver.Ticket]bool
	// A reader waits for the tickets up to awaited, of which awaitedLeft are outstanding. While it
	// does, faultTimer calls lookForFault.
	awaited     driver.Ticket
	awaitedLeft int
	faultTimer  *time.Timer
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
}

// uncounted stands for the configuration of a kernel that reached the SDK before the first
// Configure had taken effect. No set covers such a kernel.
var uncounted = &configuration{layout: new(driver.Layout), plan: new(plan)}

func (d interceptor) Intercept(ctx context.Context, sink driver.Sink) (driver.Interception, error) {
	in := &interception{
		device: d.device, sink: sink, byConfig: map[sdk.Config]*configuration{},
		pending: map[uint64]pendingDispatch{}, outstanding: map[driver.Ticket]bool{},
	}
	if err := d.gpu.Observe(ctx, in); err != nil {
		return nil, err
	}
	return in, nil
}

func (in *interception) Configure(_ context.Context, layout *driver.Layout) error {
	in.mu.Lock()
	same := in.newest != nil && in.newest.layout == layout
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
	in.newest, in.byConfig[p.config] = next, next
	in.gpu.CountWith(p.config)
	return nil
}

func (in *interception) CatchUp() { in.gpu.CatchUp() }

// Synchronize need not wait, because the SDK reports each kernel that completes. It has those
// reports passed on without delay. The SDK does not report faults, though, so it also starts
// checking for one.
func (in *interception) Synchronize(_ context.Context, cut driver.Ticket) error {
	defer in.gpu.Hurry()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.awaited, in.awaitedLeft = max(in.awaited, cut), 0
	for ticket := range in.outstanding {
		if ticket <= in.awaited {
			in.awaitedLeft++
		}
	}
	if in.faultTimer == nil && in.hip != nil {
		in.faultTimer = time.AfterFunc(faultCheckEvery, in.lookForFault)
	}
	return nil
}

func (in *interception) lookForFault() {
	defer worker.Recover("the check for a fault", in.sink.Fail)
	in.mu.Lock()
	running := false
	for ticket, finished := range in.outstanding {
		running = running || !finished && ticket <= in.awaited
	}
	running = running && !in.closed && in.tool.Err() == nil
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

// Flush has nothing to do, since Synchronize has had each record delivered as it comes.
func (in *interception) Flush(context.Context) error { return nil }

func (in *interception) Close(context.Context) error {
	in.mu.Lock()
	alreadyClosed := in.closed
	in.closed = true
	if in.faultTimer != nil {
		in.faultTimer.Stop()
	}
	in.mu.Unlock()
	if alreadyClosed {
		return nil
	}
	return in.gpu.Release()
}

func (in *interception) Flags() driver.Flags { return in.sink.Flags() }

func (in *interception) Awaited() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.awaitedLeft > 0
}

func (in *interception) Launched(launch driver.Launch) driver.Ticket {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.newest == nil {
		return 0
	}
	launch.Layout = in.newest.layout
	ticket := in.sink.Begin(launch)
	if ticket != 0 {
		in.outstanding[ticket] = false
	}
	return ticket
}

func (in *interception) Dispatched(ticket driver.Ticket, id uint64, config sdk.Config) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending[id] = pendingDispatch{ticket, cmp.Or(in.byConfig[config], uncounted)}
}

// forgetLocked is called for a ticket that is going back to the sink.
func (in *interception) forgetLocked(ticket driver.Ticket) {
	delete(in.outstanding, ticket)
	if ticket <= in.awaited {
		in.awaitedLeft--
	}
}

func (in *interception) Dropped(ticket driver.Ticket) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.forgetLocked(ticket)
	in.sink.Lose(ticket, lost("its queue or rocprofiler-sdk was shut down before the kernel was submitted"))
}

func (in *interception) Completed(id uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch p, known := in.pending[id]; {
	case !known:
	case p.configuration.plan.config == 0:
		// The SDK sends no record for a dispatch without a config, as when all its counters are
		// constants.
		delete(in.pending, id)
		in.forgetLocked(p.ticket)
		in.sink.Deliver(p.ticket, driver.Record{Layout: p.configuration.layout})
	default:
		in.outstanding[p.ticket] = true
		in.sink.Mark(p.ticket, driver.Finished)
	}
}

func (in *interception) Recorded(d *sdk.Dispatch, records []sdk.Record) {
	in.mu.Lock()
	defer in.mu.Unlock()
	// A dispatch's ID is unique in the process, so a record that belongs to an earlier interception
	// is not found.
	p, known := in.pending[d.Info.ID]
	if !known {
		return
	}
	delete(in.pending, d.Info.ID)
	in.forgetLocked(p.ticket)

	record := driver.Record{Layout: p.configuration.layout}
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
