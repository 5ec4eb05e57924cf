package plugin

import (
	"fmt"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

const (
	// maxInFlight bounds the unfinished calls that a communicator follows.
	maxInFlight = 1 << 16
	// maxStreams bounds the GPU streams that a communicator keeps attached to the poller.
	maxStreams = 256
)

// comm is this rank's view of one communicator.
type comm struct {
	plugin *Plugin
	mask   Type // the types of event that NCCL was asked for

	// These are set once, by connect.
	gpu     GPU     // nil if there is none
	tick    float64 // nanoseconds in a step of the timer that kernels read, or 0 if not known
	unwatch func() error

	// The plugin's mutex covers the rest.
	record     collective.Rank // what goes to disk, apart from the operations
	operations map[string]*operation
	inFlight   map[Handle]*call // the calls that are enqueued and have not finished
	streams    map[streamKey]*poller.Stream
	trace      []collective.Span // the spans that are not yet written
	spareTrace []collective.Span // an empty buffer, which trace gets next
	dirty      bool              // the record has changed since it was written
	ending     bool              // Finalize has begun

	lackingCalls    []*batch // the batches whose kernel launch is announced, but not their calls
	lackingLaunch   []*batch // the batches whose calls are announced, but not their kernel launch
	lackingChannels []*call  // the calls that ran on fewer channels than announced, so far
	// capturingThread is the thread of a captured kernel launch, until its Group event follows.
	capturingThread driver.ThreadID

	stalls  watchdog.Watchdog
	oldest  *call // the oldest call in flight when the writer last looked
	waiting *call // the call that record.Wait describes
}

// operation holds the sums for all calls of one function, such as AllReduce.
type operation struct {
	collective.Operation
	parts uint64 // what the size that NCCL announces must be multiplied by to give a call's bytes
	// busyFrom and busyTo are the GPU's timer at the ends of the latest unbroken stretch of time in
	// which some channel was running this operation.
	busyFrom, busyTo uint64
}

// streamKey identifies a GPU stream.
type streamKey struct {
	handle uintptr
	thread driver.ThreadID // set for a thread's own default stream, as all of those share a handle
}

// connect finds the GPU runtime, if any of the events will need it.
func (c *comm) connect() {
	p, onStreams := c.plugin, c.mask&(KernelLaunch|ofVersion6) != 0
	timesChannels := c.mask&KernelCh != 0 && p.settings.flags&driver.Spans != 0
	if !onStreams && !timesChannels {
		return
	}
	gpu, err := p.host.GPU()
	if err != nil {
		p.Report(fmt.Errorf("collectives cannot be timed on the GPU: %w", err))
		return
	}
	c.gpu = gpu
	if timesChannels {
		if tick, err := gpu.TimerTick(); err == nil {
			c.tick = tick
		} else {
			p.Report(fmt.Errorf("kernel channels are timed on the host: %w", err))
		}
	}
	if onStreams && p.settings.cupti {
		// Watching lets the poller pause during a graph capture, which is a second safeguard. The
		// first is that it polls in CUDA's relaxed capture mode, in which its calls do not break a
		// capture on another thread. So a failure here can be ignored.
		if release, err := p.host.WatchCaptures(); err == nil {
			c.unwatch = release
		}
	}
}

func (c *comm) disconnect() {
	if c.unwatch != nil {
		c.plugin.Report(c.unwatch())
	}
}

// markDirtyLocked has the writer write the record soon.
func (c *comm) markDirtyLocked() {
	c.dirty = true
	c.plugin.changed.BroadcastLocked()
}

// operationLocked returns the sums for a function, which it makes on first use.
func (c *comm) operationLocked(name string) *operation {
	o := c.operations[name]
	if o == nil {
		o = &operation{Operation: collective.Operation{Name: strings.Clone(name)}, parts: collective.Parts(name, c.record.Ranks)}
		c.operations[o.Name] = o
	}
	return o
}

// addSpanLocked adds a span to the trace, or only counts it if the process has written its share.
func (c *comm) addSpanLocked(span collective.Span) {
	if c.plugin.traceLeft == 0 {
		c.record.OmittedSpans++
		return
	}
	c.plugin.traceLeft--
	c.trace = append(c.trace, span)
}

func keyOf(stream uintptr) streamKey {
	if stream == gpuevent.PerThreadStream {
		return streamKey{stream, thread.ID()}
	}
	return streamKey{handle: stream}
}

// attach attaches a GPU stream to the poller. The caller must not hold the plugin's mutex.
func (c *comm) attach(key streamKey) (*poller.Stream, error) {
	p := c.plugin
	queue, err := c.gpu.CurrentQueue(key.handle)
	if err != nil {
		return nil, err
	}
	stream, err := p.poller.Attach(queue)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := c.streams[key]; known != nil { // another thread was quicker
		stream.Release()
		return known, nil
	}
	if c.ending { // the released stream will refuse the span
		stream.Release()
		return stream, nil
	}
	// We are not told when a stream is destroyed, so a job that keeps making new ones would pile
	// them up. The pending spans of a released stream still finish.
	if len(c.streams) == maxStreams {
		for _, old := range c.streams {
			old.Release()
		}
		clear(c.streams)
	}
	c.streams[key] = stream
	return stream, nil
}
