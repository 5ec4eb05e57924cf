//go:build linux && amd64

package rocprof_test

import (
	"cmp"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

// listingVariable tells the child processes where the bare tool's values are.
const listingVariable = "WAVECOUNT_TEST_LISTING"

// sdkValue is one record of a counter, under the name that selects it.
type sdkValue struct {
	name  string
	value float64
}

func readListing(t *testing.T, path string) map[string][]sdkValue {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	byCounter := map[string][]sdkValue{}
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := strconv.ParseFloat(number, 64)
		require.NoError(t, err, line)
		counter, _, _ := strings.Cut(name, ":")
		byCounter[counter] = append(byCounter[counter], sdkValue{name, value})
	}
	return byCounter
}

// A bare tool counts one kernel with each counter, and has the SDK evaluate the derived ones. Then
// wavecount counts the same kernel.
func TestEveryCounterEqualsTheSDKsOwnValue(t *testing.T) {
	for _, arch := range []string{"gfx90a", "gfx942"} {
		t.Run(arch, func(t *testing.T) {
			m := amdtest.Machine{GPUs: []string{arch}, Env: []string{amdtest.FrozenClock.Env(1)}}
			amdtest.OnEach(t, m, compareWithBareTool, amdtest.ROCm63, amdtest.ROCm64, amdtest.ROCm70)
		})
	}
}

func compareWithBareTool(t *testing.T, m amdtest.Machine) {
	listing := cmp.Or(os.Getenv(listingVariable), filepath.Join(t.TempDir(), "listing"))
	m.Env = append(slices.Clip(m.Env), listingVariable+"="+listing)
	t.Run("bare tool", func(t *testing.T) {
		on(t, withBareTool(t, m), func(t *testing.T) {
			r := rig{T: t}
			s := r.stream(0)
			listAllWithBareTool(t, listing, func() { r.run(s, 1) })
		})
	})
	inEachMode(t, m, func(r rig) {
		theirs, s := readListing(r.T, listing), r.stream(0)
		check := func(want ...sdkValue) {
			set := r.set()
			for _, w := range want {
				require.NoError(r, set.Add("rocm:::"+w.name))
			}
			require.NoError(r, set.Start(r.ctx))
			r.run(s, 1)
			got, err := set.Stop(r.ctx)
			if !assert.NoError(r, err, want[0].name) {
				return
			}
			for i, w := range want {
				assert.InDelta(r, w.value, got[i].Float64(), 1e-9*math.Abs(w.value), w.name)
			}
		}

		var listed []string
		for info, err := range r.gpus()[0].Events() {
			require.NoError(r, err)
			if name, ours := strings.CutPrefix(info.Name, "rocm:::"); ours {
				listed = append(listed, strings.TrimSuffix(name, ":device=0"))
			}
		}
		require.Equal(r, slices.Sorted(maps.Keys(theirs)), listed)

		qualified := 0
		for _, counter := range listed {
			check(sdkValue{counter, combine(counter, theirs[counter])})
			// ROCm 6 labels its records wrongly, so only their total can be compared there.
			if records := theirs[counter]; m.ABI >= amdtest.ROCm70 && len(records) > 1 {
				check(records...)
				qualified += len(records)
			}
		}
		r.Logf("compared %d counters, and %d of their records", len(listed), qualified)
	})
}

// combine makes one number of a counter's records, as an event without qualifiers does.
func combine(counter string, records []sdkValue) (total float64) {
	for _, r := range records {
		if strings.HasPrefix(counter, "GRBM_") {
			total = max(total, r.value)
		} else {
			total += r.value
		}
	}
	return total
}
