package plugin

import (
	"fmt"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

const (
	// maxFlight bounds the unfinished calls that a communicator follows.
	maxFlight = 1 << 16
	// maxStreams bounds the streams that it keeps attached.
	maxStreams = 256
)

// comm is one rank of one communicator.
type comm struct {
	plugin *Plugin
	mask   Type

	// connect sets these.
	gpu     GPU     // nil if there is none
	tick    float64 // nanoseconds in a step of the kernels' timer, or 0 if not known
	unwatch func() error

	// The plugin's mutex covers these.
	record     collective.Rank // less its operations
	operations map[string]*operation
	flight     map[Handle]*call // enqueued and unfinished
	streams    map[streamKey]*poller.Stream
	launches   []*batch        // whose calls have not been announced
	plans      []*batch        // whose launch has not been announced
	short      []*call         // whose channels have all ended, with fewer seen than announced
	capturer   driver.ThreadID // of a captured launch that no Group has followed
	trace      []collective.Span
	spare      []collective.Span // the buffer that trace had before, emptied
	dirty      bool
	ending     bool
	oldest     *call         // the oldest in flight at the writer's last look
	since      time.Duration // when it became so, on the watchdog's clock
	waiting    *call         // the one that record.Wait is about
}

// operation is the running sum of one function.
type operation struct {
	collective.Operation
	parts uint64
	// from and to bound the latest unbroken stretch of its channels' timers.
	from, to uint64
}

type streamKey struct {
	handle uintptr
	thread driver.ThreadID // for a per-thread default stream
}

// connect finds the GPU runtime, if any of the events will need it.
func (c *comm) connect() {
	p, onStreams := c.plugin, c.mask&(KernelLaunch|since6) != 0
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
		// Without the watch, relaxed capture mode still protects captures.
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

// touch has the record written soon. It needs the mutex.
func (c *comm) touch() {
	c.dirty = true
	if p := c.plugin; p.asleep {
		p.asleep = false
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// operation needs the mutex.
func (c *comm) operation(name string) *operation {
	o := c.operations[name]
	if o == nil {
		o = &operation{Operation: collective.Operation{Name: strings.Clone(name)}, parts: collective.Parts(name, c.record.Ranks)}
		c.operations[o.Name] = o
	}
	return o
}

// addSpan needs the mutex.
func (c *comm) addSpan(span collective.Span) {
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

// attach makes the poller's Stream for a key. It takes the mutex.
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
	if known := c.streams[key]; known != nil {
		stream.Release()
		return known, nil
	}
	if c.ending {
		stream.Release()
		return stream, nil
	}
	// We do not hear of a stream's end, so a job that keeps making new ones
	// would pile them up. Their pending spans still finish.
	if len(c.streams) == maxStreams {
		for _, old := range c.streams {
			old.Release()
		}
		clear(c.streams)
	}
	c.streams[key] = stream
	return stream, nil
}
