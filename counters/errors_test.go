package counters_test

import (
	"context"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
)

// go doc does not show the fields behind an alias of an internal type.
func TestThePendingTypesAreDeclaredInThisPackage(t *testing.T) {
	here := reflect.TypeFor[counters.EventSet]().PkgPath()
	assert.Equal(t, here, reflect.TypeFor[counters.PendingError]().PkgPath())
	assert.Equal(t, here, reflect.TypeFor[counters.PendingDispatch]().PkgPath())
}

func TestAPendingErrorListsTheOldestAndCountsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		r.block("spin")
		for range 9 {
			require.NoError(t, r.gpu.Launch(oneWave))
		}
		_, err := set.Read(r.within(2 * time.Second))
		var pending *counters.PendingError
		require.ErrorAs(t, err, &pending)
		assert.Equal(t, "emu device 0", pending.Device)
		assert.Equal(t, 10, pending.Count)
		assert.Equal(t, context.DeadlineExceeded, pending.Cause)
		require.Len(t, pending.Oldest, 8)
		assert.Regexp(t, `^kernel "spin"( from thread \d+)?, not finished after 2s$`, pending.Oldest[0].String())
		assert.Regexp(t, `^emu device 0: 10 pending \(kernel "spin".*; and 2 more\): context deadline exceeded$`, pending.Error())
	})
}
