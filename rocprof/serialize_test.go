//go:build linux && amd64

package rocprof_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/multi"
)

// onROCm7 runs body on each ROCm that serializes kernels only while a set runs.
func onROCm7(t *testing.T, m amdtest.Machine, body func(rig)) {
	t.Helper()
	amdtest.OnEach(t, m, func(t *testing.T, m amdtest.Machine) {
		if m.ABI < amdtest.ROCm70 {
			t.Skip("ROCm 6 serializes kernels for the rest of the process")
		}
		intercepting(t, m, body)
	}, amdtest.ROCm70)
}

func TestKernelsRunTogetherWheneverNoSetRuns(t *testing.T) {
	onROCm7(t, amdtest.Machine{GPUs: fourGPUs[:2]}, func(r rig) {
		p := r.plain()
		first, second := p.newStream(), p.newStream()
		p.runPair(first, second)

		here, there := r.start("SQ_WAVES:device=0"), r.start("SQ_WAVES:device=1")
		require.NoError(r, there.Close())
		p.launch(first, 1, 5)
		assert.Equal(r, []uint64{5}, r.counts(here.Stop(r.ctx)))
		p.runPair(first, second)

		r.start("SQ_WAVES:device=0")
		require.NoError(r, r.lib.Close())
		p.runPair(first, second)
	})
}

func TestStartsAndStopsBesideEightLaunchers(t *testing.T) {
	// With these the stand-in is slow to finish with a kernel, and the queues overflow.
	m := amdtest.Machine{Env: []string{amdtest.HandlerMicroseconds.Env(100), "ROC_AQL_QUEUE_SIZE=64"}}
	onEachROCm(t, m, func(r rig, m amdtest.Machine) {
		const launchers, groups = 8, 1000
		p, set := r.plain(), r.set("SQ_WAVES")
		var streams [launchers]uintptr
		for i := range streams {
			streams[i] = p.newStream()
		}

		var begun, returned atomic.Uint64 // how many launch calls have got that far
		var stop atomic.Bool
		launched := make(chan struct{}) // tells a waiting cycle that a launch call has returned
		launch := func(stream uintptr, burst int) (err error) {
			for range burst {
				begun.Add(1)
				err = multi.Join(err, p.tryLaunch(p.work, stream, groups, p.unused))
				returned.Add(1)
				select {
				case launched <- struct{}{}:
				default:
				}
			}
			return multi.Join(err, p.hip.Call("hipStreamSynchronize", stream))
		}
		// A set must count every launch that lies wholly between its Start and its Stop, and none
		// that lies wholly outside them.
		var counted uint64
		cycle := func(ctx context.Context, during int) error {
			outsideBefore := returned.Load()
			if err := set.Start(ctx); err != nil {
				return err
			}
			notInside := begun.Load()
			for returned.Load() < notInside+uint64(during) && !stop.Load() {
				<-launched
			}
			low := max(returned.Load(), notInside) - notInside
			values, err := set.Stop(ctx)
			if err != nil {
				return err
			}
			got, high := values[0].Uint64(), begun.Load()-outsideBefore
			if got%groups != 0 || got/groups < low || got/groups > high {
				return fmt.Errorf("counted %d waves, for %d to %d launches of %d", got, low, high, groups)
			}
			counted += got / groups
			return nil
		}

		cycles := amdtest.Size(100, 1000)
		require.NoError(r, multi.Each(launchers+1, func(i int) (err error) {
			if i == launchers {
				defer stop.Store(true)
				for n := 0; n < cycles && err == nil; n++ {
					err = cycle(r.patiently(), n%8)
				}
				return err
			}
			// A launcher goes on after an error, because a cycle may be waiting for it.
			for !stop.Load() {
				err = multi.Join(err, launch(streams[i], 1+i))
			}
			return err
		}))
		r.Logf("%d Starts and Stops counted %d of %d launches", cycles, counted, begun.Load())
		if m.ABI >= amdtest.ROCm70 {
			p.runPair(streams[0], streams[1])
		}
	})
}

// Start holds back new launches while it waits for the running kernels. Here the running kernel
// waits for one of those launches.
func TestStartDoesNotDeadlockAKernelThatWaitsForALaterOne(t *testing.T) {
	onROCm7(t, amdtest.Machine{}, func(r rig) {
		p, set := r.plain(), r.set("SQ_WAVES")
		first, second := p.newStream(), p.newStream()
		blocker := p.block(first)
		started := make(chan error, 1)
		ctx := r.patiently()
		go func() { started <- set.Start(ctx) }()

		// A Start that gives up shows that the other one has had the time to begin its wait.
		require.ErrorIs(r, r.set("SQ_WAVES").Start(r.briefly()), context.DeadlineExceeded)
		require.NoError(r, p.tryLaunch(p.post, second, 1, blocker))
		require.NoError(r, <-started)
		p.launch(first, 1, 5)
		assert.Equal(r, []uint64{5}, r.counts(set.Stop(r.ctx)))
	})
}

func TestAStartThatGivesUpLeavesKernelsRunningTogether(t *testing.T) {
	onROCm7(t, amdtest.Machine{}, func(r rig) {
		p, set := r.plain(), r.set("SQ_WAVES")
		lasting, first, second := p.newStream(), p.newStream(), p.newStream()
		blocker := p.block(lasting)
		require.ErrorIs(r, set.Start(r.briefly()), context.DeadlineExceeded)
		assert.Equal(r, counters.Stopped, set.State())
		p.runPair(first, second)
		require.NoError(r, r.lib.Close())

		blocker.set()
		countOnce(open(r.T, counters.Intercept))
	})
}

// The kernel outlasts Stop, and ends only when the program goes on.
func TestSerializingEndsAfterAKernelThatStopGaveUpOn(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		p, set := r.plain(), r.start("SQ_WAVES")
		blocker := p.block(0)
		_, err := set.Stop(r.briefly())
		require.ErrorIs(r, err, context.DeadlineExceeded)
		assert.EqualValues(r, 1, amdtest.Counting.Get())

		blocker.set()
		amdtest.Counting.Await(0)
		p.runPair(p.newStream(), p.newStream())
	})
}
