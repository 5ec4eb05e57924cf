//go:build linux && amd64

package rocprof

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/metric"
	"github.com/wavecount/wavecount/internal/amd/sdk"
)

// plan says which counters to ask the SDK for, and how to turn its records into the values that the
// core asked for. The SDK gives one record for each hardware register of a counter.
type plan struct {
	*metric.Plan
	tool    *sdk.Tool
	gpu     *sdk.GPU
	ids     []uint64
	sources []source
	config  sdk.Config

	mu sync.Mutex // covers the fields below, and the field filled of each source
	// owners caches the source of each record ID, because asking the SDK takes a call into C.
	owners map[uint64]*source
	// last holds the IDs and sources of the previous records. The next nearly always have the same
	// order, and comparing is much quicker than a look-up.
	last   []ownedRecord
	cells  []float64 // the values of the records, grouped by source
	values []uint64
}

// source is one counter that the SDK is asked for.
type source struct {
	metric.Source
	key uint16
	// basic says that its records are hardware registers, and narrow that those have only 32 bits.
	basic, narrow bool
	filled        int // how many of its records the current decode has seen
}

func (d *device) plan(counters []driver.Counter) (*plan, error) {
	layout, err := d.compiler.Plan(counters)
	if err != nil {
		return nil, err
	}
	p := &plan{
		Plan: layout, tool: d.tool, gpu: d.gpu, owners: map[uint64]*source{},
		cells: make([]float64, layout.Records), values: make([]uint64, len(counters)),
	}
	var derived []uint64
	for _, from := range layout.Sources {
		c, err := d.catalogue.find(from.Name)
		if err != nil {
			return nil, err
		}
		if c.Block != "" {
			p.ids = append(p.ids, c.ID)
		} else {
			derived = append(derived, c.ID)
		}
		p.sources = append(p.sources, source{Source: from, key: c.Key(), basic: c.Block != "", narrow: c.Block == "SQ" && d.gpu.IsRDNA3OrLater()})
	}
	// The SDK evaluates the counters in this order. In ROCm 6.3, a derived counter overwrites the
	// records of the basic ones that it reduces, so those must come first.
	p.ids = append(p.ids, derived...)
	if err := checkSynonyms(layout); err != nil {
		return nil, err
	}
	return p, d.checkSQ(layout)
}

// synonyms lists pairs of names that ROCm 7 gives to one hardware counter, on gfx908 and gfx950.
// The SDK has no way to ask which names are the same counter.
var synonyms = [][2]string{
	{"TCC_EA0_WRREQ_STALL", "TCC_EA_WRREQ_STALL"},
	{"TCC_EA0_WRREQ_ATOMIC_DRAM_32B", "TCC_EA0_WRREQ_WRITE_ATOMIC_32B"},
	{"TCP_UTCL1_STALL_LFIFO_NOT_RES", "TCP_UTCL1_STALL_LFIFO_NO_RES"},
}

// checkSynonyms refuses a set that has both names of a pair. The SDK would assign all the records
// to one name, and abort the process because the other has none.
func checkSynonyms(p *metric.Plan) error {
	for _, pair := range synonyms {
		if slices.Contains(p.Hardware, pair[0]) && slices.Contains(p.Hardware, pair[1]) {
			return &driver.Error{
				Kind: driver.ErrConflict, Detail: "rocprofiler-sdk cannot tell the records of " + pair[0] + " from those of " + pair[1],
				Remedy: passesRemedy,
			}
		}
	}
	return nil
}

// checkSQ refuses a set with too many counters of the SQ block, the unit that issues instructions.
// The SDK accepts some such sets, and aborts when it first counts them. It assumes twice as many SQ
// registers as gfx12 has, and overlooks that accumulate() in an expression takes an extra one.
func (d *device) checkSQ(p *metric.Plan) error {
	const registers = 8
	var names []string
	for _, name := range p.Hardware {
		c, err := d.catalogue.find(name)
		if err != nil {
			return err
		}
		if c.Block == "SQ" {
			names = append(names, name)
		}
	}
	if need := len(names) + p.Accumulations; need > registers {
		return &driver.Error{
			Kind:   driver.ErrConflict,
			Detail: fmt.Sprintf("the SQ block of %s has %d slots, and %s need %d", d, registers, strings.Join(names, ", "), need),
			Remedy: passesRemedy,
		}
	}
	return nil
}

const passesRemedy = "count them in separate passes, which wavecount check works out"

// decode turns the records of one dispatch or sample into values, and passes them to use, which
// must not keep them. It returns [driver.ErrLost] unless the records are exactly those expected.
func (p *plan) decode(records []sdk.Record, use func(values []uint64)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.fillCellsLocked(records); err != nil {
		return err
	}
	if err := p.Reduce(p.cells, p.values); err != nil {
		return err
	}
	use(p.values)
	return nil
}

// fillCellsLocked copies the records into the cells. Each counter's records come in cell order.
func (p *plan) fillCellsLocked(records []sdk.Record) error {
	for i := range p.sources {
		p.sources[i].filled = 0
	}
	for i := range records {
		if id := records[i].ID; i >= len(p.last) || p.last[i].id != id {
			owner, err := p.ownerLocked(id)
			if err != nil {
				return err
			}
			p.last = append(p.last[:i], ownedRecord{id, owner})
		}
		s := p.last[i].owner
		if s.narrow && records[i].Value == math.MaxUint32 {
			return &driver.Error{
				Kind: driver.ErrLost, Detail: "a 32-bit register of " + s.Name + " is full",
				Remedy: "count shorter kernels, or in sampling mode stop every set and start again sooner",
			}
		}
		if s.filled < s.Records {
			p.cells[s.Offset+s.filled] = records[i].Value
		}
		s.filled++
	}
	for i := range p.sources {
		if s := &p.sources[i]; s.filled != s.Records {
			err := lost("rocprofiler-sdk gave %d values of %s where its dimensions %v call for %d", s.filled, s.Name, s.Dimensions, s.Records)
			if p.gpu.AmongOtherKinds() {
				err.Remedy = sdk.MixedRemedy
			}
			return err
		}
	}
	return nil
}

type ownedRecord struct {
	id    uint64
	owner *source
}

func (p *plan) ownerLocked(record uint64) (*source, error) {
	if s := p.owners[record]; s != nil {
		return s, nil
	}
	key, err := p.tool.RecordCounter(record)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(p.sources, func(s source) bool { return s.key == key })
	if i < 0 {
		return nil, lost("rocprofiler-sdk gave a value of counter %d, which was not asked for", key)
	}
	p.owners[record] = &p.sources[i]
	return &p.sources[i], nil
}

func lost(format string, args ...any) *driver.Error {
	return &driver.Error{Kind: driver.ErrLost, Detail: fmt.Sprintf(format, args...)}
}
