// Package poller times spans of work on streams, which are a GPU's queues of work. Package span and
// the collectives plugin are both built on it.
//
// A span is two GPU events on a stream. Such an event is a marker that a caller puts ("records") in
// the stream, and the GPU reaches it once the work before it is done. A recorded event that has not
// yet been seen reached is called a mark here. One goroutine polls the marks of all streams, and
// delivers each finished span to its [Observer].
//
// Only that goroutine removes marks, queries or destroys events, and frees spans, so none of these
// can race with another. No driver call and no observer runs with the poller's mutex held.
package poller

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
)

// These are the defaults and bounds of a [Config].
const (
	DefaultInterval = 500 * time.Microsecond
	MinInterval     = 10 * time.Microsecond
	MaxInterval     = 10 * time.Second
	DefaultCapacity = 1 << 14
	MaxCapacity     = 1 << 22
)

// Config holds a poller's settings. The caller checks them against the bounds.
type Config struct {
	// Interval is the pause between two polls.
	Interval time.Duration
	// Capacity bounds the spans that have begun and are not yet delivered.
	Capacity int
	// Watchdog is how long a stream may make no progress. Zero means that there is no limit.
	Watchdog time.Duration
}

// Spec describes a span.
type Spec struct {
	// Flags says what is wanted: [driver.Spans] asks for the span's times, and [driver.Progress]
	// for a call of [Observer.Started]. With neither, no span begins.
	Flags driver.Flags
	// HostTimed asks for the times at which the poller saw the events, in place of the device's.
	HostTimed bool
	Name      string
	Bytes     uint64
	Attrs     []slog.Attr
	Parent    Span
	Observer  Observer
}

// Observer is told what becomes of a span, on the poller's goroutine.
type Observer interface {
	// Started says that the GPU has reached the start of the span.
	Started()
	// Done is called once for each span that began, after it was called for the span's children.
	Done(Result)
}

// Result is the outcome of a span. Its fields are those of span.Record, which documents them. Start
// and Duration are set only if the span's times were asked for and Err is nil.
type Result struct {
	ID, Parent uint64
	Name       string
	Stream     string
	Bytes      uint64
	Attrs      []slog.Attr
	Start      time.Time
	Duration   time.Duration
	Estimated  bool
	Err        error
}

// Stats counts what became of the spans. Its fields are those of span.Stats, which documents them.
type Stats struct {
	Completed, Failed, Dropped, Captured uint64
	Pending, Events                      int
}

// Poller serves any number of streams, on any devices.
type Poller struct {
	config  Config
	errFull error // for a span that would exceed the capacity
	workers *worker.Group
	hurry   chan struct{} // cuts the pause between two polls short

	mu      sync.Mutex // covers the fields below, and those of streams, devices and spans
	closed  bool
	streams map[*Stream]struct{}
	active  []*Stream // the streams that have marks or are closing
	devices map[gpuevent.Device]*device
	spans   []*spanState // all that were ever allocated
	free    []*spanState
	ready   []*spanState // complete and not yet delivered, children first
	newWork worker.Cond  // broadcast when active or ready grows
	polled  worker.Cond  // broadcast after each poll, and when a stream is removed
	waiters int          // the calls of Flush and Close that are waiting
	flushes map[*flush]struct{}
	stats   Stats
	losses  losses

	// These count from the poller's start.
	begun, sealed, delivered, polls uint64
}

// New starts a poller. It sleeps until a span begins.
func New(config Config) *Poller {
	p := &Poller{
		config: config, hurry: make(chan struct{}, 1),
		streams: map[*Stream]struct{}{}, devices: map[gpuevent.Device]*device{}, flushes: map[*flush]struct{}{},
		errFull: &driver.Error{
			Kind: driver.ErrLost, Detail: fmt.Sprintf("a span was dropped because %d are pending", config.Capacity),
			Remedy: "end every span, and raise the capacity or poll more often",
		},
	}
	p.workers = worker.NewGroup(p.report)
	p.workers.Go("the span poller", p.run)
	return p
}

// Stats returns the counts so far.
func (p *Poller) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Pending = len(p.spans) - len(p.free)
	return stats
}

// report keeps a failure that belongs to no span, such as an observer's panic, for the next Flush.
func (p *Poller) report(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.losses.add(err)
}

func (p *Poller) run(ctx context.Context) {
	var buf buffers
	for p.waitForWork(ctx, &buf) {
		for _, s := range buf.streams {
			s.poll(&buf)
		}
		p.deliver(&buf)
		p.pruneStreams()
		p.pause(ctx)
	}
}

// waitForWork sleeps until there is something to do, and lists the streams to poll in buf. It
// returns false once ctx has ended.
func (p *Poller) waitForWork(ctx context.Context, buf *buffers) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(buf.streams)
	err := p.newWork.WaitLocked(ctx, &p.mu, func() bool { return len(p.active) > 0 || len(p.ready) > 0 })
	buf.streams = append(buf.streams[:0], p.active...)
	p.polls++
	return err == nil && ctx.Err() == nil
}

// pause wakes the callers that wait for a poll, and sleeps until the next poll is due. It sleeps
// even if no work is left, so that a run of short spans wakes the poller only once an interval.
func (p *Poller) pause(ctx context.Context) {
	p.mu.Lock()
	p.polled.BroadcastLocked()
	pause := p.config.Interval
	if p.waiters > 0 {
		pause = min(pause, DefaultInterval)
	}
	p.mu.Unlock()
	if !shortSleep(pause) {
		select {
		case <-time.After(pause):
		case <-p.hurry:
		case <-ctx.Done():
		}
	}
}
