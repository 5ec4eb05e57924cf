package plugin

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/collective"
)

func exchange(peers ...int) (calls []Event) {
	for _, peer := range peers {
		recv := send(peer)
		recv.Func = "Recv"
		calls = append(calls, send(peer), recv)
	}
	return calls
}

func waits(rank collective.Rank) bool { return rank.Wait != nil }

// NCCL runs an AlltoAll as one kernel, whose first calls are to the rank itself.
func TestAStuckExchangeNamesTheAbsentPeer(t *testing.T) {
	r := newRig(t, nil, timeoutVariable+"=10ms")
	r.call(exchange(0, 1, 2, 3)...)
	r.queue.Reach(0)
	r.until(waits)
	ranks := make([]collective.Rank, 4)
	for i := range ranks {
		ranks[i] = r.onDisk()
		ranks[i].Rank = i
	}
	ranks[2].Wait, ranks[2].Operations = nil, nil
	stuck := collective.NewReport(ranks).Communicators[0].Stuck
	require.NotNil(t, stuck)
	assert.Equal(t, []int{2}, stuck.Ranks, stuck.String())
}

// A kernel gives all the calls of a batch the same timers.
func TestCallsThatShareChannelsCountTheirTimeOnce(t *testing.T) {
	r := newRig(t, nil, maskVariable+"=64")
	group := r.Start(r.context, &Event{Type: Group})
	var calls []Handle
	for peer := 1; peer < 4; peer++ {
		e := send(peer)
		e.Group = group
		calls = append(calls, r.raise(e))
	}
	r.Stop(group)
	for _, call := range calls {
		r.StopChannel(r.Start(r.context, &Event{Type: KernelCh, Parent: call, Timer: 1000}), 1100)
	}
	rank, _ := r.finish()
	assert.Equal(t, time.Microsecond, rank.Operations[0].Busy)
}

func TestAReplayDoesNotTakeTheNextSequenceNumber(t *testing.T) {
	r := newRig(t, nil)
	r.queue.Flow()
	api := r.raise(Event{Type: GroupAPI, Captured: true})
	r.call(allReduce(0))
	r.announce(api, allReduce(1)) // NCCL does not advance the number for a replay
	rank, _ := r.finish()
	assert.EqualValues(t, 0, rank.Operations[0].Progress.Enqueued.Last)
}

func TestACaptureIsKnownByItsThreadOnceItsAPIGroupHasStopped(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("threads are told apart on Linux only")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := newRig(t, nil)
	api := r.raise(Event{Type: GroupAPI, Captured: true})
	r.raise(Event{Type: KernelLaunch, Parent: api})
	var replay sync.WaitGroup
	replay.Go(func() { r.announce(api, send(1)) })
	replay.Wait()
	r.announce(api, allReduce(0))
	rank, _ := r.finish()
	reduce, sent := rank.Operations[0], rank.Operations[1]
	assert.Equal(t, []uint64{1, 0, 0, 1}, []uint64{reduce.Captured, reduce.Calls, sent.Captured, sent.Calls})
}

func TestASendWithAnEmptyChannelEndsWithTheNextKernel(t *testing.T) {
	r := newRig(t, nil, maskVariable+"=64")
	run := func(e Event, from, to uint64) {
		r.StopChannel(r.Start(r.context, &Event{Type: KernelCh, Parent: r.announce(0, e), Timer: from}), to)
	}
	short := send(1)
	short.Channels = 2
	run(short, 100, 130)
	r.untilProgress(1, 1, 0)
	run(send(1), 200, 205)
	r.untilProgress(2, 2, 2)
	assert.Equal(t, 350*time.Nanosecond, r.onDisk().Operations[0].Busy)
}
