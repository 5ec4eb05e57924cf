//go:build linux

package counters_test

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
)

// footprint is what a process holds.
type footprint struct {
	heap, goroutines, threads, descriptors int
}

func measure(t *testing.T) footprint {
	t.Helper()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	entries := func(dir string) int {
		list, err := os.ReadDir(dir)
		require.NoError(t, err)
		return len(list)
	}
	return footprint{int(memory.HeapAlloc), runtime.NumGoroutine(), entries("/proc/self/task"), entries("/proc/self/fd")}
}

// staysFlat runs a hundredth of the work to warm up, and then the rest. The
// slack allows for workers that are just ending and for the scheduler's own
// threads. It is far below one byte for each step of the longer test.
func staysFlat(t *testing.T, steps int, work func(steps int)) {
	t.Helper()
	if testing.Short() {
		steps /= 50
	}
	work(steps / 100)
	before := measure(t)
	work(steps - steps/100)
	after := measure(t)
	t.Logf("%d steps: %+v, then %+v", steps, before, after)
	assert.Less(t, after.heap, before.heap+1<<20)
	assert.LessOrEqual(t, after.goroutines, before.goroutines+4)
	assert.LessOrEqual(t, after.threads, before.threads+runtime.GOMAXPROCS(0)+4)
	assert.Equal(t, before.descriptors, after.descriptors)
}

func TestUnreadDispatchesTakeNoMemory(t *testing.T) {
	r := newRig(t, counters.Intercept)
	set := r.start()
	var launched uint64
	staysFlat(t, 10_000_000, func(steps int) {
		for step := range steps {
			if err := r.gpu.Launch(oneWave); err != nil {
				t.Fatal(err)
			}
			launched++
			if step%1000 == 999 {
				r.run() // or emu's own queue would be measured
			}
		}
		// Records that emu has yet to deliver do take memory. Peek only looks.
		for pending := 1; pending > 0; runtime.Gosched() {
			var err error
			_, pending, err = set.Peek()
			require.NoError(t, err)
		}
	})
	r.gives(launched)(set.Stop(r.ctx))
}

func TestSetLifeCyclesLeaveNothingBehind(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		r := newRig(t, mode)
		staysFlat(t, 100_000, func(steps int) {
			for step := range steps {
				set := r.set([]string{"SQ_WAVES", "GRBM_COUNT"}[step%2])
				if mode == counters.Intercept && step%10 == 0 {
					require.NoError(t, set.SetScope(counters.ThreadScope))
				}
				require.NoError(t, set.Start(r.ctx))
				r.run(oneWave)
				if values, err := set.Stop(r.ctx); err != nil || values[0].Uint64() != 1 {
					t.Fatal(values, err)
				}
				if step%2 == 0 { // a stopped set need not be closed
					require.NoError(t, set.Close())
				}
			}
		})
	})
}
