//go:build linux && amd64

package rocprof

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/metric"
	"github.com/wavecount/wavecount/internal/amd/sdk"
	"github.com/wavecount/wavecount/internal/eventname"
)

// catalogue holds one GPU's counters. It asks the SDK for their details when they are first needed.
type catalogue struct {
	gpu  *sdk.GPU
	load func() (*counterList, error)
}

type counterList struct {
	sorted []*counter
	byName map[string]*counter
}

type counter struct {
	sdk.Counter
	dimensions func() ([]metric.Dimension, error)
}

func newCatalogue(gpu *sdk.GPU) (*catalogue, error) {
	ids, err := gpu.CounterIDs()
	if err != nil {
		return nil, err
	}
	return &catalogue{gpu: gpu, load: sync.OnceValues(func() (*counterList, error) {
		all := &counterList{byName: make(map[string]*counter, len(ids))}
		for _, id := range ids {
			info, err := gpu.Counter(id)
			if err != nil {
				return nil, err
			}
			if all.byName[info.Name] != nil {
				continue
			}
			c := &counter{info, sync.OnceValues(func() ([]metric.Dimension, error) { return gpu.Dimensions(info) })}
			all.byName[c.Name], all.sorted = c, append(all.sorted, c)
		}
		slices.SortFunc(all.sorted, func(a, b *counter) int { return strings.Compare(a.Name, b.Name) })
		return all, nil
	})}, nil
}

func (c *catalogue) find(name string) (*counter, error) {
	all, err := c.load()
	if err != nil {
		return nil, err
	}
	if found := all.byName[name]; found != nil {
		return found, nil
	}
	if matches := eventname.Match(name, maps.Keys(all.byName)); len(matches) == 1 {
		return all.byName[matches[0]], nil
	}
	return nil, &driver.Error{Kind: driver.ErrUnknownEvent, Detail: c.gpu.Arch + " has no counter " + name}
}

// Lookup implements [metric.Catalogue].
func (c *catalogue) Lookup(name string) (metric.Definition, error) {
	found, err := c.find(name)
	if err != nil {
		return metric.Definition{}, err
	}
	if found.Expression != "" {
		return metric.Definition{Expression: found.Expression}, nil
	}
	if found.Constant {
		value, known := c.gpu.Property(name)
		if !known {
			return metric.Definition{}, &driver.Error{Kind: driver.ErrUnsupported, Detail: "the value of the constant " + name + " is not known"}
		}
		return metric.Definition{Constant: true, Value: value}, nil
	}
	dimensions, err := found.dimensions()
	if err != nil {
		return metric.Definition{}, &driver.Error{Kind: driver.ErrUnsupported, Detail: "this ROCm defines " + name + " but cannot count it", Cause: err}
	}
	return metric.Definition{Block: found.Block, Dimensions: slices.Clone(dimensions)}, nil
}

// exactCount matches the counters of waves and instructions, which count the same on every run.
var exactCount = regexp.MustCompile(`^(reduce\()?SQ_(WAVES|INSTS(_[A-Z0-9_]+)?)(,sum\))?$`)

// units gives a counter's unit where its name or description leaves no doubt, since the SDK reports
// none. The patterns are tried in order on the name, a newline, and the description.
var units = []struct {
	pattern *regexp.Regexp
	unit    string
}{
	{regexp.MustCompile(`^(FETCH_SIZE|WRITE_SIZE|FetchSize|WriteSize)\n`), "KiB"},
	{regexp.MustCompile(`^AvgNumActiveThreads\n`), "threads"}, // its description says percent
	{regexp.MustCompile(`^(GPU_UTIL|GPUBusy|VALUBusy|L2CacheHit|OccupancyPercent)\n|\n(?i:(the )?percentage|.*unit: percent)`), "%"},
	{regexp.MustCompile(`^(SQ_WAVES(_sum)?|Wavefronts)\n`), "waves"},
	{regexp.MustCompile(`^SQ_INSTS(_[A-Z0-9]+)?(_RD|_WR)?\n`), "instructions"},
	{regexp.MustCompile(`^[A-Z]+Insts\n`), "instructions/wave"},
	{regexp.MustCompile(`^SQ_(WAVE_CYCLES|WAIT_[A-Z_]+|ACTIVE_INST_[A-Z_]+|INST_CYCLES_[A-Z_]+)\n|\n(?i:.*quad-cycle)`), "quad-cycles"},
	{regexp.MustCompile(`^(GRBM_[A-Z0-9_]+|[A-Z0-9_]+_(BUSY|CYCLES?)(_sum|_avr|_max|_min)?)\n|\n(?i:.*unit: cycles)`), "cycles"},
	{regexp.MustCompile(`^(TCC|GL2C|TCP|SQC)_[A-Z0-9_]*(REQ(_[0-9]+B)?|HITS?|MISS(ES)?)(_sum)?\n`), "requests"},
}

func (d *device) unit(c *counter) string {
	text := c.Name + "\n" + c.Description
	for _, rule := range units {
		if !rule.pattern.MatchString(text) {
			continue
		}
		// A quad-cycle is four cycles. Only the gfx9 architectures are known to count in that unit.
		if rule.unit == "quad-cycles" && !strings.HasPrefix(d.info.Arch, "gfx9") {
			break
		}
		return rule.unit
	}
	return ""
}
