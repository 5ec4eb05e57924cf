// Package eventtest is a device whose streams move only when a test says so. It
// has the vendors' unkind habits, and fails the test on any misuse of an event.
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

// The calls, for Device.Calls and Device.SetHook.
const (
	Create  = "create"
	Record  = "record"
	Query   = "query"
	Elapsed = "elapsed"
	Destroy = "destroy"
)

// Device is one context.
type Device struct {
	tb testing.TB

	mu    sync.Mutex // covers the fields below, and those of queues and events
	calls map[string]int
	hook  func(call string) error
	live  int
	open  int
}

// New returns a device. The test fails if it ends with an event or a queue left.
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

// SetHook has f run before each call. It may block, and its error is the call's.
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

// Run implements gpuevent.Device.
func (*Device) Run(f func()) error {
	f()
	return nil
}

// do runs the hook and then, under the mutex, f. The event may be nil.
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

// Queue is a stream.
type Queue struct {
	device    *Device
	name      string
	pending   []*event
	clock     time.Duration
	flowing   bool
	capturing bool
}

// Held returns a stream whose events wait for Reach.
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

// Reach lets the next events be reached, each this long after the one before.
func (q *Queue) Reach(gaps ...time.Duration) {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	for _, gap := range gaps {
		q.reach(gap)
	}
}

func (q *Queue) reach(gap time.Duration) {
	q.clock += gap
	q.pending[0].queue, q.pending[0].at = nil, q.clock
	q.pending = q.pending[1:]
}

// Flow reaches every event, now and from now on.
func (q *Queue) Flow() {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	for q.flowing = true; len(q.pending) > 0; {
		q.reach(time.Millisecond)
	}
}

// SetCapturing says whether the stream's work goes into a graph.
func (q *Queue) SetCapturing(on bool) {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	q.capturing = on
}

// Device implements gpuevent.Queue.
func (q *Queue) Device() gpuevent.Device { return q.device }

// Name implements gpuevent.Queue.
func (q *Queue) Name() string { return q.name }

// Close implements gpuevent.Queue.
func (q *Queue) Close() error {
	q.device.mu.Lock()
	defer q.device.mu.Unlock()
	q.device.open--
	return nil
}

// Record implements gpuevent.Queue.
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
			q.reach(time.Millisecond)
		}
	})
}

type event struct {
	device    *Device
	queue     *Queue // while it is recorded and not reached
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

// Capture puts a capture on the process's record until end is called.
func Capture(tb testing.TB) (end func()) {
	id := capture.ID{Backend: tb.Name()}
	capture.Begin(id)
	end = func() { capture.End(id) }
	tb.Cleanup(end)
	return end
}
