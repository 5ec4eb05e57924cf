// Package plugin is the RCCL and NCCL profiler plugin, less its C entry
// points. Nothing here fails the job: a problem is told once on standard error
// and kept in the rank's record.
package plugin

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/text/safetext"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

const (
	// maxProblems bounds the problems that a process tells of.
	maxProblems = 16
	// writeTimeout is how long the job may be kept waiting for a file.
	writeTimeout = 10 * time.Second
)

// GPU is the runtime that the library runs on. Its methods concern the calling
// thread's device.
type GPU interface {
	CurrentQueue(stream uintptr) (gpuevent.Queue, error)
	TimerTick() (nanoseconds float64, err error)
}

// Host is what the plugin needs of its process.
type Host struct {
	Getenv func(string) string
	Stderr io.Writer
	GPU    func() (GPU, error)
	// WatchCaptures keeps the process's record of captures until release.
	WatchCaptures func() (release func() error, err error)
}

// Communicator is what the library says of one at its start.
type Communicator struct {
	// Interface is 4, 5 or 6.
	Interface   int
	ID          uint64
	Name        string
	Rank, Ranks int
}

// Plugin serves every communicator of a process, with one poller and one writer.
type Plugin struct {
	host     Host
	settings settings
	flags    atomic.Uint32 // a driver.Flags
	serial   atomic.Uint64
	poller   *poller.Poller
	workers  *worker.Group
	wake     chan struct{} // ends the writer's sleep

	// writing is held from copying a record until it is on disk, so that an
	// older version never replaces a newer. It comes before mu.
	writing sync.Mutex

	// mu covers the fields below, and communicators, batches and calls. No
	// driver call and no write to a file is made under it.
	mu        sync.Mutex
	closed    bool
	asleep    bool // the writer is
	comms     map[Handle]*comm
	groups    map[Handle]group
	spans     map[Handle]openSpan
	channels  map[Handle]channel
	capturing map[Handle]struct{} // API groups that are being captured
	traceLeft int
	problems  []string
}

// New reads the settings and starts the poller and the writer, both asleep.
func New(host Host) *Plugin {
	s, problems := readSettings(host.Getenv)
	p := start(host, s)
	for _, problem := range problems {
		p.complain(problem)
	}
	return p
}

func start(host Host, s settings) *Plugin {
	// The job may change its directory later.
	if dir, err := filepath.Abs(s.dir); err == nil {
		s.dir = dir
	}
	p := &Plugin{
		host: host, settings: s, poller: poller.New(s.poller), wake: make(chan struct{}, 1), traceLeft: s.traceSpans,
		comms: map[Handle]*comm{}, groups: map[Handle]group{}, spans: map[Handle]openSpan{},
		channels: map[Handle]channel{}, capturing: map[Handle]struct{}{},
	}
	p.flags.Store(uint32(s.flags))
	p.workers = worker.NewGroup(p.Report)
	p.workers.Go("the writer of collectives", p.keepWriting)
	return p
}

// Report tells of a failure, once. It must not be called under the mutex.
func (p *Plugin) Report(err error) {
	if err != nil {
		p.complain(err.Error())
	}
}

func (p *Plugin) complain(problem string) {
	p.mu.Lock()
	news := len(p.problems) < maxProblems && !slices.Contains(p.problems, problem)
	if news {
		p.problems = append(p.problems, problem)
	}
	p.mu.Unlock()
	if news {
		p.say(problem)
	}
}

func (p *Plugin) say(text string) {
	fmt.Fprintf(p.host.Stderr, "wavecount: %s\n", safetext.Clean(text))
}

func (p *Plugin) newHandle() Handle { return Handle(p.serial.Add(uint64(serialStep))) }

// Init returns a communicator's handle and the events to ask for. With nothing
// to ask for, it makes no driver call and no file.
func (p *Plugin) Init(info Communicator) (Handle, Type) {
	mask := p.settings.maskFor(info.Interface)
	if mask == 0 {
		return 0, 0
	}
	handle := p.newHandle()
	host, _ := os.Hostname() // it only labels the record
	c := &comm{
		plugin: p, mask: mask, operations: map[string]*operation{}, flight: map[Handle]*call{}, streams: map[streamKey]*poller.Stream{},
		record: collective.Rank{
			Version: collective.Version, Communicator: fmt.Sprintf("%#016x", info.ID), Name: info.Name, Rank: info.Rank, Ranks: info.Ranks,
			Host: host, PID: os.Getpid(), Job: p.settings.job, Interface: info.Interface, Mask: uint32(mask), Created: time.Now(),
		},
	}
	// Hash and rank are no identity: a job can use both again.
	c.record.Path = filepath.Join(p.settings.dir, collective.Folder,
		fmt.Sprintf("%016x-rank%d-%d-%x", info.ID, info.Rank, c.record.PID, uint64(c.record.Created.UnixNano())+uint64(handle)))
	c.connect()

	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.comms[handle] = c
		c.touch()
	}
	p.mu.Unlock()
	if closed {
		c.disconnect()
		return 0, 0
	}
	return handle, mask
}

// Start begins an event and returns its handle, or 0 if it is of no interest.
func (p *Plugin) Start(communicator Handle, e *Event) Handle {
	flags := driver.Flags(p.flags.Load())
	if flags&(driver.Spans|driver.Progress) == 0 {
		return 0
	}
	switch e.Type {
	case GroupAPI:
		return p.startAPIGroup(e)
	case CollAPI, P2pAPI:
		handle := e.Parent.apiGroup() | apiBit
		if e.Captured {
			handle |= capturedBit
		}
		return handle
	case KernelLaunch, CeColl, CeSync, CeBatch:
		return p.startSpan(communicator, e, flags)
	case Group, Coll, P2p, KernelCh:
		return p.startOnHost(communicator, e, flags)
	default: // a proxy event's parent may be another process's, and is never looked at
		return 0
	}
}

func (p *Plugin) startAPIGroup(e *Event) Handle {
	handle := p.newHandle() | apiBit
	if !e.Captured {
		return handle
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.capturing[handle.apiGroup()] = struct{}{}
	return handle | capturedBit | WantsStop
}

// startOnHost begins the events that take no driver call.
func (p *Plugin) startOnHost(communicator Handle, e *Event, flags driver.Flags) Handle {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.comms[communicator]
	switch {
	case c == nil:
		return 0
	case e.Type == Group:
		handle := p.newHandle() | WantsStop
		g := group{comm: c, afterCapture: c.capturer != 0 && c.capturer == thread.ID()}
		if p.groups[handle] = g; g.afterCapture {
			c.capturer = 0
		}
		c.record.Groups++
		c.touch()
		return handle
	case e.Type == KernelCh:
		return c.startChannel(e)
	default:
		return c.startCall(e, flags)
	}
}

// Stop ends an event. For work on the GPU that means only that it is enqueued.
func (p *Plugin) Stop(handle Handle) {
	if span, open := p.stopOnHost(handle); open {
		_ = span.End() // the observer hears of a failure
	}
}

func (p *Plugin) stopOnHost(handle Handle) (poller.Span, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if open, ok := p.spans[handle]; ok {
		delete(p.spans, handle)
		return open.span, true
	}
	delete(p.groups, handle)
	delete(p.capturing, handle.apiGroup())
	p.endChannel(handle, nil)
	return poller.Span{}, false
}

// StopChannel takes the GPU's timer at the end of a kernel channel.
func (p *Plugin) StopChannel(handle Handle, timer uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endChannel(handle, &timer)
}

// Finalize waits a bounded time for a communicator's work, lets go of its events
// and writes its last record. Its handles mean nothing afterwards.
func (p *Plugin) Finalize(communicator Handle) {
	c, streams := p.beginEnding(communicator)
	if c == nil {
		return
	}
	drain, cancel := context.WithTimeout(context.Background(), p.settings.drain)
	defer cancel()
	p.Report(multi.Each(len(streams), func(i int) error { return streams[i].Close(drain) }))
	c.disconnect()
	p.forget(communicator, c)

	limit, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	p.Report(p.workers.Call(limit, "writing a communicator's record", c.write, nil))
}

func (p *Plugin) beginEnding(communicator Handle) (*comm, []*poller.Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.comms[communicator]
	if c == nil || c.ending {
		return nil, nil
	}
	c.ending = true
	return c, slices.Collect(maps.Values(c.streams))
}

func (p *Plugin) forget(communicator Handle, c *comm) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, unfinished := range c.flight {
		unfinished.lose()
	}
	delete(p.comms, communicator)
	maps.DeleteFunc(p.groups, func(_ Handle, g group) bool { return g.comm == c })
	maps.DeleteFunc(p.spans, func(_ Handle, s openSpan) bool { return s.comm == c })
	maps.DeleteFunc(p.channels, func(_ Handle, ch channel) bool { return ch.call.comm == c })
	c.record.Ended, c.dirty = true, true
}

// Close finalizes the communicators that are left and stops the goroutines, so
// that none calls a driver that is shutting down. Later calls do nothing.
func (p *Plugin) Close() {
	p.flags.Store(0)
	p.mu.Lock()
	p.closed = true
	left := slices.Collect(maps.Keys(p.comms))
	p.mu.Unlock()
	var all sync.WaitGroup
	for _, handle := range left {
		all.Go(func() {
			defer worker.Recover("finalizing a communicator", p.Report)
			p.Finalize(handle)
		})
	}
	all.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), p.settings.drain)
	defer cancel()
	_ = p.poller.Shutdown(ctx) // each loss has been counted where it happened
	p.Report(p.workers.Join(ctx))
}
