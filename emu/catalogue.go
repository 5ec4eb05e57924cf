package emu

import (
	"fmt"
	"iter"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// counter is a hardware counter's place in counts and in hardware.
type counter int

const (
	waves counter = iota
	elapsedCycles
	busyCycles
	requests
	reads
	writes
	readBytes
	writtenBytes
	counterCount
)

type counts [counterCount]uint64

// slots is how many counters of each block can be counted at once.
var slots = map[string]int{"SQ": 8, "GRBM": 2, "TCC": 4}

var hardware = [counterCount]struct {
	name                     driver.Counter
	block, unit, description string
}{
	waves:         {"SQ_WAVES", "SQ", "waves", "Waves launched."},
	elapsedCycles: {"GRBM_COUNT", "GRBM", "cycles", "Modelled cycles, busy and idle. The clock runs only within kernels."},
	busyCycles:    {"GRBM_GUI_ACTIVE", "GRBM", "cycles", "Modelled cycles in which the device worked."},
	requests:      {"TCC_REQ", "TCC", "requests", "Loads and stores by waves."},
	reads:         {"TCC_READ", "TCC", "requests", "Loads by waves."},
	writes:        {"TCC_WRITE", "TCC", "requests", "Stores by waves."},
	readBytes:     {"TCC_READ_BYTES", "TCC", "bytes", "Bytes loaded from memory."},
	writtenBytes:  {"TCC_WRITE_BYTES", "TCC", "bytes", "Bytes stored to memory."},
}

// definition is an event of the catalogue.
type definition struct {
	driver.Metric
	expression string
}

var catalogue = func() []definition {
	var all []definition
	for _, c := range hardware {
		all = append(all, definition{Metric: driver.Metric{
			Name: string(c.name), Unit: c.unit, Description: c.description, Inputs: []driver.Counter{c.name},
		}})
	}
	kibibytes := func(name, description string, input counter) definition {
		return definition{driver.Metric{
			Name: name, Unit: "KiB", Description: description, Inputs: []driver.Counter{hardware[input].name},
			Formula: func(sums []uint64) float64 { return float64(sums[0]) / 1024 }, Additive: true,
		}, string(hardware[input].name) + "/1024"}
	}
	return append(all,
		definition{driver.Metric{
			Name: "GPUBusy", Unit: "%", Description: "Share of the modelled cycles in which the device worked.",
			Inputs:  []driver.Counter{hardware[busyCycles].name, hardware[elapsedCycles].name},
			Formula: func(sums []uint64) float64 { return 100 * float64(sums[0]) / float64(sums[1]) },
		}, "100*GRBM_GUI_ACTIVE/GRBM_COUNT"},
		kibibytes("FETCH_SIZE", "Kibibytes loaded from memory.", readBytes),
		kibibytes("WRITE_SIZE", "Kibibytes stored to memory.", writtenBytes),
	)
}()

var portable = map[string]string{
	driver.Waves: "SQ_WAVES", driver.Busy: "GPUBusy",
	driver.BytesRead: "TCC_READ_BYTES", driver.BytesWritten: "TCC_WRITE_BYTES",
}

func (counting) Events() iter.Seq2[driver.EventInfo, error] {
	return func(yield func(driver.EventInfo, error) bool) {
		for _, def := range catalogue {
			if !yield(driver.EventInfo{Name: def.Name, Unit: def.Unit, Description: def.Description, Expression: def.expression}, nil) {
				return
			}
		}
	}
}

func (counting) Resolve(name driver.Name) (driver.Metric, error) {
	base := name.Base
	if name.Portable {
		if base = portable[base]; base == "" {
			return driver.Metric{}, &driver.Error{Kind: driver.ErrUnsupported, Detail: "emu runs Go code, and cannot count its " + name.Base}
		}
	}
	i := slices.IndexFunc(catalogue, func(def definition) bool { return def.Name == base })
	if i < 0 {
		return driver.Metric{}, &driver.Error{Kind: driver.ErrUnknownEvent, Detail: base}
	}
	if len(name.Qualifiers) > 0 {
		return driver.Metric{}, &driver.Error{
			Kind: driver.ErrInvalidName, Detail: fmt.Sprintf("%s has no qualifier %q", base, name.Qualifiers[0].Key),
			Remedy: "emu's events take only device",
		}
	}
	metric := catalogue[i].Metric
	metric.Deterministic = true
	return metric, nil
}

func (counting) Check(counters []driver.Counter) error {
	_, err := assign(counters)
	return err
}

// assign finds each counter, and a slot for it in its block.
func assign(counters []driver.Counter) ([]counter, error) {
	columns := make([]counter, len(counters))
	blocks := map[string][]driver.Counter{}
	for i, name := range counters {
		for columns[i] < counterCount && hardware[columns[i]].name != name {
			columns[i]++
		}
		if columns[i] == counterCount {
			return nil, &driver.Error{Kind: driver.ErrUnknownEvent, Detail: string(name)}
		}
		block := hardware[columns[i]].block
		if blocks[block] = append(blocks[block], name); len(blocks[block]) > slots[block] {
			return nil, &driver.Error{
				Kind:   driver.ErrConflict,
				Detail: fmt.Sprintf("block %s has %d slots, too few for %v", block, slots[block], blocks[block]),
			}
		}
	}
	return columns, nil
}
