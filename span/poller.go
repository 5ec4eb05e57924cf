package span

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

// closeTimeout is how long Close waits for pending work.
const closeTimeout = 5 * time.Second

// Poller reads the events of all its streams, on one goroutine. That goroutine sleeps while nothing
// is pending, and makes no query during a graph capture.
type Poller struct {
	inner    *poller.Poller
	handler  handler
	timing   Timing
	disabled atomic.Bool

	mu      sync.Mutex // covers the fields below
	noCUPTI bool       // set by WithoutCUPTI, and by Shutdown
	// watch has CUPTI report graph captures, the first time that it is called, and returns the
	// function that ends those reports. It is nil until a CUDA stream is added.
	watch func() (release func() error, err error)
}

// NewPoller starts a poller. It calls handle once for each span that began, one call at a time, and
// for children before their parent. Nothing is polled while handle runs, so it should be quick, and
// must not call [Poller.Flush] or close the poller or a stream.
func NewPoller(handle func(Record), options ...Option) (*Poller, error) {
	s := settings{Config: poller.Config{
		Interval: poller.DefaultInterval, Capacity: poller.DefaultCapacity, Watchdog: watchdog.DefaultTimeout,
	}}
	for _, option := range options {
		option(&s)
	}
	if handle == nil {
		return nil, invalid("no function to hand the spans to")
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	return &Poller{inner: poller.New(s.Config), handler: handle, timing: s.timing, noCUPTI: s.noCUPTI}, nil
}

// CUDA adds a CUstream or cudaStream_t of a device. Handle 0 is the default stream of the device's
// primary context, which is the one that CUDA's runtime API uses. A per-thread default stream can
// be used only from one goroutine that is locked to its thread.
func (p *Poller) CUDA(device int, stream uintptr) (*Stream, error) {
	s, err := p.vendor(gpuevent.CUDA, device, stream)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	if p.watch == nil && !p.noCUPTI {
		p.watch = sync.OnceValues(cuda.WatchCaptures)
	}
	watch := p.watch
	p.mu.Unlock()
	if watch != nil {
		// If CUPTI is missing or in use, the poller works as it does with WithoutCUPTI.
		_, _ = watch()
	}
	return s, nil
}

// HIP adds a hipStream_t of a device. It starts HIP, after which AMD's counters can no longer be
// opened, so a program that also reads counters calls [counters.Open] first.
func (p *Poller) HIP(device int, stream uintptr) (*Stream, error) {
	return p.vendor(gpuevent.HIP, device, stream)
}

// Emu adds a stream of the software GPU.
func (p *Poller) Emu(stream *emu.Stream) (*Stream, error) {
	if stream == nil {
		return nil, invalid("the stream is nil")
	}
	return p.attach(gpuevent.Emu(stream))
}

func (p *Poller) vendor(load func() (*gpuevent.Runtime, error), device int, stream uintptr) (*Stream, error) {
	runtime, err := load()
	if err != nil {
		return nil, err
	}
	queue, err := runtime.Queue(device, stream)
	if err != nil {
		return nil, err
	}
	return p.attach(queue)
}

func (p *Poller) attach(queue gpuevent.Queue) (*Stream, error) {
	inner, err := p.inner.Attach(queue)
	if err != nil {
		return nil, err
	}
	return &Stream{owner: p, inner: inner}, nil
}

// SetEnabled turns spans on or off. While they are off, [Stream.Begin] returns the zero Span at the
// cost of one atomic load. Spans that began earlier are still delivered.
func (p *Poller) SetEnabled(on bool) { p.disabled.Store(!on) }

// Flush returns once the handler has had every span that ended, with all its children, before the
// call. Later spans cannot prolong it. Otherwise it returns one of these errors:
//
//   - [counters.ErrLost], with the first cause, if spans were dropped or failed since the last
//     Flush. The others have been delivered.
//   - The failure of a stream or a device, until its streams are closed.
//   - [counters.ErrCaptureActive], at once, if it would have to wait during a capture.
//   - The context's error, naming the oldest span pending. Nothing is lost.
func (p *Poller) Flush(ctx context.Context) error { return p.inner.Flush(ctx) }

// Stats counts what became of a poller's spans.
type Stats struct {
	Completed uint64
	// Failed spans have an error, from [Stream.Begin] or in their [Record].
	Failed uint64
	// Dropped spans would have exceeded the poller's capacity.
	Dropped uint64
	// Captured spans were skipped because their stream was being captured into a graph.
	Captured uint64
	// Pending spans have begun and are not yet delivered.
	Pending int
	// Events is the number of GPU events that exist, in use or pooled.
	Events int
}

// Stats returns the counts so far, without waiting.
func (p *Poller) Stats() Stats { return Stats(p.inner.Stats()) }

// Close is [Poller.Shutdown] with 5 seconds for the pending work.
func (p *Poller) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return p.Shutdown(ctx)
}

// Shutdown closes every stream, as [Stream.Close] does, and stops the poller. If ctx ends first, it
// takes at most one more second to deliver the spans that it gives up. It reports those spans, and
// any loss that no [Poller.Flush] has reported. It may be called again.
func (p *Poller) Shutdown(ctx context.Context) error {
	grace, cancel := worker.WithGrace(ctx)
	defer cancel()
	err := p.inner.Shutdown(ctx)
	p.mu.Lock()
	watch := p.watch
	p.watch, p.noCUPTI = nil, true
	p.mu.Unlock()
	if watch == nil {
		return err
	}
	// CUPTI's calls cannot be cancelled, so they are made on a goroutine that can be abandoned.
	return multi.Join(err, worker.Call(grace, "ending CUPTI's reports of graph captures", func() error {
		if release, err := watch(); err == nil {
			return release()
		}
		return nil
	}, nil))
}
