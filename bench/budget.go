package bench

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/wavecount/wavecount/counters"
)

// Limits gives the most that each named event may count.
type Limits map[string]float64

// Budget runs work once, and fails the test for each event that is over its limit, undefined or
// cannot be counted. The events must fit one pass.
//
//	bench.Budget(t, lib, bench.Limits{"gpu:::bytes_read": 8 << 20}, launchAdd)
//
// Kernels of other goroutines count too, so such tests must not run in parallel. In sampling mode,
// work must wait for its kernels.
func Budget(tb testing.TB, lib *counters.Library, limits Limits, work func()) {
	tb.Helper()
	events := slices.Sorted(maps.Keys(limits))
	set := start(tb, lib, events)
	defer set.Close() // in case work calls runtime.Goexit, as t.Fatal does

	work()
	values, err := set.Stop(context.Background())
	must(tb, err)
	for i, value := range values {
		limit := limits[events[i]]
		if within := value.Float64() <= limit; !within { // NaN on either side fails
			tb.Errorf("bench: %s is %v, and its budget is %s %s", value.Name(), value, strconv.FormatFloat(limit, 'f', -1, 64), value.Unit())
		}
	}
}
