//go:build linux && amd64

package rocprof_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/multi"
)

// With this environment all streams share one queue. That has room for about 40 counted kernels,
// and 255 more can wait in front of it, where the SDK does not see them.
var oneSmallQueue = []string{"GPU_MAX_HW_QUEUES=1", "ROC_AQL_QUEUE_SIZE=256"}

// overflowing is a number of launches that overfills such a queue, and yet does not block.
const overflowing = 100

// Eight threads share HIP's four queues, and whichever rings a doorbell submits the others'
// kernels.
func TestEachKernelIsCreditedToTheThreadThatLaunchedIt(t *testing.T) {
	onEachROCm(t, amdtest.Machine{Env: []string{amdtest.Yield.Env(1)}}, func(r rig, _ amdtest.Machine) {
		const threads, launches = 8, 4
		p := r.plain()
		var sets [threads]*counters.EventSet
		var streams [threads]uintptr
		for i := range threads {
			sets[i], streams[i] = r.set("SQ_WAVES"), p.newStream()
			require.NoError(r, sets[i].SetScope(counters.ThreadScope))
		}
		require.NoError(r, multi.Each(threads, func(i int) error {
			for round := range amdtest.Size(60, 1000) {
				err := sets[i].Start(r.ctx)
				for range launches {
					err = multi.Join(err, p.tryLaunch(p.work, streams[i], i+1, p.unused))
				}
				values, stopErr := sets[i].Stop(r.ctx)
				if err := multi.Join(err, stopErr); err != nil {
					return err
				}
				if got, want := values[0].Uint64(), uint64(launches*(i+1)); got != want {
					return fmt.Errorf("thread %d counted %d waves in round %d, and launched %d", i, got, round, want)
				}
			}
			return nil
		}))
	})
}

// waysToLaunch returns a function for each kind of HIP call that runs kernels on the stream.
func waysToLaunch(p *plain, stream uintptr) map[string]func() error {
	const size, deviceToDevice = 1 << 12, 3
	from, to := createInHIP(p.rig, "hipMalloc", size), createInHIP(p.rig, "hipMalloc", size)
	require.Zero(p, callHIP(p.rig, "hipStreamBeginCapture", stream, 0))
	p.launch(stream, 3, 5)
	captured, err := p.hip.GetLast("hipStreamEndCapture", stream)
	require.NoError(p, err)
	graph := createInHIP(p.rig, "hipGraphInstantiate", captured, 0, 0, 0)

	call := func(name string, args ...uintptr) func() error {
		return func() error { return p.hip.Call(name, args...) }
	}
	arguments := p.unused.arguments
	return map[string]func() error{
		"module":      call("hipModuleLaunchKernel", p.work, 7, 1, 1, 64, 1, 1, 0, stream, arguments, 0),
		"ext":         call("hipExtModuleLaunchKernel", p.work, 11*64, 1, 1, 64, 1, 1, 0, stream, arguments, 0, 0, 0, 0),
		"cooperative": call("hipModuleLaunchCooperativeKernel", p.work, 13, 1, 1, 64, 1, 1, 0, stream, arguments),
		"graph":       call("hipGraphLaunch", graph, stream),
		"memset":      call("hipMemsetAsync", to, 1, size, stream),
		"copy":        call("hipMemcpyAsync", to, from, size, deviceToDevice, stream),
	}
}

// Each launch is made into a queue that another thread has overfilled. HSA's own thread submits it
// later, after the set's Stop has begun.
func TestEveryWayOfLaunchingIsCreditedAndWaitedFor(t *testing.T) {
	onEachROCm(t, amdtest.Machine{Env: oneSmallQueue}, func(r rig, _ amdtest.Machine) {
		p := r.plain()
		stream, others := p.newStream(), p.newStream()
		for name, launch := range waysToLaunch(p, stream) {
			// The GPU says what the call runs, once HIP has done what it does on first use.
			var want int64
			for range 2 {
				before := amdtest.WavesRun.Get()
				require.NoError(r, launch(), name)
				p.synchronize(stream)
				want = amdtest.WavesRun.Get() - before
			}
			require.Positive(r, want, name)

			own := r.startOwn()
			var blocker flag
			onAnotherThread(func() {
				blocker = p.block(others)
				p.launch(others, overflowing, 1000)
			})
			require.NoError(r, launch(), name)
			onAnotherThread(func() { p.launch(others, 1, 1000) })
			blocker.set()
			assert.Equal(r, []uint64{uint64(want)}, r.counts(own.Stop(r.patiently())), name)
			p.synchronize(others)
		}
	})
}

//go:noinline
func launchFromHere(p *plain, stream uintptr) { p.launch(stream, overflowing, 3) }

func TestTheRowOfAHeldBackKernelSaysWhereItWasLaunched(t *testing.T) {
	onEachROCm(t, amdtest.Machine{Env: oneSmallQueue}, func(r rig, _ amdtest.Machine) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p, set := r.plain(), r.set("SQ_WAVES")
		var rows []counters.Kernel
		require.NoError(r, set.RecordKernels(&counters.KernelOptions{Stacks: true, Handle: func(k counters.Kernel) { rows = append(rows, k) }}))
		require.NoError(r, set.Start(r.ctx))
		// These regions count only the CPU, so ending one does not wait for the GPU.
		regions := r.set("perf:::task-clock").NewRegions(counters.RegionOptions{})

		stream := p.newStream()
		blocker := p.block(stream)
		require.NoError(r, regions.Do(r.ctx, "held", func() error { launchFromHere(p, stream); return nil }))
		_, pending, err := set.Peek()
		require.NoError(r, err)
		assert.Equal(r, 1+overflowing, pending)
		blocker.set()
		assert.Equal(r, []uint64{1 + 3*overflowing}, r.counts(set.Stop(r.ctx)))
		require.NoError(r, regions.Close())

		rows = slices.DeleteFunc(rows, func(k counters.Kernel) bool { return k.Name == "await" })
		require.Len(r, rows, overflowing)
		for _, k := range rows {
			require.Equal(r, []string{"work", "held"}, []string{k.Name, k.Region})
			require.EqualValues(r, thread.ID(), k.Thread)
			require.Equal(r, [3]uint64{3 * 64, 1, 1}, k.Grid)
			require.Equal(r, [3]uint32{64, 1, 1}, k.Workgroup)
			require.Equal(r, rows[0].Stream, k.Stream)
			require.True(r, slices.ContainsFunc(k.Stack, func(pc uintptr) bool {
				return strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), ".launchFromHere")
			}), "the stack is the launcher's")
		}
	})
}

func TestDispatchFromAnotherThread(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{Env: []string{"AMD_DIRECT_DISPATCH=0"}}, func(t *testing.T, m amdtest.Machine) {
		intercepting(t, m, func(r rig) {
			s, all, own := r.stream(0), r.start("SQ_WAVES"), r.startOwn()
			r.run(s, 3)
			r.expect(all, 3*waves)
			_, err := own.Stop(r.ctx)
			assert.ErrorIs(r, err, counters.ErrUnattributed)
			assert.Contains(r, r.gpus()[0].Warnings[0], "AMD_DIRECT_DISPATCH")
		}, counters.WithErrorHandler(func(error) {}))
	})
}
