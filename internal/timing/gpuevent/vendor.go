package gpuevent

import (
	"fmt"
	"math"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/dl/gpuapi"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
)

// PerThreadStream is the handle of the calling thread's own default stream.
const PerThreadStream = gpuapi.PerThreadStream

// Runtime makes the queues of CUDA or of HIP.
type Runtime struct {
	api *gpuapi.API
	vendor
}

// vendor is the part of [cuda.API] and [hip.API] in which they differ by more than names.
type vendor interface {
	StreamContext(device int, stream uintptr) (ctx uintptr, release func() error, err error)
	QueryEvent(event uintptr) error
	TimerTick() (nanoseconds float64, err error)
}

// InUse returns HIP if the process has loaded it, and otherwise CUDA.
func InUse() (*Runtime, error) {
	if hip.Loaded() {
		return HIP()
	}
	return CUDA()
}

// CUDA loads and initializes the CUDA driver.
func CUDA() (*Runtime, error) {
	api, err := cuda.Init()
	if err != nil {
		return nil, err
	}
	return &Runtime{&api.API, api}, nil
}

// HIP returns the HIP that the process has loaded, or else loads one.
func HIP() (*Runtime, error) {
	api, err := hip.Load("")
	if err != nil {
		return nil, err
	}
	return &Runtime{&api.API, api}, nil
}

// Queue returns a device's stream as a [Queue] that any thread can use.
func (r *Runtime) Queue(device int, stream uintptr) (Queue, error) {
	ctx, release, err := r.StreamContext(device, stream)
	if err != nil {
		return nil, err
	}
	return &queue{context: context{*r, ctx}, stream: stream, release: release}, nil
}

// CurrentQueue returns a stream of the calling thread's context as a [Queue]. Recording on it is
// cheaper, but works only on threads where that context is current.
func (r *Runtime) CurrentQueue(stream uintptr) (Queue, error) {
	ctx, err := r.api.Get(r.api.Names.CurrentContext)
	if err != nil {
		return nil, err
	}
	return &queue{context: context{*r, ctx}, stream: stream, isCurrent: true}, nil
}

// context implements [Device]. It holds the Runtime by value, so that two values for the same
// context compare equal.
type context struct {
	Runtime
	handle uintptr
}

func (c context) Run(f func()) error {
	return c.api.In(c.handle, func() error {
		return c.api.Relaxed(func() error {
			f()
			return nil
		})
	})
}

type queue struct {
	context   context
	stream    uintptr
	isCurrent bool         // whether callers of Record already have the context current
	release   func() error // nil if the queue does not keep its context alive
}

func (q *queue) Device() Device { return q.context }
func (q *queue) Name() string   { return fmt.Sprintf("%s stream %#x", q.context.api.Vendor, q.stream) }

func (q *queue) Close() error {
	if q.release == nil {
		return nil
	}
	return q.release()
}

func (q *queue) Record(e Event) (Event, error) {
	if q.isCurrent {
		return q.recordInContext(e)
	}
	err := q.context.api.In(q.context.handle, func() (err error) {
		e, err = q.recordInContext(e)
		return err
	})
	return e, err
}

func (q *queue) recordInContext(e Event) (Event, error) {
	api := q.context.api
	switch capturing, err := api.Capturing(q.stream); {
	case capturing, dl.CodeOf(err) == gpuapi.CaptureImplicit:
		return e, errCapturing
	case err != nil:
		return e, err
	}
	if e == nil {
		handle, err := api.Get(api.Names.EventCreate, 0)
		if err != nil {
			return nil, err
		}
		e = &event{q.context.Runtime, handle}
	}
	return e, api.Call(api.Names.EventRecord, e.(*event).handle, q.stream)
}

type event struct {
	Runtime
	handle uintptr
}

func (e *event) Reached() (bool, error) {
	err := e.QueryEvent(e.handle)
	if dl.CodeOf(err) == gpuapi.NotReady {
		return false, nil
	}
	return err == nil, markCapture(err)
}

func (e *event) Since(earlier Event) (time.Duration, error) {
	bits, err := e.api.Get(e.api.Names.EventElapsedTime, earlier.(*event).handle, e.handle)
	milliseconds := float64(math.Float32frombits(uint32(bits)))
	return time.Duration(math.Round(milliseconds * float64(time.Millisecond))), markCapture(err)
}

func (e *event) Destroy() error { return e.api.Call(e.api.Names.EventDestroy, e.handle) }

// markCapture turns the vendor's refusal to answer during a capture into [driver.ErrCaptureActive].
// That can happen even in relaxed capture mode, for a capture that we were not told of. The event
// is unharmed, and the caller can ask again later.
func markCapture(err error) error {
	if dl.CodeOf(err) == gpuapi.CaptureUnsupported {
		return &driver.Error{Kind: driver.ErrCaptureActive, Cause: err}
	}
	return err
}
