package plugin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

// batch is a span on a stream, with the calls that run within it.
//
// The library announces a kernel launch and the group of its calls separately,
// usually in that order, but from a stream callback also in the other. Neither
// names the other. Both lie under one API group, whose launches and groups come
// in the same order, and that is how they are paired.
type batch struct {
	comm  *comm
	flags driver.Flags
	api   Handle
	// name is that of the span in the trace, or empty if its call stands for it.
	name string

	// The plugin's mutex covers the rest.
	calls         []*call // unfinished
	timed         []*operation
	started, done bool
	failed        bool
	timing        timing

	// Most kernels have one call or two, which then take no allocation.
	fewCalls [2]*call
	fewTimed [2]*operation
}

func newBatch(c *comm, api Handle) *batch {
	b := &batch{comm: c, api: api}
	b.calls, b.timed = b.fewCalls[:0], b.fewTimed[:0]
	return b
}

// group is an open Group event. It has a batch from its first call on.
type group struct {
	comm  *comm
	batch *batch
	// afterCapture says that it follows a captured launch on the same thread.
	afterCapture bool
}

// openSpan is a span that has not been stopped.
type openSpan struct {
	comm   *comm
	stream streamKey
	span   poller.Span
}

// take removes and returns the first batch of an API group.
func take(batches *[]*batch, api Handle) *batch {
	i := slices.IndexFunc(*batches, func(b *batch) bool { return b.api == api })
	if i < 0 {
		return nil
	}
	b := (*batches)[i]
	*batches = slices.Delete(*batches, i, i+1)
	return b
}

// batchOf returns the launch of a Coll or P2p event, or nil if none will be
// found. It needs the mutex.
func (c *comm) batchOf(e *Event) *batch {
	g, grouped := c.plugin.groups[e.Group]
	if g.batch != nil {
		return g.batch
	}
	api := e.Parent.apiGroup()
	g.batch = take(&c.launches, api)
	if g.batch == nil && api != 0 && grouped && len(c.plans) < maxFlight {
		g.batch = newBatch(c, api)
		c.plans = append(c.plans, g.batch)
	}
	if grouped {
		c.plugin.groups[e.Group] = g
	}
	return g.batch
}

// launch returns the batch of a KernelLaunch event. It needs the mutex.
func (c *comm) launch(api Handle) *batch {
	c.record.Launches++
	c.touch()
	// Calls are announced before their kernel runs or else before the next
	// launch, so these will never be paired.
	for len(c.launches) > 0 && c.launches[0].done {
		c.launches[0], c.launches = nil, c.launches[1:]
	}
	for len(c.plans) > 0 && c.plans[0].api < api {
		c.plans[0].end(true)
		c.plans[0], c.plans = nil, c.plans[1:]
	}
	b := take(&c.plans, api)
	if b == nil {
		b = newBatch(c, api)
		if len(c.launches) < maxFlight {
			c.launches = append(c.launches, b)
		}
	}
	b.name = "KernelLaunch"
	return b
}

// startSpan begins the events that are timed on a stream.
func (p *Plugin) startSpan(communicator Handle, e *Event, flags driver.Flags) Handle {
	spec := poller.Spec{Flags: flags, HostTimed: e.Type != KernelLaunch && p.settings.ceHostTimed, Bytes: e.Bytes}
	b, key, stream := p.prepare(communicator, e, &spec)
	if b == nil {
		return 0
	}
	var (
		span poller.Span
		err  error
	)
	if stream == nil {
		stream, err = b.comm.attach(key)
	}
	if err == nil {
		spec.Name, spec.Observer = b.name, b
		span, err = stream.Begin(spec)
	}
	if err != nil {
		b.Done(poller.Result{Err: err})
		return 0
	}
	handle := p.newHandle() | WantsStop
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spans[handle] = openSpan{comm: b.comm, stream: key, span: span}
	return handle
}

// prepare does the books for a span. It returns no batch if there is to be no
// span, and no stream if that is yet to be attached.
func (p *Plugin) prepare(communicator Handle, e *Event, spec *poller.Spec) (b *batch, key streamKey, _ *poller.Stream) {
	key = keyOf(e.Stream)
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.comms[communicator]
	if c == nil {
		return nil, key, nil
	}
	switch e.Type {
	case KernelLaunch:
		if e.Parent.captured() {
			c.capturer = thread.ID()
			return nil, key, nil
		}
		b = c.launch(e.Parent.apiGroup())
	case CeColl:
		k := c.enqueue(e.Func+collective.CopyEngine, e, spec.Flags)
		if k == nil {
			return nil, key, nil
		}
		b = &batch{comm: c, calls: []*call{k}}
	default:
		parent, open := p.spans[e.Parent]
		if !open || parent.comm != c || spec.Flags&driver.Spans == 0 {
			return nil, key, nil
		}
		key, spec.Parent, spec.Flags = parent.stream, parent.span, driver.Spans
		if b = (&batch{comm: c, name: "Sync"}); e.Type == CeBatch {
			b.name = "Batch"
		}
	}
	b.flags = spec.Flags
	if c.gpu == nil {
		b.end(true)
		return nil, key, nil
	}
	return b, key, c.streams[key]
}

// add needs the mutex.
func (b *batch) add(k *call) {
	if b.done {
		b.settle(k)
		return
	}
	b.calls = append(b.calls, k)
	if b.started {
		k.start()
	}
}

// Started implements poller.Observer.
func (b *batch) Started() {
	p := b.comm.plugin
	p.mu.Lock()
	defer p.mu.Unlock()
	b.started = true
	for _, k := range b.calls {
		k.start()
	}
}

// Done implements poller.Observer.
func (b *batch) Done(r poller.Result) {
	p := b.comm.plugin
	// A capture is no fault, and Finalize tells of the spans that it gives up.
	if r.Err != nil && !errors.Is(r.Err, driver.ErrCaptureActive) && !errors.Is(r.Err, driver.ErrClosed) {
		p.Report(fmt.Errorf("a collective was not timed: %w", r.Err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b.timing = timing{track: r.Stream, start: r.Start, duration: max(r.Duration, 0), estimated: r.HostTimed}
	if r.Err == nil && b.name != "" && b.flags&driver.Spans != 0 {
		b.comm.addSpan(b.timing.span(b.name, r.Bytes))
		b.comm.touch()
	}
	b.end(r.Err != nil)
}

// end needs the mutex.
func (b *batch) end(failed bool) {
	b.done, b.failed = true, failed
	for _, k := range b.calls {
		b.settle(k)
	}
	b.calls = nil
}

// settle needs the mutex.
func (b *batch) settle(k *call) {
	if b.failed {
		k.lose()
		return
	}
	shared := slices.Contains(b.timed, k.operation)
	if !shared {
		b.timed = append(b.timed, k.operation)
	}
	k.finish(b.timing, shared)
}
