//go:build linux && amd64

package metric

import (
	"regexp"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

var (
	// timed matches the counters that run on while the device is idle.
	timed = regexp.MustCompile(`cycles_(elapsed|idle|in_frame|in_region)|__time_|_sm_idle|_configured_|_cmd_(wfi|go_idle|ctxsw)|^(fe|pcie|sys|gpu)__cycles_active$`)
	// smUnits are those that are active only while a kernel is.
	smUnits = []string{"sm", "smsp", "tpc", "l1tex"}
)

// term is a sum or an average of a counter, as an input of a formula.
type term struct {
	counter driver.Counter
	scale   float64
}

func sum(name string) term { return term{driver.Counter(name), 1} }

func rolledUp(base, stat string) term {
	if stat == "avg" {
		return term{driver.Counter(base + ".avg" + averageSuffix), averageScale}
	}
	return sum(base + ".sum")
}

// divide makes the metric factor * top / bottom.
func divide(m *driver.Metric, factor float64, top, bottom term) {
	factor *= bottom.scale / top.scale
	m.Inputs = []driver.Counter{top.counter, bottom.counter}
	formula.Apply(formula.Div, formula.Apply(formula.Mul, formula.Constant(factor), formula.Input(0)), formula.Input(1)).Define(m)
}

func (c *Catalogue) isCounter(base string) bool {
	kind, known := c.types[base]
	return known && kind == cuptiapi.Counter
}

func (c *Catalogue) counterFormula(m *driver.Metric, base, suffix string) error {
	stat, rate, _ := strings.Cut(suffix[1:], ".")
	short := base[strings.LastIndexByte(base, '.')+1:]
	unit, _, _ := strings.Cut(short, "__")
	over := rate[strings.LastIndexByte(rate, '_')+1:] // "active", "elapsed" or "second"

	switch {
	case stat == "min" || stat == "max":
		return refuse(m.Name, "is an extreme over the chip's units, which does not add up", "use .sum or .avg")
	case strings.HasPrefix(rate, "peak_"):
		return refuse(m.Name, "is a limit of the chip, not a count", "use "+base+".sum.pct_of_peak_sustained_active")
	case short == "gpu__time_start" || short == "gpu__time_end":
		return refuse(m.Name, "is a timestamp, not a count", "use per-kernel rows")
	case c.mode == driver.Intercept && (timed.MatchString(short) || rate != "" && (over != "active" || !slices.Contains(smUnits, unit))):
		return refuse(m.Name, "takes in the idle time of a range, so in intercept mode it would depend on how often one reads",
			"use sampling mode, or a rate of an SM counter over active cycles")
	}

	top := rolledUp(base, stat)
	switch cycles := unit + "__cycles_" + over; {
	case rate == "":
		m.Inputs, m.Additive, m.Deterministic = []driver.Counter{top.counter}, true, deterministic.MatchString(short)
		if stat == "avg" {
			formula.Apply(formula.Div, formula.Input(0), formula.Constant(averageScale)).Define(m)
			m.Deterministic = false // it is rounded
		}
	case rate == "per_second":
		m.Unit += "/s"
		divide(m, 1e9, top, sum("gpu__time_duration.sum"))
	case strings.HasPrefix(rate, "per_cycle_") && c.isCounter(cycles):
		m.Unit += "/cycle"
		divide(m, 1, top, rolledUp(cycles, "avg"))
	case strings.HasPrefix(rate, "pct_of_peak_sustained_"):
		m.Unit = "%"
		divide(m, 100, sum(base+".sum"), sum(base+".sum.peak_sustained_"+over))
	default:
		return refuse(m.Name, "cannot be computed from sums", "use "+base+".sum")
	}
	return nil
}

// quotient is a ratio metric as the sums of two counters. CUPTI does not tell
// what a ratio divides, so only the families below are known.
type quotient struct {
	top, bottom string
	// peak is the ratio that makes 100%, or 0 if that is not known.
	peak float64
}

var quotients = []struct {
	pattern *regexp.Regexp
	quotient
}{
	{regexp.MustCompile(`^smsp__(?:average_)?thread_inst_executed(_pred_on)?_per_inst_executed$`), quotient{"smsp__thread_inst_executed$1", "smsp__inst_executed", 32}},
	{regexp.MustCompile(`^smsp__(?:average_)?inst_executed(\w*)_per_warp$`), quotient{"smsp__inst_executed$1", "smsp__warps_launched", 0}},
	{regexp.MustCompile(`^(l1tex|lts)__t_sector(\w*)_hit_rate$`), quotient{"${1}__t_sectors${2}_lookup_hit", "${1}__t_sectors$2", 1}},
	{regexp.MustCompile(`^l1tex__average_t_sectors_per_request(\w*)$`), quotient{"l1tex__t_sectors$1", "l1tex__t_requests$1", 0}},
	{regexp.MustCompile(`^smsp__average_warps_issue_stalled_(\w+)_per_issue_active$`), quotient{"smsp__warps_issue_stalled_$1", "smsp__issue_active", 0}},
	{regexp.MustCompile(`^smsp__warp_issue_stalled_(\w+)_per_warp_active$`), quotient{"smsp__warps_issue_stalled_$1", "smsp__warps_active", 1}},
	{regexp.MustCompile(`^smsp__average_warp_latency_per_inst_(issued|executed)$`), quotient{"smsp__warps_active", "smsp__inst_$1", 0}},
}

func (c *Catalogue) quotient(base string) (quotient, bool) {
	if c.types[base] != cuptiapi.Ratio {
		return quotient{}, false
	}
	for _, family := range quotients {
		if family.pattern.MatchString(base) {
			q := quotient{family.pattern.ReplaceAllString(base, family.top), family.pattern.ReplaceAllString(base, family.bottom), family.peak}
			return q, c.isCounter(q.top) && c.isCounter(q.bottom)
		}
	}
	return quotient{}, false
}

func (c *Catalogue) ratioFormula(m *driver.Metric, base, suffix string) error {
	q, known := c.quotient(base)
	switch {
	case !known:
		return refuse(m.Name, "is a ratio whose terms CUPTI does not give, so it cannot be summed over reads", "count its numerator and its denominator")
	case suffix == ".ratio":
		divide(m, 1, sum(q.top+".sum"), sum(q.bottom+".sum"))
	case suffix == ".pct" && q.peak != 0:
		m.Unit = "%"
		divide(m, 100/q.peak, sum(q.top+".sum"), sum(q.bottom+".sum"))
	default:
		return refuse(m.Name, "rests on a limit of the chip that CUPTI does not give", "use "+base+".ratio")
	}
	return nil
}
