package counters_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
)

func TestSeriesGivesEachIntervalItsOwnValues(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, mode)
			set := r.start("GRBM_COUNT", "GPUBusy")
			begin := time.Now()
			time.AfterFunc(500*time.Millisecond, func() { assert.NoError(t, r.gpu.Launch(busyFor(10, 100))) })
			time.AfterFunc(1500*time.Millisecond, func() { assert.NoError(t, set.Reset(r.ctx)) })
			time.AfterFunc(2100*time.Millisecond, func() { assert.NoError(t, r.gpu.Launch(busyFor(900, 900))) })

			var got [][]string
			for point, err := range set.Series(r.within(2500*time.Millisecond), time.Second) {
				require.NoError(t, err)
				got = append(got, []string{
					point.Start.Sub(begin).String(), point.End.Sub(begin).String(),
					point.Values[0].String(), point.Values[1].String(),
				})
			}
			assert.Equal(t, [][]string{{"0s", "1s", "100", "10"}, {"1s", "2s", "0", "undefined"}, {"2s", "2.5s", "900", "100"}}, got)
			r.gives(900, 100)(set.Stop(r.ctx))
		})
	})
}

func TestSeriesSpansACaptureThatRefusesReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := new(scripted)
		r := newScriptedRig(t, counters.Intercept, script)
		script.fail("read", counters.ErrCaptureActive)
		time.AfterFunc(time.Millisecond, func() { assert.NoError(t, r.gpu.Launch(add)) })
		time.AfterFunc(2500*time.Millisecond, func() { script.on("read", nil) })
		for point, err := range r.set().Series(r.ctx, time.Second) {
			r.gives(addWaves)(point.Values, err)
			assert.Equal(t, 3*time.Second, point.End.Sub(point.Start))
			break
		}
		synctest.Wait()
		assert.Equal(t, 1, script.count("release"), "leaving the loop stops the counting")
	})
}

func TestSeriesRefusesABadInterval(t *testing.T) {
	var errs []error
	for _, err := range newRig(t, counters.Sampling).set().Series(context.Background(), 0) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	assert.ErrorIs(t, errs[0], counters.ErrInvalidArgument)
}
