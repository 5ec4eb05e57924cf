//go:build linux && amd64

package rocprof_test

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

func TestStopCountsTheKernelsThatAFullQueueHoldsBack(t *testing.T) {
	m := amdtest.Machine{Env: []string{"ROC_AQL_QUEUE_SIZE=256", amdtest.KernelMicroseconds.Env(200)}}
	onEachROCm(t, m, func(r rig, _ amdtest.Machine) {
		p, set, launches := r.plain(), r.start("SQ_WAVES"), amdtest.Size(1000, 4000)
		p.launch(p.newStream(), launches, 1)
		assert.Equal(r, []uint64{uint64(launches)}, r.counts(set.Stop(r.ctx)))
	})
}

func TestHeldBackKernelsFallOnTheRightSideOfEachCut(t *testing.T) {
	amdtest.OnEach(t, amdtest.Machine{Env: oneSmallQueue}, func(t *testing.T, m amdtest.Machine) {
		intercepting(t, m, func(r rig) {
			p, whole, reset := r.plain(), r.start("SQ_WAVES"), r.start("SQ_WAVES")
			stream := p.newStream()
			blocker := p.block(stream)
			p.launch(stream, overflowing, 1)

			_, err := whole.Read(r.briefly())
			require.ErrorIs(r, err, context.DeadlineExceeded)
			var pending *counters.PendingError
			require.ErrorAs(r, err, &pending)
			assert.Equal(r, 1+overflowing, pending.Count)

			// The new event changes the counters that the waiting kernels will be counted with.
			p.launch(stream, 1, 1)
			later := r.start("GRBM_GUI_ACTIVE", "SQ_WAVES")
			p.launch(stream, 1, 1000)
			require.NoError(r, reset.Reset(r.ctx))
			p.launch(stream, 1, 2000)
			blocker.set()
			r.expect(whole, 1+overflowing+1+3000)
			r.expect(reset, 2000)
			assert.EqualValues(r, 3000, r.counts(later.Stop(r.ctx))[1])
		})
	}, amdtest.ROCm64, amdtest.ROCm70, amdtest.ROCm72)
}

func TestQueuesComeAndGo(t *testing.T) {
	onEachROCm(t, amdtest.Machine{}, func(r rig, _ amdtest.Machine) {
		p, own := r.plain(), r.startOwn()
		for round := range uint64(20) {
			stream := newStreamWithOwnQueue(r)
			p.launch(stream, 2, 1)
			p.synchronize(stream)
			require.Zero(r, callHIP(r, "hipStreamDestroy", stream))
			r.expect(own, 2*(round+1))
		}
	})
}

// Go has one processor, and this test keeps it without a break while the GPU works through a queue.
func TestKernelsRunWhileGoCannot(t *testing.T) {
	m := amdtest.Machine{Env: append([]string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"}, oneSmallQueue...)}
	onEachROCm(t, m, func(r rig, _ amdtest.Machine) {
		p, set := r.plain(), r.start("SQ_WAVES")
		stream, finished := p.newStream(), p.newFlag()
		blocker := p.block(stream)
		p.launch(stream, overflowing, 1)
		require.NoError(r, p.tryLaunch(p.post, stream, 1, finished))

		runtime.Gosched()
		require.True(r, setAndSpin(blocker, finished), "the GPU waited for Go")
		r.expect(set, overflowing+2)
	})
}

func TestAReadWithNothingToWaitForDoesNotAllocate(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		r.run(s, 1)
		values, err := set.Read(r.ctx)
		require.NoError(r, err)
		assert.Zero(r, testing.AllocsPerRun(100, func() { values, err = set.ReadInto(r.ctx, values) }))
		assert.NoError(r, err)
	})
}

// With no set running, nothing but the launches themselves keeps the record of them from growing.
func TestLaunchesBetweenSetsLeaveNothingBehind(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		p := r.plain()
		require.NoError(r, r.start("SQ_WAVES").Close())
		resident := func() int {
			for range 30 {
				p.launch(0, 1000, 1)
				p.synchronize(0)
			}
			debug.FreeOSMemory()
			sizes, err := os.ReadFile("/proc/self/statm")
			require.NoError(r, err)
			pages, err := strconv.Atoi(strings.Fields(string(sizes))[1])
			require.NoError(r, err)
			return pages * os.Getpagesize()
		}
		before := resident()
		assert.Less(r, resident()-before, 4<<20, "each launch that is never read takes 272 bytes")
		countOnce(r)
	})
}
