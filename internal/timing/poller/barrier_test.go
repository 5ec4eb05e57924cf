package poller

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/timing/gpuevent/eventtest"
)

var errBroken = errors.New("broken")

func (r *rig) flushing() bool {
	r.Poller.mu.Lock()
	defer r.Poller.mu.Unlock()
	return r.waiters > 0
}

// startFlush returns once the Flush has taken its cut.
func (r *rig) startFlush() <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Flush(r.t.Context()) }()
	r.until("the flush to wait", r.flushing)
	return result
}

func TestLaterSpansDoNotProlongFlush(t *testing.T) {
	r := newRig(t, Config{})
	earlier := r.device.Held()
	parent := r.whole(r.attach(earlier), "earlier", Span{})
	flushed := r.startFlush()
	r.whole(r.attach(r.device.Held()), "later", parent)
	earlier.Flow()
	require.NoError(t, <-flushed)
	assert.Equal(t, []string{"earlier"}, r.names())
}

func TestAFlushThatTimesOutNamesTheSpanAndLosesNothing(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Held()
	r.whole(r.attach(q), "slow", Span{})
	err := r.Flush(expired())
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, `1 pending among the spans, the oldest "slow" on test stream 1`)
	q.Flow()
	r.flush()
	assert.Len(t, r.done(), 1)
}

func TestNothingIsQueriedDuringACapture(t *testing.T) {
	r := newRig(t, Config{Watchdog: 1})
	end := eventtest.Capture(t)
	r.flush() // there is nothing to wait for, so the capture is not in the way
	r.whole(r.attach(r.device.Flowing()), "beside the capture", Span{})
	r.caughtUp()
	require.ErrorIs(t, r.Flush(t.Context()), driver.ErrCaptureActive)
	assert.Zero(t, r.device.Calls(eventtest.Query))
	end()
	r.flush()
	assert.Len(t, r.done(), 1)
}

func TestAWaitingFlushHearsOfACapture(t *testing.T) {
	r := newRig(t, Config{})
	r.whole(r.attach(r.device.Held()), "slow", Span{})
	flushed := r.startFlush()
	eventtest.Capture(t)
	assert.ErrorIs(t, <-flushed, driver.ErrCaptureActive)
}

func TestACapturingStreamGetsNoEvent(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Flowing()
	s := r.attach(q)
	straddling := r.begin(s, "straddling", Span{})
	q.SetCapturing(true)
	_, err := s.Begin(r.spec("captured", Span{}))
	require.ErrorIs(t, err, driver.ErrCaptureActive)
	r.flush()
	assert.EqualValues(t, 1, r.Stats().Captured)

	require.ErrorIs(t, straddling.End(), driver.ErrCaptureActive)
	require.ErrorIs(t, r.Flush(t.Context()), driver.ErrLost)
	assert.Equal(t, 1, r.device.Calls(eventtest.Record))
}

func TestAFailedQueryFailsTheSpanAndItsDependents(t *testing.T) {
	for _, call := range []string{eventtest.Query, eventtest.Elapsed} {
		t.Run(call, func(t *testing.T) {
			sound := eventtest.New(t)
			r := newRig(t, Config{})
			q := r.device.Held()
			good, bad := r.attach(sound.Flowing()), r.attach(q)
			parent := r.begin(good, "parent", Span{})
			r.whole(good, "sibling", parent)
			r.whole(bad, "child", parent)
			r.whole(bad, "behind it", Span{})
			require.NoError(t, parent.End())
			r.failCalls(call, errBroken)
			q.Flow()

			err := r.Flush(t.Context())
			require.ErrorIs(t, err, driver.ErrLost)
			require.ErrorIs(t, err, errBroken)
			require.Len(t, r.done(), 4)
			for _, result := range r.done() {
				if result.Name == "sibling" {
					assert.NoError(t, result.Err)
				} else {
					assert.ErrorIs(t, result.Err, errBroken, result.Name)
					assert.Zero(t, result.Duration, "no other timing stands in")
				}
			}
			assert.ErrorIs(t, r.Flush(t.Context()), errBroken, "the failure sticks")
			require.NoError(t, bad.Close(t.Context()))
			r.flush()
		})
	}
}

func TestAFaultSticksToEveryStreamOfItsDevice(t *testing.T) {
	r := newRig(t, Config{})
	one, two := r.attach(r.device.Flowing()), r.attach(r.device.Flowing())
	r.failCalls(eventtest.Query, driver.ErrDeviceFault)
	span := r.begin(one, "faults", Span{})
	r.caughtUp()
	require.ErrorIs(t, span.End(), driver.ErrDeviceFault)
	require.ErrorIs(t, r.Flush(t.Context()), driver.ErrDeviceFault)
	_, err := two.Begin(r.spec("after", Span{}))
	assert.ErrorIs(t, err, driver.ErrDeviceFault)
	assert.Equal(t, 1, r.device.Calls(eventtest.Record))
}

func TestAFailedCreateOrRecordIsReported(t *testing.T) {
	for _, call := range []string{eventtest.Create, eventtest.Record} {
		t.Run(call, func(t *testing.T) {
			r := newRig(t, Config{Capacity: 2})
			s := r.attach(r.device.Flowing())
			open := r.begin(s, "fails at its end", Span{})
			r.failCalls(call, errBroken)
			_, err := s.Begin(r.spec("fails at its start", Span{}))
			require.ErrorIs(t, err, errBroken)
			require.ErrorIs(t, open.End(), errBroken)
			require.ErrorIs(t, r.Flush(t.Context()), errBroken)
			assert.EqualValues(t, 2, r.Stats().Failed)

			r.device.SetHook(nil)
			r.whole(s, "one", Span{})
			r.whole(s, "two", Span{})
			r.flush()
		})
	}
}

func TestTheWatchdogFailsAStalledStreamAlone(t *testing.T) {
	r := newRig(t, Config{Watchdog: 5 * ms})
	q := r.device.Held()
	s := r.attach(q)
	r.whole(s, "hangs", Span{})
	r.whole(r.attach(r.device.Flowing()), "runs", Span{})
	err := r.Flush(t.Context())
	require.ErrorIs(t, err, driver.ErrStalled)
	assert.ErrorContains(t, err, `"hangs"`)
	q.Flow()
	r.whole(s, "recovers", Span{})
	r.flush()
	assert.EqualValues(t, 2, r.Stats().Completed)
}

type panicky struct{}

func (panicky) Started()    {}
func (panicky) Done(Result) { panic("oops") }

func TestAPanicInAnObserverIsReportedAndPollingGoesOn(t *testing.T) {
	r := newRig(t, Config{})
	s := r.attach(r.device.Flowing())
	span, err := s.Begin(Spec{Flags: driver.Spans, Observer: panicky{}})
	require.NoError(t, err)
	require.NoError(t, span.End())
	require.ErrorContains(t, r.Flush(t.Context()), "oops")
	r.whole(s, "next", Span{})
	r.flush()
}

func TestCloseWaitsForACallerInTheDriver(t *testing.T) {
	r := newRig(t, Config{})
	s := r.attach(r.device.Flowing())
	span := r.begin(s, "ending", Span{})
	entered, release := r.block(eventtest.Record)
	var group sync.WaitGroup
	group.Go(func() { assert.NoError(t, span.End()) })
	<-entered
	s.Release()
	r.caughtUp()
	assert.Zero(t, r.device.Calls(eventtest.Destroy))
	release()
	require.NoError(t, s.Close(t.Context()))
	group.Wait()
	assert.NoError(t, r.done()[0].Err)
	assert.Zero(t, r.Stats().Events)
}

func TestShutdownDrainsAndCanBeRepeated(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Held()
	s := r.attach(q)
	span := r.whole(s, "last", Span{})
	var group sync.WaitGroup
	group.Go(func() { assert.NoError(t, r.Shutdown(t.Context())) })
	r.until("the shutdown to wait", r.flushing)
	q.Flow()
	group.Wait()
	require.Len(t, r.done(), 1)
	assert.NoError(t, r.done()[0].Err)

	assert.NoError(t, r.Shutdown(t.Context()))
	assert.NoError(t, s.Close(t.Context()))
	assert.NoError(t, span.End())
	assert.ErrorIs(t, r.Flush(t.Context()), driver.ErrClosed)
	_, err := s.Begin(r.spec("late", Span{}))
	assert.ErrorIs(t, err, driver.ErrClosed)
	_, err = r.Attach(r.device.Flowing())
	assert.ErrorIs(t, err, driver.ErrClosed)
}

func TestShutdownSaysWhatItGaveUp(t *testing.T) {
	r := newRig(t, Config{})
	s := r.attach(r.device.Held())
	r.whole(s, "hangs", r.begin(s, "never ended", Span{}))
	err := r.Shutdown(expired())
	require.ErrorIs(t, err, driver.ErrLost)
	require.Equal(t, []string{"hangs", "never ended"}, r.names())
	for _, result := range r.done() {
		assert.ErrorIs(t, result.Err, driver.ErrClosed)
	}
	assert.Zero(t, r.Stats().Events)
}
