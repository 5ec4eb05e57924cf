package poller

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/timing/gpuevent/eventtest"
)

func TestDeviceTimesAreExactAndNested(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Held()
	s := r.attach(q)
	parent := r.begin(s, "collective", Span{})
	r.whole(s, "sync", parent)
	r.whole(s, "batch", parent)
	require.NoError(t, parent.End())
	before := time.Now()
	r.caughtUp()
	q.Reach(0, 1, 20, 300, 4000, 50000)
	r.flush()

	require.Equal(t, []string{"sync", "batch", "collective"}, r.names())
	sync, batch, all := r.done()[0], r.done()[1], r.done()[2]
	assert.Equal(t, []time.Duration{20, 4000, 54321}, []time.Duration{sync.Duration, batch.Duration, all.Duration})
	assert.EqualValues(t, 1, sync.Start.Sub(all.Start))
	assert.EqualValues(t, 321, batch.Start.Sub(all.Start))
	assert.Equal(t, []uint64{all.ID, all.ID, 0}, []uint64{sync.Parent, batch.Parent, all.Parent})
	assert.WithinRange(t, all.Start, before, time.Now(), "a span starts when the stream comes to it, not when it is queued")
	assert.False(t, all.Estimated)
}

func TestADriftingDeviceClockIsTiedToTheHost(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Held()
	s := r.attach(q)
	for i, gap := range []time.Duration{0, time.Hour, -time.Hour} {
		before := time.Now()
		r.whole(s, "copy", Span{})
		q.Reach(gap, 1)
		r.flush()
		assert.WithinRange(t, r.done()[i].Start, before, time.Now())
	}
}

func TestHostTimingIsMarked(t *testing.T) {
	r := newRig(t, Config{})
	spec := r.spec("copy", Span{})
	spec.HostTimed = true
	before := time.Now()
	span, err := r.attach(r.device.Flowing()).Begin(spec)
	require.NoError(t, err)
	require.NoError(t, span.End())
	r.flush()
	got := r.done()[0]
	assert.True(t, got.Estimated)
	assert.WithinRange(t, got.Start.Add(got.Duration), before, time.Now())
	assert.Zero(t, r.device.Calls(eventtest.Elapsed))
}

func TestEachFlagBuysItsOwnWork(t *testing.T) {
	for _, flags := range []driver.Flags{0, driver.Counting, driver.Spans, driver.Progress, driver.Spans | driver.Progress} {
		t.Run(fmt.Sprintf("%06b", flags), func(t *testing.T) {
			r := newRig(t, Config{})
			span, err := r.attach(r.device.Flowing()).Begin(Spec{Flags: flags, Observer: r})
			require.NoError(t, err)
			require.NoError(t, span.End())
			r.flush()
			spans, progress := flags&driver.Spans != 0, flags&driver.Progress != 0
			assert.Equal(t, spans || progress, r.device.Calls(eventtest.Record) == 2)
			assert.Equal(t, spans || progress, r.pollCount() > 0)
			assert.Equal(t, spans || progress, len(r.done()) == 1)
			assert.Equal(t, spans, r.device.Calls(eventtest.Elapsed) > 0)
			assert.Equal(t, progress, r.started == 1)
		})
	}
}

func TestSpansBeginWhileThePollerIsInTheDriver(t *testing.T) {
	r := newRig(t, Config{})
	entered, release := r.block(eventtest.Query)
	s := r.attach(r.device.Flowing())
	r.whole(s, "first", Span{})
	<-entered
	for range 100 {
		r.whole(s, "same stream", Span{})
		r.whole(r.attach(r.device.Flowing()), "new stream", Span{})
	}
	release()
	r.flush()
	assert.Len(t, r.done(), 201)
}

func TestManyThreadsAndContextsLoseNothing(t *testing.T) {
	const threads, rounds = 8, 500
	devices := make([]*eventtest.Device, 100)
	for i := range devices {
		devices[i] = eventtest.New(t)
	}
	r := newRig(t, Config{})
	shared := r.attach(r.device.Flowing())
	var group sync.WaitGroup
	for thread := range threads {
		group.Go(func() {
			for i := range rounds {
				own := r.attach(devices[(thread+i)%len(devices)].Flowing())
				parent := r.begin(shared, "parent", Span{})
				r.whole(own, "child", parent)
				assert.NoError(t, parent.End())
				own.Release()
			}
		})
	}
	group.Wait()
	r.flush()

	seen := map[uint64]bool{}
	for _, result := range r.done() {
		require.False(t, seen[result.ID], "delivered twice")
		require.False(t, seen[result.Parent], "delivered after its parent")
		require.Positive(t, result.Duration)
		seen[result.ID] = true
	}
	assert.Len(t, seen, 2*threads*rounds)
	require.NoError(t, r.Shutdown(t.Context()))
	assert.Zero(t, r.Stats().Events)
}

func TestAnEndIsNotQueriedBeforeItIsRecorded(t *testing.T) {
	r := newRig(t, Config{})
	span := r.begin(r.attach(r.device.Flowing()), "open", Span{})
	r.caughtUp()
	entered, release := r.block(eventtest.Record)
	var group sync.WaitGroup
	group.Go(func() { assert.NoError(t, span.End()) })
	<-entered
	r.flush()
	r.caughtUp()
	assert.Empty(t, r.done())
	assert.Equal(t, 1, r.device.Calls(eventtest.Query))
	release()
	group.Wait()
	r.flush()
	assert.Len(t, r.done(), 1)
}

func TestASlowSpanKeepsItsRecordWhileOthersCycle(t *testing.T) {
	r := newRig(t, Config{Capacity: 2})
	held := r.device.Held()
	r.whole(r.attach(held), "slow", Span{})
	quick := r.attach(r.device.Flowing())
	var stale Span
	for i := range 50 {
		span := r.begin(quick, "quick", stale)
		require.NoError(t, stale.End(), "its record is now the new span's")
		require.Equal(t, 2, r.Stats().Pending)
		require.NoError(t, span.End())
		r.until("the quick span", func() bool { return r.Stats().Completed == uint64(i+1) })
		stale = span
	}
	held.Reach(0, 7*ms)
	r.flush()
	last := r.done()[50]
	assert.Equal(t, "slow", last.Name)
	assert.Equal(t, 7*ms, last.Duration)
	assert.LessOrEqual(t, r.device.Calls(eventtest.Create), 2*2+2, "events are used again")
}

func TestAnyOrderOfWorkDeliversEachSpanOnceAndRightly(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t, Config{Interval: MinInterval})
		var queues []*eventtest.Queue
		var streams []*Stream
		for range 3 {
			q := r.device.Held()
			queues, streams = append(queues, q), append(streams, r.attach(q))
		}
		type open struct {
			span          Span
			stream, first int
		}
		var (
			opens           []open
			queued, reached [3]int
			want            = map[uint64]time.Duration{}
		)
		end := func(i int) {
			o := opens[i]
			require.NoError(rt, o.span.End())
			want[o.span.ID()] = time.Duration(queued[o.stream]-o.first) * ms
			queued[o.stream]++
			opens = slices.Delete(opens, i, i+1)
		}
		for range rapid.IntRange(1, 60).Draw(rt, "steps") {
			s := rapid.IntRange(0, 2).Draw(rt, "stream")
			pick := rapid.IntRange(-1, len(opens)-1).Draw(rt, "span")
			switch action := rapid.IntRange(0, 2).Draw(rt, "action"); {
			case action == 0 && pick >= 0:
				end(pick)
			case action == 1 && reached[s] < queued[s]:
				queues[s].Reach(ms)
				reached[s]++
			default:
				var parent Span
				if pick >= 0 {
					parent = opens[pick].span
				}
				opens = append(opens, open{r.begin(streams[s], "", parent), s, queued[s]})
				queued[s]++
			}
		}
		for len(opens) > 0 {
			end(0)
		}
		for _, q := range queues {
			q.Flow()
		}
		require.NoError(rt, r.Shutdown(t.Context()))
		for _, result := range r.done() {
			require.Equal(rt, want[result.ID], result.Duration)
			delete(want, result.ID)
			if result.Parent != 0 {
				require.Contains(rt, want, result.Parent, "the parent came first")
			}
		}
		require.Empty(rt, want)
		require.Zero(rt, r.Stats().Events)
	})
}

func TestAParentWaitsForAChildOnAnotherStream(t *testing.T) {
	r := newRig(t, Config{})
	held := r.device.Held()
	parent := r.begin(r.attach(r.device.Flowing()), "parent", Span{})
	child := r.begin(r.attach(held), "child", parent)
	require.NoError(t, parent.End())
	r.flush() // the child has not ended, so Flush waits for neither span
	require.NoError(t, child.End())
	r.caughtUp()
	assert.Empty(t, r.done())
	held.Flow()
	r.flush()
	assert.Equal(t, []string{"child", "parent"}, r.names())
}

func TestAParentOfAnotherPollerIsRefused(t *testing.T) {
	r, other := newRig(t, Config{}), newRig(t, Config{})
	parent := other.begin(other.attach(other.device.Flowing()), "parent", Span{})
	_, err := r.attach(r.device.Flowing()).Begin(r.spec("child", parent))
	assert.ErrorIs(t, err, ErrForeignParent)
}

func TestAFullPoolCountsWhatItDrops(t *testing.T) {
	r := newRig(t, Config{Capacity: 4})
	q := r.device.Held()
	s := r.attach(q)
	for range 4 {
		r.whole(s, "kept", Span{})
	}
	for range 3 {
		span, err := s.Begin(r.spec("dropped", Span{}))
		require.ErrorIs(t, err, driver.ErrLost)
		require.NoError(t, span.End())
	}
	q.Flow()
	err := r.Flush(t.Context())
	require.ErrorIs(t, err, driver.ErrLost)
	assert.ErrorContains(t, err, "3 dropped or failed")
	assert.EqualValues(t, 3, r.Stats().Dropped)
	r.whole(s, "kept", Span{})
	r.flush()
	assert.Equal(t, slices.Repeat([]string{"kept"}, 5), r.names())
}

func TestAPollTakesFewQueriesHoweverFarTheStreamHasCome(t *testing.T) {
	r := newRig(t, Config{})
	q := r.device.Held()
	defer q.Close()
	marks := make([]mark, batchSize)
	for i := range marks {
		event, err := q.Record(nil)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, event.Destroy()) })
		marks[i].pooledEvent = &pooledEvent{event: event}
	}
	for want := range batchSize + 1 {
		before := r.device.Calls(eventtest.Query)
		reached, err := countReached(marks)
		require.NoError(t, err)
		require.Equal(t, want, reached)
		require.LessOrEqual(t, r.device.Calls(eventtest.Query)-before, 2+7)
		if want < batchSize {
			q.Reach(ms)
		}
	}
}

func TestThePollerSleepsWhenNothingIsPending(t *testing.T) {
	r := newRig(t, Config{Interval: MinInterval})
	s := r.attach(r.device.Flowing())
	r.whole(s, "done", Span{})
	r.begin(s, "open, with its start reached", Span{})
	r.until("sleep", r.sleeping)
	polls := r.pollCount()
	assert.Never(t, func() bool { return r.pollCount() != polls }, 30*ms, ms)
}

func TestFlushDoesNotWaitOutALongInterval(t *testing.T) {
	r := newRig(t, Config{Interval: time.Hour})
	q := r.device.Held()
	s := r.attach(q)
	for range 3 {
		r.whole(s, "copy", Span{})
		flushed := r.startFlush()
		r.caughtUp()
		q.Reach(0, ms)
		require.NoError(t, <-flushed)
	}
	assert.Len(t, r.done(), 3)
}
