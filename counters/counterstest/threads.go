package counterstest

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/multi"
)

const launchers = 4

// onNewThread runs f on an OS thread that is never used again.
func onNewThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		f()
	}()
	<-done
}

// testAnyThread makes each call on a different OS thread. The vendors keep state for each thread,
// and a driver must not depend on it, because goroutines move between threads.
func testAnyThread(c *check) {
	set, stream := c.newSet(), c.stream()
	var values []counters.Value
	var err error
	onNewThread(func() { err = set.Start(c.ctx) })
	require.NoError(c.t, err)
	onNewThread(func() { err = launchAndWait(stream, 1) })
	require.NoError(c.t, err)
	onNewThread(func() { values, err = set.Read(c.ctx) })
	c.exactly(1)(values, err)
	c.launch(stream, 1)
	onNewThread(func() { values, err = set.Stop(c.ctx) })
	c.exactly(2)(values, err)
}

// load counts the kernels that several threads have launched, and those known to have finished.
type load struct {
	launched, finished atomic.Uint64
}

// underLoad calls observe without pause while several threads launch, and returns how many kernels
// ran according to [Workload.Tally].
func (c *check) underLoad(observe func(*load) error) int {
	c.t.Helper()
	var streams [launchers]Stream
	for i := range streams {
		streams[i] = c.stream()
	}
	before, err := c.workload.Tally()
	require.NoError(c.t, err)

	var l load
	var stop atomic.Bool
	reads := 0
	require.NoError(c.t, multi.Each(launchers+1, func(i int) error {
		defer stop.Store(true)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if i == launchers {
			// A read with no launch before it proves little, so only reads after a launch are
			// counted.
			for fresh, seen := 0, uint64(0); !stop.Load() && fresh < times(200); reads++ {
				if launched := l.launched.Load(); launched > seen {
					fresh, seen = fresh+1, launched
				}
				if err := observe(&l); err != nil {
					return err
				}
			}
			return nil
		}
		for !stop.Load() {
			burst := 1 + i
			l.launched.Add(uint64(burst))
			if err := launchAndWait(streams[i], burst); err != nil {
				return err
			}
			l.finished.Add(uint64(burst))
		}
		return nil
	}))

	after, err := c.workload.Tally()
	require.NoError(c.t, err)
	require.Equal(c.t, l.launched.Load(), after-before, "every launch must run")
	c.t.Logf("%d kernels from %d threads, beside %d reads", after-before, launchers, reads)
	return int(after - before)
}

// readWithinBounds reads the waves and adds them to base. It checks that this total includes every
// kernel that had finished before the read, and no more than had been launched by its end.
func (c *check) readWithinBounds(l *load, read func(context.Context) ([]counters.Value, error), base uint64) (uint64, error) {
	low := l.finished.Load() * c.waves
	values, err := read(c.ctx)
	if err != nil {
		return 0, err
	}
	got := base + values[0].Uint64()
	if high := l.launched.Load() * c.waves; got < low || got > high {
		return 0, fmt.Errorf("read %d waves, outside %d to %d", got, low, high)
	}
	return got, nil
}

// testConcurrentReads guards against a fault of PAPI on NVIDIA, which loses the kernels that are
// launched while it reads.
func testConcurrentReads(c *check) {
	set := c.start()
	var last uint64
	ran := c.underLoad(func(l *load) error {
		got, err := c.readWithinBounds(l, set.Read, 0)
		if err == nil && got < last {
			return fmt.Errorf("a read fell from %d to %d", last, got)
		}
		last = got
		return err
	})
	c.exactly(ran)(set.Stop(c.ctx))
}

func testConcurrentAccums(c *check) {
	set := c.start()
	var total uint64
	ran := c.underLoad(func(l *load) (err error) {
		total, err = c.readWithinBounds(l, set.Accum, total)
		return err
	})
	values, err := set.Stop(c.ctx)
	require.NoError(c.t, err)
	assert.Equal(c.t, uint64(ran)*c.waves, total+values[0].Uint64(), "every kernel is in exactly one result")
}

func testThreadScope(c *check) {
	everyone, rounds := c.start(), times(20)
	var sets [launchers]*counters.EventSet
	var streams [launchers]Stream
	for i := range sets {
		sets[i], streams[i] = c.newSet(), c.stream()
		require.NoError(c.t, sets[i].SetScope(counters.ThreadScope))
	}
	require.NoError(c.t, multi.Each(launchers, func(i int) error {
		if err := sets[i].Start(c.ctx); err != nil {
			return err
		}
		for round := 1; round <= rounds; round++ {
			if err := launchAndWait(streams[i], i+1); err != nil {
				return err
			}
			read := sets[i].Read
			if round == rounds {
				read = sets[i].Stop
			}
			values, err := read(c.ctx)
			if err != nil {
				return err
			}
			if want := uint64(round*(i+1)) * c.waves; values[0].Uint64() != want {
				return fmt.Errorf("thread %d read %d waves in round %d, want %d", i, values[0].Uint64(), round, want)
			}
		}
		return nil
	}))
	c.exactly(rounds * launchers * (launchers + 1) / 2)(everyone.Stop(c.ctx))
}
