// Package poller times spans of work on streams, with one goroutine for all of
// them. Package span and the collectives plugin are both built on it.
//
// A span is two events on a stream. Callers record them and queue them as marks.
// Only the poller's goroutine takes marks off a queue, queries or destroys an
// event, or frees a record, so none of those can race with another. No driver
// call and no observer runs under the mutex.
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

// The defaults and bounds of a Config.
const (
	DefaultInterval = 500 * time.Microsecond
	MinInterval     = 10 * time.Microsecond
	MaxInterval     = 10 * time.Second
	DefaultCapacity = 1 << 14
	MaxCapacity     = 1 << 22
)

// Config holds a poller's settings, which the caller has checked.
type Config struct {
	Interval time.Duration
	// Capacity bounds the spans that have begun and are not yet delivered.
	Capacity int
	// Watchdog is how long a stream may make no progress. Zero means for ever.
	Watchdog time.Duration
}

// Spec describes a span.
type Spec struct {
	// Flags is the caller's flag word, as it read it for this call. Spans asks
	// for times and Progress for Observer.Started. With neither, there is no span.
	Flags driver.Flags
	// HostTimed asks for the times at which the poller saw the events.
	HostTimed bool
	Name      string
	Bytes     uint64
	Attrs     []slog.Attr
	Parent    Span
	Observer  Observer
}

// Observer hears of a span on the poller's goroutine.
type Observer interface {
	// Started says that the stream has come to the span.
	Started()
	// Done is called once for each span that began, after its children's.
	Done(Result)
}

// Result is the outcome of a span.
type Result struct {
	ID, Parent uint64
	Name       string
	Stream     string
	Bytes      uint64
	Attrs      []slog.Attr
	// Start and Duration are set if the Spans flag was, and Err is nil.
	Start     time.Time
	Duration  time.Duration
	HostTimed bool
	Err       error
}

// Stats counts what became of the spans.
type Stats struct {
	Completed, Failed, Dropped, Captured uint64
	// Pending spans have begun and are not yet delivered.
	Pending int
	// Events is the number of GPU events that exist, in use or pooled.
	Events int
	// Polls counts the times that the poller looked at its streams.
	Polls uint64
}

// Poller serves any number of streams, on any devices.
type Poller struct {
	config  Config
	errFull error
	workers *worker.Group
	wake    chan struct{} // ends the sleep of a poller that has nothing to do
	hurry   chan struct{} // ends the pause between two polls

	mu      sync.Mutex // covers the fields below, and those of streams, devices and records
	closed  bool
	asleep  bool
	streams map[*Stream]struct{}
	active  []*Stream // those that have marks or are closing
	devices map[gpuevent.Device]*device
	records []*record // all that were ever made
	free    []*record
	ready   []*record // complete and not yet delivered, children first
	lastID  uint64
	sealed  sealedList
	changed chan struct{} // closed after the next poll; nil if nobody waits
	waiters int           // calls of Flush and Close, for which the poller hurries
	stats   Stats
	losses  losses
}

// New starts a poller. It sleeps until a span begins.
func New(config Config) *Poller {
	p := &Poller{
		config: config, wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1),
		streams: map[*Stream]struct{}{}, devices: map[gpuevent.Device]*device{},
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
	stats.Pending = len(p.records) - len(p.free)
	return stats
}

// report keeps a failure that belongs to no span for the next Flush.
func (p *Poller) report(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.losses.add(err)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// rouse needs the mutex. A poller that is awake costs the caller nothing.
func (p *Poller) rouse() {
	if p.asleep {
		p.asleep = false
		signal(p.wake)
	}
}

func (p *Poller) run(ctx context.Context) {
	var (
		work  scratch
		timer = time.NewTimer(MaxInterval)
	)
	timer.Stop()
	for ctx.Err() == nil {
		if !p.takeWork(&work) {
			select {
			case <-p.wake:
			case <-ctx.Done():
			}
			continue
		}
		for _, s := range work.streams {
			p.poll(s, &work)
		}
		p.deliver(&work)
		p.retire()

		// Pausing even when all is done lets a stream of short spans wake the
		// poller once an interval at most.
		pause := p.config.Interval
		if p.announce() {
			pause = min(pause, DefaultInterval)
		}
		if shortSleep(pause) {
			continue
		}
		timer.Reset(pause)
		select {
		case <-timer.C:
		case <-p.hurry:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// takeWork lists the streams to poll, or else marks the poller asleep.
func (p *Poller) takeWork(work *scratch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(work.streams)
	work.streams = append(work.streams[:0], p.active...)
	if p.asleep = len(p.active) == 0 && len(p.ready) == 0; p.asleep {
		return false
	}
	p.stats.Polls++
	return true
}

// announce wakes those who wait for a poll, and reports whether anyone is in a hurry.
func (p *Poller) announce() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
	return p.waiters > 0
}

// beginWait keeps the pauses short until end. Both need the mutex.
func (p *Poller) beginWait() (end func()) {
	p.waiters++
	signal(p.hurry)
	return func() { p.waiters-- }
}

// nextPoll needs the mutex.
func (p *Poller) nextPoll() <-chan struct{} {
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return p.changed
}
