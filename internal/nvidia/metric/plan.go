//go:build linux && amd64

package metric

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

// An average over a chip's units adds up but is no whole number, so it is
// counted in fractions.
const (
	averageScale  = 256
	averageSuffix = "*256"
)

// Plan is a list of counters, scheduled on the hardware.
type Plan struct {
	Config   *cuptiapi.Config
	Counters []driver.Counter

	scales []float64
	// remainders carry what rounding left over, so that it does not pile up
	// over many ranges or samples.
	remainders []float64
}

// Plan schedules counters that fit one pass.
func (c *Catalogue) Plan(counters []driver.Counter) (*Plan, error) {
	plan, err := c.schedule(counters)
	if err != nil {
		return nil, err
	}
	if err := c.onePass(counters, plan.Config.Passes); err != nil {
		plan.Close()
		return nil, err
	}
	return plan, nil
}

func (c *Catalogue) schedule(counters []driver.Counter) (*Plan, error) {
	n := len(counters)
	plan := &Plan{Counters: slices.Clone(counters), scales: make([]float64, n), remainders: make([]float64, n)}
	metrics := make([]string, n)
	for i, counter := range counters {
		var scaled bool
		plan.scales[i] = 1
		if metrics[i], scaled = strings.CutSuffix(string(counter), averageSuffix); scaled {
			plan.scales[i] = averageScale
		}
	}
	var err error
	if plan.Config, err = c.lib.NewConfig(c.profiler(), c.chip, metrics); err != nil {
		return nil, &driver.Error{Detail: fmt.Sprintf("CUPTI cannot schedule %v on %s", counters, c.chip), Cause: err}
	}
	return plan, nil
}

// Add adds the metrics of one range or sample to sums. It refuses what is no
// count, since CUPTI reports a counter that it failed to collect as NaN.
func (p *Plan) Add(sums []uint64, values []float64) error {
	for i, value := range values {
		exact := value*p.scales[i] + p.remainders[i]
		if !(value >= 0 && exact < math.MaxUint64) {
			return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf("CUPTI gave %v for %s", value, p.Counters[i])}
		}
		whole := max(math.Round(exact), 0)
		p.remainders[i] = exact - whole
		sums[i] += uint64(whole)
	}
	return nil
}

// Close frees the plan, which no profiler may be using.
func (p *Plan) Close() { p.Config.Close() }
