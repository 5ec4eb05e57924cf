//go:build linux && amd64

package metric

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

// rememberedSets bounds the memory of Check.
const rememberedSets = 256

var metricTypes = [...]cuptiapi.MetricType{cuptiapi.Counter, cuptiapi.Ratio, cuptiapi.Throughput}

// Catalogue is the metrics of one chip in one mode.
type Catalogue struct {
	lib   *cuptiapi.Library
	chip  string
	mode  driver.Mode
	host  *cuptiapi.Host
	names [len(metricTypes)][]string
	types map[string]cuptiapi.MetricType

	mu     sync.Mutex     // covers passes
	passes map[string]int // of lists of counters that have been checked
}

type catalogueKey struct {
	lib  *cuptiapi.Library
	chip string
	mode driver.Mode
}

var (
	cataloguesMu sync.Mutex // covers catalogues
	catalogues   = map[catalogueKey]*Catalogue{}
)

// For returns the catalogue of a chip such as "GH100". Catalogues are few and
// never change, so each is made once and lasts.
func For(lib *cuptiapi.Library, chip string, mode driver.Mode) (*Catalogue, error) {
	cataloguesMu.Lock()
	defer cataloguesMu.Unlock()
	key := catalogueKey{lib, chip, mode}
	if c := catalogues[key]; c != nil {
		return c, nil
	}
	c := &Catalogue{lib: lib, chip: chip, mode: mode, types: map[string]cuptiapi.MetricType{}, passes: map[string]int{}}
	var err error
	if c.host, err = lib.NewHost(c.profiler(), chip); err != nil {
		return nil, err
	}
	for _, kind := range metricTypes {
		if c.names[kind], err = c.host.BaseMetrics(kind); err != nil {
			_ = c.host.Close() // err is the one to tell
			return nil, err
		}
		for _, name := range c.names[kind] {
			c.types[name] = kind
		}
	}
	catalogues[key] = c
	return c, nil
}

// Chip returns the name given to For.
func (c *Catalogue) Chip() string { return c.chip }

func (c *Catalogue) profiler() cuptiapi.Profiler {
	if c.mode == driver.Sampling {
		return cuptiapi.PMSampling
	}
	return cuptiapi.RangeProfiling
}

// Events lists each base metric once, with its default suffix.
func (c *Catalogue) Events() iter.Seq2[driver.EventInfo, error] {
	return func(yield func(driver.EventInfo, error) bool) {
		for _, kind := range metricTypes {
			for _, base := range c.names[kind] {
				description, unit, err := c.host.Describe(base + defaultSuffix[kind])
				if err != nil {
					yield(driver.EventInfo{}, err)
					return
				}
				info := driver.EventInfo{Name: base + defaultSuffix[kind], Unit: plainUnit(unit), Description: description}
				if q, ok := c.quotient(base); ok {
					info.Expression = q.top + ".sum / " + q.bottom + ".sum"
				}
				if !yield(info, nil) {
					return
				}
			}
		}
	}
}

// Check returns ErrConflict unless the counters fit one pass.
func (c *Catalogue) Check(counters []driver.Counter) error {
	if len(counters) == 0 {
		return nil
	}
	names := make([]string, len(counters))
	for i, counter := range counters {
		names[i] = string(counter)
	}
	key := strings.Join(slices.Sorted(slices.Values(names)), ", ")
	c.mu.Lock()
	defer c.mu.Unlock()
	passes, known := c.passes[key]
	if !known {
		plan, err := c.schedule(counters)
		if err != nil {
			return err
		}
		passes = plan.Config.Passes
		plan.Close()
		if len(c.passes) == rememberedSets {
			clear(c.passes)
		}
		c.passes[key] = passes
	}
	return c.onePass(counters, passes)
}

func (c *Catalogue) onePass(counters []driver.Counter, passes int) error {
	if passes <= 1 {
		return nil
	}
	return &driver.Error{
		Kind:   driver.ErrConflict,
		Detail: fmt.Sprintf("%s needs %d passes for %v in %s mode", c.chip, passes, counters, c.mode),
	}
}

// plainUnit rewrites one of CUPTI's units, such as "gpc_cycle", as "cycles".
func plainUnit(unit string) string {
	top, bottom, per := strings.Cut(unit, "/")
	singular := func(s string) string { return s[strings.LastIndexByte(s, '_')+1:] }
	switch top = singular(top); top {
	case "":
	case "percent":
		top = "%"
	case "cyclewarp":
		top = "warp-cycles"
	default:
		top += "s"
	}
	if per {
		return top + "/" + singular(bottom)
	}
	return top
}
