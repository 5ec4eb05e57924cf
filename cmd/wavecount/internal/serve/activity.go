package serve

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/core/tracing"
)

// An activity is a percentage of what some part of the GPU could do at most. It is exported as two
// totals, what was done and that peak, so that the ratio of their rates is right over any time.

var (
	activityTotal = describe("activity_total", "What a part of the device did, in the unit of its peak.", "part")
	activityPeak  = describe("activity_peak_total", "The most that the part could have done in the same time.", "part")
)

// partSM is the part whose activity is the time for which the compute units had any work.
const partSM = "sm"

// exportedRoles are those of a profile's overview that are exported by default, the most useful
// first. The cache is left out, since decoding its many counters would double the exporter's cost.
var exportedRoles = []tracing.Role{tracing.DRAM, tracing.Tensor, tracing.Occupancy}

// DefaultPipes has only one of the two pipes for floating point. A unit of an NVIDIA GPU has room for
// four wide counters, and on Hopper the second pipe would be a fifth. The unit then makes them all
// narrow, and reports them whenever one is about to overflow. Decoding those reports takes about a
// tenth of a core while the GPU is busy.
var DefaultPipes = []string{string(tracing.FP32)}

// ParsePipes returns the roles of the pipes that a user has named, each once.
func ParsePipes(names []string) (pipes []tracing.Role, err error) {
	for _, name := range names {
		pipe := tracing.Role(strings.ToLower(name))
		if pipe != tracing.FP32 && pipe != tracing.FP64 {
			return nil, fmt.Errorf("%.40q is not a pipe; name fp32, fp64 or both", name)
		}
		if !slices.Contains(pipes, pipe) {
			pipes = append(pipes, pipe)
		}
	}
	return pipes, nil
}

// activities returns the default ones of a device, each as a group of its own.
func activities(overview []tracing.Choice, pipes []tracing.Role) [][]quantity {
	groups := [][]quantity{{{activityTotal, []string{"sm__cycles_active.sum.pct_of_peak_sustained_elapsed"}, []string{partSM}}}}
	for _, role := range slices.Concat(exportedRoles, pipes) {
		if i := slices.IndexFunc(overview, func(c tracing.Choice) bool { return c.Role == role }); i >= 0 {
			groups = append(groups, []quantity{{activityTotal, overview[i].Names, []string{string(role)}}})
		}
	}
	return groups
}

// activityColumns returns the two columns of a percentage that divides one raw counter by another.
// It refuses any other event.
func activityColumns(lib *counters.Library, e counters.Event, labels []string) ([]column, error) {
	set, err := lib.NewEventSet(e.Name)
	if err != nil {
		return nil, err
	}
	sums, err := set.ReadSums(context.Background()) // A set that has never run answers at once.
	if err != nil {
		return nil, err
	}
	raw := sums.Raw()[0]
	f, err := formula.Parse(raw.Formula, len(raw.Counters))
	if err != nil || e.Unit != "%" || len(raw.Counters) != 2 {
		return nil, notAdditive(e)
	}
	for done := range 2 {
		if factor, ok := shareFactor(f, done); ok {
			return []column{
				{event: e.Name, desc: activityTotal, labels: labels, factor: factor, input: done},
				{event: e.Name, desc: activityPeak, labels: labels, factor: 1, input: 1 - done},
			}, nil
		}
	}
	return nil, notAdditive(e)
}

// shareFactor reports whether a formula of two inputs is 100 times some factor, times the given
// input, over the other. It tries sums that would show a bound or an offset in the formula.
func shareFactor(f *formula.Formula, done int) (factor float64, ok bool) {
	factorAt := func(work, peak float64) float64 {
		sums := []float64{peak, peak}
		sums[done] = work
		return formula.Evaluate(f, sums) / 100 * peak / work
	}
	factor = factorAt(1, 1)
	for _, pair := range [][2]float64{{1, 1e9}, {1e9, 1}, {7e12, 3e12}} {
		if !(math.Abs(factorAt(pair[0], pair[1])/factor-1) < 1e-9) {
			return 0, false
		}
	}
	return factor, factor > 0
}
