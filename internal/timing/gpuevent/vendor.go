package gpuevent

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// The handles and results that CUDA and HIP share.
const (
	// PerThreadStream is the handle of the calling thread's default stream.
	// Those below it are the device's default stream.
	PerThreadStream = 2

	captureRelaxed = 2

	codeNotReady        = 600
	codeCaptureForbids  = 900
	codeCaptureImplicit = 906
)

// Context is a CUcontext, or the ordinal of a HIP device.
type Context uintptr

// Runtime is CUDA or HIP. Their event calls differ in name alone.
type Runtime struct {
	name string
	call func(name string, args ...uintptr) error

	create, record, elapsed, destroy, capturing, exchangeMode, current string

	// query fails with codeNotReady if an event has not been reached.
	query func(event uintptr) error
	// enter makes a context current, and leave brings back the one before.
	enter, leave func(Context) error
	// locate finds the context of a device's stream, and keeps it until release.
	locate func(device int, stream uintptr) (ctx Context, release func() error, err error)
	// tick is the unit of the timer that kernels read on the current device.
	tick func() (nanoseconds float64, err error)
}

// TimerTick returns the nanoseconds in one step of the timer that kernels read
// on the calling thread's device.
func (r *Runtime) TimerTick() (float64, error) { return r.tick() }

// Queue returns a stream of a device, for use from any thread.
func (r *Runtime) Queue(device int, stream uintptr) (Queue, error) {
	ctx, release, err := r.locate(device, stream)
	if err != nil {
		return nil, err
	}
	return &queue{context: context{r, ctx}, stream: stream, release: release}, nil
}

// CurrentQueue returns a stream of the calling thread's context, for use from
// threads on which that context is current.
func (r *Runtime) CurrentQueue(stream uintptr) (Queue, error) {
	ctx, err := r.get(r.current)
	if err != nil {
		return nil, err
	}
	return &queue{context: context{r, Context(ctx)}, stream: stream, isCurrent: true}, nil
}

type context struct {
	*Runtime
	handle Context
}

// in leaves the thread's own context as it was.
func (c context) in(f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := c.get(c.current)
	if err != nil {
		return err
	}
	if Context(before) != c.handle {
		if err := c.enter(c.handle); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, c.leave(Context(before))) }()
	}
	return f()
}

func (c context) Run(f func()) error {
	return c.in(func() (err error) {
		before, err := c.exchange(c.exchangeMode, captureRelaxed)
		if err != nil {
			return err
		}
		defer func() { _, err = c.exchange(c.exchangeMode, before) }()
		f()
		return nil
	})
}

type queue struct {
	context   context
	stream    uintptr
	isCurrent bool
	release   func() error // may be nil
}

func (q *queue) Device() Device { return q.context }
func (q *queue) Name() string   { return fmt.Sprintf("%s stream %#x", q.context.name, q.stream) }

func (q *queue) Close() error {
	if q.release == nil {
		return nil
	}
	return q.release()
}

func (q *queue) Record(e Event) (Event, error) {
	if q.isCurrent {
		return q.recordHere(e)
	}
	err := q.context.in(func() (err error) {
		e, err = q.recordHere(e)
		return err
	})
	return e, err
}

func (q *queue) recordHere(e Event) (Event, error) {
	r := q.context.Runtime
	// The default stream joins the capture of any stream that it synchronizes with.
	switch status, err := r.ask(r.capturing, q.stream); {
	case status != 0, codeOf(err) == codeCaptureImplicit:
		return e, errCapturing
	case err != nil:
		return e, err
	}
	if e == nil {
		handle, err := r.get(r.create, 0)
		if err != nil {
			return nil, err
		}
		e = &event{r, handle}
	}
	return e, r.call(r.record, e.(*event).handle, q.stream)
}

type event struct {
	runtime *Runtime
	handle  uintptr
}

func (e *event) Reached() (bool, error) {
	err := e.runtime.query(e.handle)
	if codeOf(err) == codeNotReady {
		return false, nil
	}
	return err == nil, refusal(err)
}

func (e *event) Since(earlier Event) (time.Duration, error) {
	bits, err := e.runtime.get(e.runtime.elapsed, earlier.(*event).handle, e.handle)
	milliseconds := float64(math.Float32frombits(uint32(bits)))
	return time.Duration(math.Round(milliseconds * float64(time.Millisecond))), refusal(err)
}

func (e *event) Destroy() error { return e.runtime.call(e.runtime.destroy, e.handle) }

// refusal marks the error of a runtime that turns a query down, even in relaxed
// mode, for a capture that is not on record. The event itself is sound.
func refusal(err error) error {
	if codeOf(err) == codeCaptureForbids {
		return &driver.Error{Kind: driver.ErrCaptureActive, Cause: err}
	}
	return err
}

func codeOf(err error) int {
	if failure, ok := errors.AsType[*driver.Error](err); ok {
		return failure.Code
	}
	return 0
}
