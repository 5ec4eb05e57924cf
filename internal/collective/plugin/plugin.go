// Package plugin is the profiler plugin for NCCL and RCCL, without its C entry points, which are in
// the agent. Below, "NCCL" means both libraries, since they have the same interface.
//
// NCCL moves data among a job's ranks. A communicator is a set of ranks that work together, and a
// call is one collective (such as AllReduce), send or receive on it. NCCL announces each call to
// the plugin as a tree of events (see [Type]), but does so when it enqueues the call, long before
// the GPU runs it. So the plugin finds the end of a call in one of two ways: from a span around the
// kernel that runs it (see batch), or from the kernel's channels (see channel). A kernel is a GPU
// function, and a span is a stretch of a GPU's stream (its work queue), timed by package poller.
//
// In this package, "event" means one of NCCL's announcements, and "record" a rank's file of sums.
// Neither has the meaning that it has for counters.
//
// One goroutine, the writer, keeps two files of each communicator up to date, so that even a job
// that hangs leaves them: the record, with its sums and progress, and the trace, with its spans.
//
// Nothing here makes the job fail. Each problem, up to maxProblems of them, is printed once and
// kept in the record.
package plugin

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/text/safetext"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

const (
	// maxProblems bounds the number of problems that a process reports.
	maxProblems = 16
	// writeTimeout is how long the job may be kept waiting for a file.
	writeTimeout = 10 * time.Second
)

// GPU is the runtime, CUDA or HIP, that NCCL uses. Its methods concern the calling thread's device.
type GPU interface {
	CurrentQueue(stream uintptr) (gpuevent.Queue, error)
	// TimerTick returns the length of one step of the timer that kernels read.
	TimerTick() (nanoseconds float64, err error)
}

// Host is what the plugin needs from the process that loaded it.
type Host struct {
	Getenv func(string) string
	// Print shows the user a line of text.
	Print func(line string)
	GPU   func() (GPU, error)
	// WatchCaptures reports graph captures to package capture until release is called.
	WatchCaptures func() (release func() error, err error)
}

// Communicator is what NCCL says about a new communicator.
type Communicator struct {
	// Interface is the version of NCCL's plugin interface, which is 4, 5 or 6.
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
	serial   atomic.Uint64 // the last handle that was given out
	poller   *poller.Poller
	workers  *worker.Group

	// writeMu is held from copying a record until it is on disk, so that an older version never
	// replaces a newer one. It is locked before mu.
	writeMu sync.Mutex

	// mu covers the fields below, and the state of communicators, batches and calls. It is never
	// held during a driver call or a write to a file.
	mu        sync.Mutex
	closed    bool
	changed   worker.Cond // wakes the writer
	comms     map[Handle]*comm
	groups    map[Handle]group
	spans     map[Handle]openSpan
	channels  map[Handle]channel
	capturing map[Handle]struct{} // the open GroupAPI events that are being captured into a graph
	traceLeft int                 // how many more spans the process may write
	problems  []string
}

// New reads the settings and starts the poller and the writer. Both sleep until there is work.
func New(host Host) *Plugin {
	s, problems := readSettings(host.Getenv)
	p := start(host, s)
	for _, problem := range problems {
		p.Report(errors.New(problem))
	}
	return p
}

func start(host Host, s settings) *Plugin {
	// The path is made absolute because the job may change its working directory later.
	if dir, err := filepath.Abs(s.dir); err == nil {
		s.dir = dir
	}
	p := &Plugin{
		host: host, settings: s, poller: poller.New(s.poller), traceLeft: s.traceSpans,
		comms: map[Handle]*comm{}, groups: map[Handle]group{}, spans: map[Handle]openSpan{},
		channels: map[Handle]channel{}, capturing: map[Handle]struct{}{},
	}
	p.flags.Store(uint32(s.flags))
	p.workers = worker.NewGroup(p.Report)
	p.workers.Go("the writer of collectives", p.keepWriting)
	return p
}

// Report prints a failure and keeps it for the records, unless err is nil or was reported before.
// The caller must not hold the plugin's mutex.
func (p *Plugin) Report(err error) {
	if err == nil {
		return
	}
	problem := err.Error()
	p.mu.Lock()
	isNew := len(p.problems) < maxProblems && !slices.Contains(p.problems, problem)
	if isNew {
		p.problems = append(p.problems, problem)
	}
	p.mu.Unlock()
	if isNew {
		p.print(problem)
	}
}

func (p *Plugin) print(text string) { p.host.Print(safetext.Clean(text)) }

func (p *Plugin) newHandle() Handle { return Handle(p.serial.Add(uint64(SerialStep))) }

// Init returns a communicator's handle and the types of event to ask NCCL for. If there are none,
// it makes no driver call and no file.
func (p *Plugin) Init(info Communicator) (Handle, Type) {
	mask := p.settings.maskFor(info.Interface)
	if mask == 0 {
		return 0, 0
	}
	handle := p.newHandle()
	host, _ := os.Hostname() // it only labels the record
	c := &comm{
		plugin: p, mask: mask, operations: map[string]*operation{}, inFlight: map[Handle]*call{}, streams: map[streamKey]*poller.Stream{},
		stalls: watchdog.Watchdog{Timeout: p.settings.timeout},
		record: collective.Rank{
			Version: collective.Version, Communicator: fmt.Sprintf("%#016x", info.ID), Name: info.Name, Rank: info.Rank, Ranks: info.Ranks,
			Host: host, PID: os.Getpid(), Job: p.settings.job, Interface: info.Interface, Mask: uint32(mask), Created: time.Now(),
		},
	}
	// A job can use the same ID and rank again, so the name also has the process and the time.
	c.record.Path = filepath.Join(p.settings.dir, collective.Folder,
		fmt.Sprintf("%016x-rank%d-%d-%x", info.ID, info.Rank, c.record.PID, uint64(c.record.Created.UnixNano())+uint64(handle)))
	c.connect()

	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.comms[handle] = c
		c.markDirtyLocked()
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
		handle := e.Parent.apiGroup() | APIBit
		if e.Captured {
			handle |= capturedBit
		}
		return handle
	case KernelLaunch, CeColl, CeSync, CeBatch:
		return p.startSpan(communicator, e, flags)
	case Group, Coll, P2p, KernelCh:
		return p.startOnHost(communicator, e, flags)
	default: // we ignore proxy events, whose parent may even be a handle of another process
		return 0
	}
}

func (p *Plugin) startAPIGroup(e *Event) Handle {
	handle := p.newHandle() | APIBit
	if !e.Captured {
		return handle
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.capturing[handle.apiGroup()] = struct{}{}
	return handle | capturedBit | WantsStop
}

// startOnHost begins an event of a type that needs no driver call.
func (p *Plugin) startOnHost(communicator Handle, e *Event, flags driver.Flags) Handle {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.comms[communicator]
	switch {
	case c == nil:
		return 0
	case e.Type == Group:
		handle := p.newHandle() | WantsStop
		g := group{comm: c, afterCapture: c.capturingThread != 0 && c.capturingThread == thread.ID()}
		p.groups[handle] = g
		if g.afterCapture {
			c.capturingThread = 0
		}
		c.record.Groups++
		c.markDirtyLocked()
		return handle
	case e.Type == KernelCh:
		return c.startChannelLocked(e)
	default:
		return c.startCallLocked(e, flags)
	}
}

// Stop ends an event. For work on the GPU, that means only that NCCL has enqueued it.
func (p *Plugin) Stop(handle Handle) {
	if span, open := p.stopOnHost(handle); open {
		_ = span.End() // the batch is told of any failure
	}
}

// stopOnHost forgets an event. If it has a span, it returns that to be ended without the mutex.
func (p *Plugin) stopOnHost(handle Handle) (poller.Span, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if open, ok := p.spans[handle]; ok {
		delete(p.spans, handle)
		return open.span, true
	}
	delete(p.groups, handle)
	delete(p.capturing, handle.apiGroup())
	p.endChannelLocked(handle, nil)
	return poller.Span{}, false
}

// StopChannel ends a KernelCh event, given the value of the GPU's timer when the channel finished.
func (p *Plugin) StopChannel(handle Handle, timer uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endChannelLocked(handle, &timer)
}

// Finalize waits a bounded time for a communicator's work, frees its GPU events and writes its last
// record. Its handles are ignored afterwards.
func (p *Plugin) Finalize(communicator Handle) {
	c, streams := p.beginFinalize(communicator)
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

// beginFinalize returns a communicator and its streams, or nil if it is unknown or already ending.
func (p *Plugin) beginFinalize(communicator Handle) (*comm, []*poller.Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.comms[communicator]
	if c == nil || c.ending {
		return nil, nil
	}
	c.ending = true
	return c, slices.Collect(maps.Values(c.streams))
}

// forget counts the unfinished calls of a communicator as lost, and drops all its handles.
func (p *Plugin) forget(communicator Handle, c *comm) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, unfinished := range c.inFlight {
		unfinished.endLostLocked()
	}
	delete(p.comms, communicator)
	maps.DeleteFunc(p.groups, func(_ Handle, g group) bool { return g.comm == c })
	maps.DeleteFunc(p.spans, func(_ Handle, s openSpan) bool { return s.comm == c })
	maps.DeleteFunc(p.channels, func(_ Handle, ch channel) bool { return ch.call.comm == c })
	c.record.Ended, c.dirty = true, true
}

// Close finalizes the communicators that are left and stops the goroutines, so that none of them
// calls a driver that is shutting down. Later calls do nothing.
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
