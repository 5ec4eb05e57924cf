// Package eventtest is a fake [gpuevent.Device] whose streams advance only when a test says so.
// Like the real ones, it reports an event that was never recorded as reached. It fails the test on
// any misuse of an event.
package eventtest

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
)

// The names of the calls, for [Device.Calls] and [Device.SetHook].
const (
	Create  = "create"
	Record  = "record"
	Query   = "query"
	Elapsed = "elapsed"
	Destroy = "destroy"
)

// Device implements [gpuevent.Device].
type Device struct {
	tb testing.TB

	mu    sync.Mutex // covers the fields below, and those of queues and events
	calls map[string]int
	hook  func(call string) error
	live  int // events that have not been destroyed
	open  int // queues that have not been closed
}

// New returns a device. The test fails if it ends without freeing every event and queue.
func New(tb testing.TB) *Device {
	d := &Device{tb: tb, calls: map[string]int{}}
	tb.Cleanup(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.live != 0 || d.open != 0 {
			tb.Errorf("%d events and %d queues were leaked", d.live, d.open)
		}
	})
	return d
}

// SetHook makes f run before each call. f may block, and if it returns an error, the call fails.
func (d *Device) SetHook(f func(call string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = f
}

// Calls counts the calls of one kind so far.
func (d *Device) Calls(call string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls[call]
}

// Run implements [gpuevent.Device].
func (*Device) Run(f func()) error {
	f()
	return nil
}

// do counts a call, runs the hook, and then runs f with the mutex held. The event may be nil.
func (d *Device) do(call string, e *event, f func()) error {
	d.mu.Lock()
	d.calls[call]++
	hook := d.hook
	d.mu.Unlock()
	if hook != nil {
		if err := hook(call); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if e != nil && e.destroyed {
		d.tb.Errorf("%s of a destroyed event", call)
	}
	f()
	return nil
}

// Queue implements [gpuevent.Queue].
type Queue struct {
	device    *Device
	name      string
	pending   []*event
	clock     time.Duration
	flowing   bool
	capturing bool
}

// Held returns a stream that reaches its events only when [Queue.Reach] or [Queue.Flow] is called.
func (d *Device) Held() *Queue {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open++
	d.calls["queue"]++
	return &Queue{device: d, name: fmt.Sprint("test stream ", d.calls["queue"])}
}

// Flowing returns a stream that reaches each event at once, a millisecond after
// the one before.
func (d *Device) Flowing() *Queue {
	q := d.Held()
	q.Flow()
	return q
}

// Reach makes the stream reach one event for each gap, that long after the event before it.
func (q *Queue) Reach(gaps ...time.Duration) {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	for _, gap := range gaps {
		q.reachLocked(gap)
	}
}

func (q *Queue) reachLocked(gap time.Duration) {
	q.clock += gap
	q.pending[0].queue, q.pending[0].at = nil, q.clock
	q.pending = q.pending[1:]
}

// Flow makes the stream reach all its pending events, and every later one as soon as it is
// recorded.
func (q *Queue) Flow() {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	q.flowing = true
	for len(q.pending) > 0 {
		q.reachLocked(time.Millisecond)
	}
}

// SetCapturing says whether the stream's work goes into a graph.
func (q *Queue) SetCapturing(on bool) {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	q.capturing = on
}

// Device implements [gpuevent.Queue].
func (q *Queue) Device() gpuevent.Device { return q.device }

// Name implements [gpuevent.Queue].
func (q *Queue) Name() string { return q.name }

// Close implements [gpuevent.Queue].
func (q *Queue) Close() error {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	q.device.open--
	return nil
}

// Record implements [gpuevent.Queue].
func (q *Queue) Record(reuse gpuevent.Event) (gpuevent.Event, error) {
	d := q.device
	d.mu.Lock()
	capturing := q.capturing
	d.mu.Unlock()
	if capturing {
		return reuse, driver.ErrCaptureActive
	}
	e, ok := reuse.(*event)
	if !ok {
		if err := d.do(Create, nil, func() { d.live++ }); err != nil {
			return nil, err
		}
		e = &event{device: d}
	}
	return e, d.do(Record, e, func() {
		if e.device != d {
			d.tb.Error("an event was recorded in another context")
		}
		if e.queue != nil {
			e.queue.pending = slices.DeleteFunc(e.queue.pending, func(other *event) bool { return other == e })
		}
		e.queue, q.pending = q, append(q.pending, e)
		if q.flowing {
			q.reachLocked(time.Millisecond)
		}
	})
}

type event struct {
	device    *Device
	queue     *Queue // set while the event is recorded and not yet reached
	at        time.Duration
	destroyed bool
}

func (e *event) Reached() (reached bool, err error) {
	err = e.device.do(Query, e, func() { reached = e.queue == nil })
	return reached, err
}

func (e *event) Since(earlier gpuevent.Event) (d time.Duration, err error) {
	before := earlier.(*event)
	err = e.device.do(Elapsed, e, func() {
		if before.destroyed || before.queue != nil || e.queue != nil {
			e.device.tb.Error("the time was asked between events that are not both reached")
		}
		d = e.at - before.at
	})
	return d, err
}

func (e *event) Destroy() error {
	return e.device.do(Destroy, e, func() {
		e.destroyed = true
		e.device.live--
	})
}

// Capture tells package capture that a capture is open, until end is called or the test ends.
func Capture(tb testing.TB) (end func()) {
	id := capture.ID{Backend: tb.Name()}
	capture.Begin(id)
	end = func() { capture.End(id) }
	tb.Cleanup(end)
	return end
}
