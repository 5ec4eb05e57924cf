package plugin

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/gpuevent/eventtest"
)

const ms = time.Millisecond

// rig plays NCCL, as rank 0 of 4, on one stream that moves only when the test says so.
type rig struct {
	*Plugin
	t       *testing.T
	device  *eventtest.Device
	queue   *eventtest.Queue
	context Handle
	mask    Type

	lock    sync.Mutex // covers the fields below
	printed strings.Builder
	watches int
}

// shared lets the plugin attach and close one queue any number of times.
type shared struct{ gpuevent.Queue }

func (shared) Close() error { return nil }

func (r *rig) CurrentQueue(uintptr) (gpuevent.Queue, error) { return shared{r.queue}, nil }
func (*rig) TimerTick() (float64, error)                    { return 10, nil }

func (r *rig) Write(text []byte) (int, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.printed.Write(text)
}

func (r *rig) stderr() string {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.printed.String()
}

func (r *rig) watch(change int) error {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.watches += change
	return nil
}

func getenv(entries ...string) func(string) string {
	return func(name string) (value string) {
		for _, entry := range entries {
			if text, found := strings.CutPrefix(entry, name+"="); found {
				value = text
			}
		}
		return value
	}
}

func newRig(t *testing.T, adjust func(*settings), env ...string) *rig {
	s, problems := readSettings(getenv(env...))
	require.Empty(t, problems)
	s.dir, s.period, s.drain = t.TempDir(), ms, time.Minute
	if adjust != nil {
		adjust(&s)
	}
	before := goleak.IgnoreCurrent()
	r := &rig{t: t, device: eventtest.New(t)}
	r.queue = r.device.Held()
	r.Plugin = start(Host{
		Print: func(line string) { fmt.Fprintln(r, "wavecount:", line) }, GPU: func() (GPU, error) { return r, nil },
		WatchCaptures: func() (func() error, error) { return func() error { return r.watch(-1) }, r.watch(1) },
	}, s)
	r.context, r.mask = r.Init(Communicator{Interface: 6, ID: 7, Ranks: 4})
	t.Cleanup(func() {
		r.queue.Flow()
		r.Close()
		assert.NoError(t, r.queue.Close())
		assert.Zero(t, r.watches)
		assert.Zero(t, len(r.comms)+len(r.groups)+len(r.spans)+len(r.channels)+len(r.capturing), "handles were leaked")
		goleak.VerifyNone(t, before)
	})
	return r
}

// raise starts and stops an event.
func (r *rig) raise(e Event) Handle {
	handle := r.Start(r.context, &e)
	if handle&WantsStop != 0 {
		r.Stop(handle)
	}
	return handle
}

func allReduce(sequence uint64) Event {
	return Event{Type: Coll, Func: "AllReduce", Datatype: "ncclFloat32", Count: 250_000, Sequence: sequence, Channels: 2}
}

func send(peer int) Event {
	return Event{Type: P2p, Func: "Send", Datatype: "Unknown", Count: 1000, Peer: peer, Channels: 1}
}

// announce raises a Group with its calls, and returns the last call's handle.
func (r *rig) announce(api Handle, calls ...Event) (last Handle) {
	group := r.Start(r.context, &Event{Type: Group})
	for _, e := range calls {
		e.Group, e.Parent = group, r.raise(Event{Type: CollAPI, Parent: api, Captured: api.captured()})
		last = r.raise(e)
	}
	r.Stop(group)
	return last
}

// call raises all the events of one kernel, in the usual order.
func (r *rig) call(calls ...Event) Handle {
	api := r.raise(Event{Type: GroupAPI})
	r.raise(Event{Type: KernelLaunch, Parent: api})
	return r.announce(api, calls...)
}

func (r *rig) onDisk() collective.Rank {
	ranks, err := collective.Load(r.settings.dir)
	require.NoError(r.t, err)
	if len(ranks) == 0 {
		return collective.Rank{}
	}
	return ranks[0]
}

// until waits for the record on disk to meet a condition, with no help from Finalize.
func (r *rig) until(condition func(collective.Rank) bool) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return condition(r.onDisk()) }, time.Minute, ms)
}

func (r *rig) untilProgress(enqueued, started, finished uint64) {
	r.t.Helper()
	r.until(func(rank collective.Rank) bool {
		if len(rank.Operations) == 0 {
			return false
		}
		p := rank.Operations[0].Progress
		return p.Enqueued.Count == enqueued && p.Started.Count == started && p.Finished.Count == finished
	})
}

func (r *rig) finish() (collective.Rank, []collective.Span) {
	r.queue.Flow()
	r.Finalize(r.context)
	rank := r.onDisk()
	spans, err := rank.Spans()
	require.NoError(r.t, err)
	return rank, spans
}

func TestProgressReachesTheDiskStageByStage(t *testing.T) {
	r := newRig(t, nil)
	r.call(allReduce(0))
	r.call(allReduce(1))
	r.untilProgress(2, 0, 0)
	r.queue.Reach(0)
	r.untilProgress(2, 1, 0)
	r.queue.Reach(5*ms, 0)
	r.untilProgress(2, 2, 1)
	assert.False(t, r.onDisk().Ended)
	r.queue.Reach(3 * ms)
	r.untilProgress(2, 2, 2)
	require.Eventually(t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.changed != worker.Cond{} // a Cond is zero unless somebody waits on it
	}, time.Minute, ms, "an idle writer sleeps")
}

func TestCallsThatShareAKernelCountItsTimeOnce(t *testing.T) {
	r := newRig(t, nil)
	r.call(allReduce(0), allReduce(1), send(1))
	r.queue.Reach(0, 2*ms)
	rank, spans := r.finish()
	reduce, sent := rank.Operations[0], rank.Operations[1]
	assert.Equal(t, []time.Duration{2 * ms, 4 * ms, 2 * ms}, []time.Duration{reduce.Busy, reduce.Latency.Sum, sent.Busy})
	assert.Equal(t, []uint64{2_000_000, 1000}, []uint64{reduce.TimedBytes, sent.TimedBytes})
	require.Len(t, spans, 4)
	assert.Equal(t, new(1), spans[3].Peer)
}

func TestLaunchesAndGroupsPairInEitherOrder(t *testing.T) {
	for _, order := range []string{"LGLG", "LLGG", "GGLL", "GLLG"} {
		for _, oneAPIGroup := range []bool{true, false} {
			t.Run(fmt.Sprint(order, oneAPIGroup), func(t *testing.T) {
				r := newRig(t, nil)
				apis := []Handle{r.raise(Event{Type: GroupAPI}), r.raise(Event{Type: GroupAPI})}
				if oneAPIGroup {
					apis[1] = apis[0]
				}
				launches, groups := 0, 0
				for _, step := range order {
					if step == 'L' {
						r.raise(Event{Type: KernelLaunch, Parent: apis[launches]})
						launches++
					} else {
						r.announce(apis[groups], []Event{allReduce(0), send(1)}[groups])
						groups++
					}
				}
				r.queue.Reach(0, 3*ms, 0, 7*ms)
				rank, _ := r.finish()
				assert.Equal(t, []time.Duration{3 * ms, 7 * ms}, []time.Duration{rank.Operations[0].Busy, rank.Operations[1].Busy})
			})
		}
	}
}

func TestAKernelMayFinishBeforeItsCallsAreAnnounced(t *testing.T) {
	r := newRig(t, nil)
	api := r.raise(Event{Type: GroupAPI})
	r.raise(Event{Type: KernelLaunch, Parent: api})
	r.queue.Reach(0, 4*ms)
	require.NoError(t, r.poller.Flush(t.Context()))
	r.announce(api, allReduce(0))
	rank, _ := r.finish()
	assert.Equal(t, 4*ms, rank.Operations[0].Busy)
}

func TestHalvesThatNeverPairDoNotPileUp(t *testing.T) {
	r := newRig(t, nil)
	r.queue.Flow()
	for i := range uint64(20) {
		r.announce(r.raise(Event{Type: GroupAPI}), allReduce(i))
		r.raise(Event{Type: KernelLaunch, Parent: r.raise(Event{Type: GroupAPI})})
		require.NoError(t, r.poller.Flush(t.Context()))
	}
	r.mu.Lock()
	c := r.comms[r.context]
	assert.Equal(t, 1, len(c.lackingCalls)+len(c.lackingLaunch)+len(c.inFlight))
	r.mu.Unlock()
	rank, _ := r.finish()
	assert.EqualValues(t, 20, rank.Operations[0].Lost)
}

func TestNullParentsAndNamesStillCount(t *testing.T) {
	r := newRig(t, nil)
	r.raise(allReduce(0))
	r.raise(Event{Type: KernelLaunch})
	r.raise(allReduce(1))
	r.raise(Event{Type: Coll, Count: 5, Datatype: "ncclFloat4"})
	rank, _ := r.finish()
	reduce, unnamed := rank.Operations[0], rank.Operations[1]
	assert.Equal(t, []uint64{2, 1, 1}, []uint64{reduce.Calls, reduce.Progress.Unobserved, reduce.Latency.Count})
	assert.Equal(t, []uint64{1, 1, 0}, []uint64{unnamed.Calls, unnamed.Unsized, unnamed.Bytes})
}

func TestACapturedCallIsNotCountedButItsReplaysAre(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := newRig(t, nil)
	api := r.Start(r.context, &Event{Type: GroupAPI, Captured: true})
	r.raise(Event{Type: KernelLaunch, Parent: api})
	r.announce(api, allReduce(0))
	r.raise(Event{Type: CeColl, Func: "AllGather", Parent: r.raise(Event{Type: CollAPI, Parent: api, Captured: true})})
	r.Stop(api)
	for range 3 {
		r.announce(api, allReduce(0))
	}
	rank, _ := r.finish()
	gather, reduce := rank.Operations[0], rank.Operations[1]
	assert.Equal(t, []uint64{1, 0}, []uint64{gather.Captured, gather.Calls})
	assert.Equal(t, []uint64{1, 3, 3, 0}, []uint64{reduce.Captured, reduce.Calls, reduce.Progress.Unobserved, reduce.Lost})
	assert.Zero(t, r.device.Calls(eventtest.Record))
}

func TestChannelsTimeACallFromItsFirstStartToItsLastStop(t *testing.T) {
	r := newRig(t, nil, maskVariable+"=64")
	channel := func(call Handle, id int, timer uint64) Handle {
		return r.Start(r.context, &Event{Type: KernelCh, Parent: call, Channel: id, Timer: timer})
	}
	first, second := r.announce(0, allReduce(0)), r.announce(0, allReduce(1))
	r.StopChannel(channel(first, 0, 1000), 1200)
	r.untilProgress(2, 1, 0)
	a, b := channel(second, 0, 5000), channel(second, 1, 5000)
	r.Stop(a) // with no timer
	r.StopChannel(b, 6000)
	r.untilProgress(2, 2, 1)
	r.StopChannel(channel(first, 1, 900), 1100)
	assert.Zero(t, channel(first, 2, 0), "one more than was announced")

	rank, spans := r.finish()
	assert.True(t, rank.Operations[0].Estimated)
	whole := spans[len(spans)-1]
	assert.Equal(t, 3000*time.Nanosecond, whole.Duration, "300 steps of 10 ns")
	assert.False(t, whole.Estimated)
	assert.Zero(t, r.device.Calls(eventtest.Record))
}

func TestCopyEngineTiming(t *testing.T) {
	for _, timing := range []string{"gpu", "CPU"} {
		r := newRig(t, nil, timingVariable+"="+timing)
		whole := r.Start(r.context, &Event{Type: CeColl, Func: "AlltoAll", Datatype: "ncclBfloat16", Count: 10})
		r.raise(Event{Type: CeSync, Parent: whole})
		r.raise(Event{Type: CeBatch, Parent: whole, Bytes: 60})
		r.Stop(whole)
		rank, spans := r.finish()
		require.Len(t, spans, 3)
		assert.Equal(t, []string{"Sync", "Batch", "AlltoAll/CE"}, []string{spans[0].Name, spans[1].Name, spans[2].Name})
		assert.Equal(t, []uint64{60, 10 * 2 * 4}, []uint64{spans[1].Bytes, spans[2].Bytes})
		assert.Equal(t, timing == "CPU", rank.Operations[0].Estimated)
		assert.Equal(t, timing == "gpu", spans[2].Duration == 5*ms)
	}
}

func TestEachFlagBuysItsOwnWork(t *testing.T) {
	for value, want := range map[string]driver.Flags{
		"off": 0, "spans": driver.Spans, "progress": driver.Progress, "progress, spans": driver.Spans | driver.Progress, "": driver.Spans | driver.Progress,
	} {
		t.Run(value, func(t *testing.T) {
			r := newRig(t, nil, featuresVariable+"="+value)
			require.Equal(t, want, driver.Flags(r.flags.Load()))
			spans, progress := want&driver.Spans != 0, want&driver.Progress != 0
			assert.Equal(t, want != 0, r.mask != 0)
			assert.Equal(t, spans, r.mask&CeSync != 0)
			r.call(allReduce(0))
			rank, trace := r.finish()
			assert.Equal(t, want != 0, r.device.Calls(eventtest.Record) > 0)
			assert.Equal(t, spans, r.device.Calls(eventtest.Elapsed) > 0)
			assert.Equal(t, spans, len(trace) > 0)
			if want == 0 {
				assert.Zero(t, rank)
				assert.Zero(t, r.serial.Load(), "not even a handle was made")
				return
			}
			o := rank.Operations[0]
			assert.EqualValues(t, 1, o.Calls)
			assert.Equal(t, spans, o.Latency.Count == 1)
			assert.Equal(t, progress, o.Progress != nil && o.Progress.Finished.Count == 1)
		})
	}
}

func TestCUPTIIsTakenOnlyOnRequest(t *testing.T) {
	for value, want := range map[string]int{"": 0, "0": 0, "1": 1} {
		t.Run(value, func(t *testing.T) { assert.Equal(t, want, newRig(t, nil, cuptiVariable+"="+value).watches) })
	}
}

func TestFullPoolsAreCountedAndToldOnce(t *testing.T) {
	r := newRig(t, func(s *settings) { s.poller.Capacity, s.traceSpans = 3, 4 })
	for i := range uint64(10) {
		r.call(allReduce(i))
	}
	rank, spans := r.finish()
	o := rank.Operations[0]
	assert.Equal(t, []uint64{10, 10_000_000, 7, 3}, []uint64{o.Calls, o.Bytes, o.Lost, o.Latency.Count})
	assert.Len(t, spans, 4)
	assert.EqualValues(t, 2, rank.OmittedSpans)
	assert.Equal(t, 1, strings.Count(r.stderr(), "dropped"))
}

func TestCallsAndStreamsPastTheirLimits(t *testing.T) {
	r := newRig(t, func(s *settings) { s.drain = 0 }, maskVariable+"=64")
	for i := range uint64(maxInFlight + 1) {
		require.Equal(t, i < maxInFlight, r.raise(allReduce(i)) != 0)
	}
	r.until(func(rank collective.Rank) bool { return len(rank.Operations) > 0 && rank.Operations[0].Lost == 1 })
	r.Close()

	r = newRig(t, nil)
	for i := range uint64(maxStreams + 10) {
		api := r.raise(Event{Type: GroupAPI})
		r.raise(Event{Type: KernelLaunch, Parent: api, Stream: uintptr(100 + i)})
		r.announce(api, allReduce(i))
	}
	r.mu.Lock()
	assert.Len(t, r.comms[r.context].streams, 10)
	r.mu.Unlock()
	r.queue.Flow()
	r.untilProgress(maxStreams+10, maxStreams+10, maxStreams+10)
}

func TestAFailedQueryLosesTheCallAndIsTold(t *testing.T) {
	r := newRig(t, nil)
	r.device.SetHook(func(call string) error {
		if call == eventtest.Query {
			return errors.New("the GPU fell off the bus")
		}
		return nil
	})
	r.call(allReduce(0))
	rank, spans := r.finish()
	assert.EqualValues(t, 1, rank.Operations[0].Lost)
	assert.Empty(t, spans)
	assert.Contains(t, rank.Problems[0], "fell off the bus")
}

func TestTheWatchdogNamesTheCallAndKeepsFollowingIt(t *testing.T) {
	r := newRig(t, nil, timeoutVariable+"=20ms")
	end := eventtest.Capture(t)
	r.call(allReduce(41))
	r.call(allReduce(42))
	assert.Never(t, func() bool { return r.stderr() != "" }, 60*ms, 5*ms, "time in a capture does not count")
	end()
	require.Eventually(t, func() bool { return r.stderr() != "" }, time.Minute, ms)
	assert.Contains(t, r.stderr(), "rank 0 of communicator 0x0000000000000007 has waited 20ms for AllReduce sequence 41")
	wait := r.onDisk().Wait
	assert.True(t, wait.TimedOut && !wait.Over)

	rank, _ := r.finish()
	assert.True(t, rank.Wait.Over)
	assert.EqualValues(t, 2, rank.Operations[0].Progress.Finished.Count)
	assert.Equal(t, 1, strings.Count(r.stderr(), "sequence 41"))
}

func TestFinalizeGivesUpOnWorkThatHangs(t *testing.T) {
	r := newRig(t, func(s *settings) { s.drain = ms })
	r.call(allReduce(0))
	open := r.Start(r.context, &Event{Type: CeColl, Func: "AllGather"})
	r.Finalize(r.context)
	rank := r.onDisk()
	assert.True(t, rank.Ended)
	assert.Equal(t, []uint64{1, 1}, []uint64{rank.Operations[0].Lost, rank.Operations[1].Lost})
	assert.Zero(t, r.poller.Stats().Events)

	r.Stop(open)
	r.Finalize(r.context)
	assert.Zero(t, r.call(allReduce(1)))
	r.Close()
	handle, mask := r.Init(Communicator{Interface: 6, Ranks: 1})
	assert.Zero(t, handle)
	assert.Zero(t, mask)
}

func TestCommunicatorsComeAndGoOnManyThreads(t *testing.T) {
	r := newRig(t, nil)
	var group sync.WaitGroup
	for range 8 {
		own := &rig{Plugin: r.Plugin, t: t}
		group.Go(func() {
			for range 4 {
				own.context, _ = r.Init(Communicator{Interface: 6, ID: 7, Ranks: 4})
				for i := range uint64(50) {
					own.call(allReduce(i))
				}
				r.Finalize(own.context)
			}
		})
	}
	r.queue.Flow()
	group.Wait()
	ranks, err := collective.Load(r.settings.dir)
	require.NoError(t, err)
	finished := 0
	for _, rank := range ranks {
		for _, o := range rank.Operations {
			finished += int(o.Progress.Finished.Count)
		}
	}
	assert.Equal(t, 8*4*50, finished)
}
