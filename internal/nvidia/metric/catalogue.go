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

// maxCachedChecks limits how many answers [Catalogue.Check] remembers.
const maxCachedChecks = 256

// Catalogue holds the metrics of one chip in one mode.
type Catalogue struct {
	catalogueKey
	host  *cuptiapi.Host
	bases []string // in the order in which they are listed
	types map[string]cuptiapi.MetricType

	mu     sync.Mutex     // covers passes
	passes map[string]int // how many passes each list of counters given to Check needs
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

// For returns the catalogue of a chip such as "GH100". Catalogues are few and never change, so each
// is made once and kept for the life of the process.
func For(lib *cuptiapi.Library, chip string, mode driver.Mode) (*Catalogue, error) {
	cataloguesMu.Lock()
	defer cataloguesMu.Unlock()
	key := catalogueKey{lib, chip, mode}
	if c := catalogues[key]; c != nil {
		return c, nil
	}
	c := &Catalogue{catalogueKey: key, types: map[string]cuptiapi.MetricType{}, passes: map[string]int{}}
	var err error
	c.host, err = lib.NewHost(c.profiler(), chip)
	if err != nil {
		return nil, err
	}
	for _, kind := range []cuptiapi.MetricType{cuptiapi.Counter, cuptiapi.Ratio, cuptiapi.Throughput} {
		bases, err := c.host.BaseMetrics(kind)
		if err != nil {
			_ = c.host.Close() // The first error is the one to report.
			return nil, err
		}
		c.bases = append(c.bases, bases...)
		for _, base := range bases {
			c.types[base] = kind
		}
	}
	catalogues[key] = c
	return c, nil
}

// Chip returns the name given to [For].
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
		for _, base := range c.bases {
			name := base + defaultSuffix[c.types[base]]
			description, unit, err := c.host.Describe(name)
			if err != nil {
				yield(driver.EventInfo{}, err)
				return
			}
			info := driver.EventInfo{Name: name, Unit: plainUnit(unit), Description: description}
			if r, ok := c.findRatio(base); ok {
				info.Expression = r.top + ".sum / " + r.bottom + ".sum"
			}
			if !yield(info, nil) {
				return
			}
		}
	}
}

// Check returns [driver.ErrConflict] unless the counters fit one pass.
func (c *Catalogue) Check(counters []driver.Counter) error {
	if len(counters) == 0 {
		return nil
	}
	key := fmt.Sprintf("%q", slices.Sorted(slices.Values(counters)))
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
		if len(c.passes) == maxCachedChecks {
			clear(c.passes)
		}
		c.passes[key] = passes
	}
	return c.checkPasses(counters, passes)
}

func (c *Catalogue) checkPasses(counters []driver.Counter, passes int) error {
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
	top = afterLast(top, '_')
	switch top {
	case "":
	case "percent":
		top = "%"
	case "cyclewarp":
		top = "warp-cycles"
	case "access":
		top = "accesses"
	default:
		top += "s"
	}
	if per {
		return top + "/" + afterLast(bottom, '_')
	}
	return top
}

func afterLast(s string, separator byte) string { return s[strings.LastIndexByte(s, separator)+1:] }
