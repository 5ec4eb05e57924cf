//go:build linux

package counters_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/thread"
)

func (r *rig) startOnThread() *counters.EventSet {
	r.t.Helper()
	set := r.set()
	require.NoError(r.t, set.SetScope(counters.ThreadScope))
	require.NoError(r.t, set.Start(r.ctx))
	return set
}

// With one processor, a goroutine that waits hands its thread to the next one, unless it is locked.
// So the driver's call runs on the counted thread if Stop has let go of that too early.
func TestStopKeepsItsThreadUntilTheBarrierIsOver(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, stop := range map[string]func(*rig, *counters.EventSet){
		"Stop":  func(r *rig, set *counters.EventSet) { r.gives(1)(set.Stop(r.ctx)) },
		"Close": func(r *rig, set *counters.EventSet) { require.NoError(r.t, set.Close()) },
	} {
		script := new(scripted)
		r := newScriptedRig(t, counters.Intercept, script)
		for range 20 {
			set := r.startOnThread()
			counted := thread.ID()
			r.run(oneWave)
			script.on("read", func() error {
				assert.NotEqual(t, counted, thread.ID(), name)
				return nil
			})
			stop(r, set)
		}
		assert.Equal(t, 20, script.count("read"))
	}
}

func TestStopKeepsItsThreadWhileAnotherGoroutineClosesTheSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.startOnThread()
		time.AfterFunc(time.Second, r.block("slow"))
		closing := inBackground(r.ctx, func(context.Context) ([]counters.Value, error) { return nil, set.Close() })
		synctest.Wait()
		assert.Equal(t, time.Second, took(func() {
			_, err := set.Stop(r.ctx)
			assert.ErrorIs(t, err, counters.ErrClosed)
		}))
		assert.NoError(t, (<-closing).err)
	})
}

func TestASeriesOfAThreadEndsWhenItsSetStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The test keeps its thread, to play another goroutine that gets the thread after Stop.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		r := newRig(t, counters.Intercept)
		set := r.startOnThread()
		series := inBackground(r.within(time.Hour), func(ctx context.Context) (all []counters.Value, err error) {
			for point, err := range set.Series(ctx, time.Minute) {
				if err != nil {
					return nil, err
				}
				all = append(all, point.Values...)
			}
			return all, nil
		})
		synctest.Wait()
		r.run(oneWave)
		r.pass(90 * time.Second)
		r.run(oneWave, oneWave)
		r.gives(3)(set.Stop(r.ctx))
		r.run(add)
		assert.Zero(t, took(func() { r.gives(1, 2)((<-series).get()) }))
	})
}

func TestASeriesThatStartsAsItsSetStopsHasNoThread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.startOnThread()
		finish := r.block("slow")
		series := inBackground(r.within(time.Hour), func(ctx context.Context) ([]counters.Value, error) {
			defer finish()
			synctest.Wait() // Stop is now waiting for the kernel.
			for _, err := range set.Series(ctx, time.Second) {
				return nil, err
			}
			return nil, nil
		})
		r.gives(1)(set.Stop(r.ctx))
		assert.ErrorIs(t, (<-series).err, counters.ErrNotRunning)
	})
}
