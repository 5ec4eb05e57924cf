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

// batch is a span on a GPU stream, with the calls that run within it. Usually the span is around
// one kernel, in which NCCL runs all the calls of one Group event.
//
// NCCL announces the kernel's launch and the group of its calls separately, and neither names the
// other. The launch usually comes first, but not always. NCCL may announce the group from a host
// function that it has queued on the GPU stream, and that runs on another thread. Both belong to
// one GroupAPI event, though, whose launches come in the same order as its groups, and that is how
// they are paired.
type batch struct {
	comm  *comm
	flags driver.Flags
	api   Handle // its GroupAPI event
	name  string // its name in the trace, or empty if only its call is to appear there

	// The plugin's mutex covers the rest.
	calls         []*call      // the calls that wait for the span's end
	timed         []*operation // the operations whose busy time already includes the span
	started, done bool
	failed        bool
	timing        timing

	// These back the two slices, so that the usual kernel with one or two calls allocates no more.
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
	// afterCapture says that it follows, on the same thread, a launch that went into a graph.
	afterCapture bool
}

// openSpan is the span of an event that NCCL has not stopped yet.
type openSpan struct {
	comm   *comm
	stream streamKey
	span   poller.Span
}

// take removes and returns the first batch of a GroupAPI event, or nil if there is none.
func take(batches *[]*batch, api Handle) *batch {
	i := slices.IndexFunc(*batches, func(b *batch) bool { return b.api == api })
	if i < 0 {
		return nil
	}
	b := (*batches)[i]
	*batches = slices.Delete(*batches, i, i+1)
	return b
}

// batchForCallLocked returns the batch of a Coll or P2p event. If the kernel launch is still to
// come, it makes one. It returns nil if it would have no way to recognize that launch.
func (c *comm) batchForCallLocked(e *Event) *batch {
	g, grouped := c.plugin.groups[e.Group]
	if g.batch != nil {
		return g.batch
	}
	api := e.Parent.apiGroup()
	g.batch = take(&c.lackingCalls, api)
	if g.batch == nil && api != 0 && grouped && len(c.lackingLaunch) < maxInFlight {
		g.batch = newBatch(c, api)
		c.lackingLaunch = append(c.lackingLaunch, g.batch)
	}
	if grouped {
		c.plugin.groups[e.Group] = g
	}
	return g.batch
}

// batchForLaunchLocked returns the batch of a KernelLaunch event.
func (c *comm) batchForLaunchLocked(api Handle) *batch {
	c.record.Launches++
	c.markDirtyLocked()
	// NCCL announces calls before their kernel runs. So a launch that has finished and still lacks
	// its calls will never get them, and is forgotten.
	for len(c.lackingCalls) > 0 && c.lackingCalls[0].done {
		c.lackingCalls[0], c.lackingCalls = nil, c.lackingCalls[1:]
	}
	// Launches come in the order of their GroupAPI events. So calls of an earlier event that still
	// lack their launch will never get it, and are counted as lost.
	for len(c.lackingLaunch) > 0 && c.lackingLaunch[0].api < api {
		c.lackingLaunch[0].endLocked(true)
		c.lackingLaunch[0], c.lackingLaunch = nil, c.lackingLaunch[1:]
	}
	b := take(&c.lackingLaunch, api)
	if b == nil {
		b = newBatch(c, api)
		if len(c.lackingCalls) < maxInFlight {
			c.lackingCalls = append(c.lackingCalls, b)
		}
	}
	b.name = "KernelLaunch"
	return b
}

// startSpan begins an event of a type that is timed on a GPU stream.
func (p *Plugin) startSpan(communicator Handle, e *Event, flags driver.Flags) Handle {
	spec := poller.Spec{Flags: flags, HostTimed: e.Type != KernelLaunch && p.settings.ceHostTimed, Bytes: e.Bytes}
	b, key, stream := p.prepareSpan(communicator, e, &spec)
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

// prepareSpan counts an event, finds its batch and stream, and completes spec. It returns no
// batch if there is to be no span, and no stream if the stream has yet to be attached.
func (p *Plugin) prepareSpan(communicator Handle, e *Event, spec *poller.Spec) (b *batch, key streamKey, _ *poller.Stream) {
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
			c.capturingThread = thread.ID()
			return nil, key, nil
		}
		b = c.batchForLaunchLocked(e.Parent.apiGroup())
	case CeColl:
		k := c.enqueueLocked(e.Func+collective.CopyEngine, e, spec.Flags)
		if k == nil {
			return nil, key, nil
		}
		b = &batch{comm: c, calls: []*call{k}}
	default: // CeSync and CeBatch are steps of a CeColl event, and run on its stream
		parent, open := p.spans[e.Parent]
		if !open || parent.comm != c || spec.Flags&driver.Spans == 0 {
			return nil, key, nil
		}
		key, spec.Parent, spec.Flags = parent.stream, parent.span, driver.Spans
		b = &batch{comm: c, name: "Sync"}
		if e.Type == CeBatch {
			b.name = "Batch"
		}
	}
	b.flags = spec.Flags
	if c.gpu == nil {
		b.endLocked(true)
		return nil, key, nil
	}
	return b, key, c.streams[key]
}

// addLocked adds a call, and brings it up to date if the kernel has started or ended already.
func (b *batch) addLocked(k *call) {
	if b.done {
		b.endCallLocked(k)
		return
	}
	b.calls = append(b.calls, k)
	if b.started {
		k.startLocked()
	}
}

// Started implements [poller.Observer].
func (b *batch) Started() {
	p := b.comm.plugin
	p.mu.Lock()
	defer p.mu.Unlock()
	b.started = true
	for _, k := range b.calls {
		k.startLocked()
	}
}

// Done implements [poller.Observer].
func (b *batch) Done(r poller.Result) {
	p := b.comm.plugin
	// Any error makes the calls count as lost, but two kinds get no message here. A span that met a
	// graph capture is to be expected, and Finalize itself reports the spans that it gives up.
	if r.Err != nil && !errors.Is(r.Err, driver.ErrCaptureActive) && !errors.Is(r.Err, driver.ErrClosed) {
		p.Report(fmt.Errorf("a collective was not timed: %w", r.Err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b.timing = timing{track: r.Stream, start: r.Start, duration: max(r.Duration, 0), estimated: r.Estimated}
	if r.Err == nil && b.name != "" && b.flags&driver.Spans != 0 {
		b.comm.addSpanLocked(b.timing.span(b.name, r.Bytes))
		b.comm.markDirtyLocked()
	}
	b.endLocked(r.Err != nil)
}

// endLocked ends the batch and all its calls.
func (b *batch) endLocked(failed bool) {
	b.done, b.failed = true, failed
	for _, k := range b.calls {
		b.endCallLocked(k)
	}
	b.calls = nil
}

// endCallLocked gives a call the outcome of the batch, which has ended.
func (b *batch) endCallLocked(k *call) {
	if b.failed {
		k.endLostLocked()
		return
	}
	counted := slices.Contains(b.timed, k.operation)
	if !counted {
		b.timed = append(b.timed, k.operation)
	}
	k.finishLocked(b.timing, counted)
}
