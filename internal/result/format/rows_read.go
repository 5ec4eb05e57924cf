package format

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// roundingShare is the largest share of a kernel's time that rounding may have changed, if the
// time is to be shown as an estimate. Beyond it the time is unknown.
const roundingShare = 0.01

// rowReader sums up a CSV by process and kernel. The rows may be in any order.
type rowReader struct {
	*table
	numbers numberReader
	// recorded is the summary that belongs to the file, if there is one. All rows are then its own.
	recorded *result.Summary

	// events has the file's counters, and eventIndex their places by each spelling of their names.
	events     []result.Event
	eventIndex map[string]int
	processes  []*processRows
	byProcess  map[[2]string]*processRows

	// seen has a bit for each counter of each launch.
	seen map[launchBlock]uint64
	seed maphash.Seed
	// previous is the launch of the row before, and scattered says that some launch's rows do not
	// follow each other.
	previous  launchBlock
	scattered bool
	last      row
	// badValues counts the rows that have no usable value, and firstBad describes the first.
	badValues int
	firstBad  string
}

// launchBlock identifies a launch, and a block of 64 counters.
type launchBlock struct {
	// cells is a hash of the cells that tell the launches of one kernel apart. Keeping the cells
	// themselves would take several times the memory.
	cells         uint64
	kernel, block int32
}

// processRows is one process of a CSV.
type processRows struct {
	result.Summary
	origin rowsOrigin

	kernelIndex map[string]int
	tallyIndex  map[[2]int]int // By the indexes of the kernel and of the file's event.
	// firstDispatch holds the lowest number among each kernel's launches.
	firstDispatch []uint64
}

// rowsOrigin identifies a process across files.
type rowsOrigin struct {
	firstLaunch
	// converted says that the file comes from rocprofv3's converter.
	converted bool
}

type firstLaunch struct {
	pid   int
	start uint64
}

// readRows returns the processes of a CSV in the order of their numbers. There is always one, even
// if the file has no rows. If recorded is not nil, its events keep their places and their meaning.
func readRows(path string, recorded *result.Summary) ([]*processRows, error) {
	t, err := openTable(path)
	if err != nil {
		return nil, err
	}
	r := rowReader{
		table: t, numbers: numberReader{path: path}, recorded: recorded,
		eventIndex: map[string]int{}, byProcess: map[[2]string]*processRows{}, seen: map[launchBlock]uint64{}, seed: maphash.MakeSeed(),
	}
	if recorded != nil {
		r.events = slices.Clone(recorded.Events)
		for i, e := range r.events {
			r.eventIndex[e.Counter] = i
		}
	}
	if err := t.each(r.add); err != nil {
		return nil, err
	}
	if r.processes == nil {
		r.process(&row{})
	}
	slices.SortStableFunc(r.processes, func(a, b *processRows) int { return cmp.Compare(a.PID, b.PID) })
	for _, p := range r.processes {
		r.finishKernels(p)
		r.finishEvents(p)
	}
	r.processes[0].Gaps = r.gaps()
	return r.processes, nil
}

func (r *rowReader) add(cells *row) error {
	value, err := r.numbers.value(cells[colValue])
	if err != nil {
		return fmt.Errorf("%s: %w", columnNames[colValue], err)
	}
	event, err := r.event(cells[colCounter])
	if err != nil {
		return err
	}
	p := r.process(cells)
	kernel := p.kernel(cells[colKernel])
	identity := [...]string{cells[colGUID], cells[colOldGUID], cells[colProcess], cells[colAgent], cells[colDispatch], cells[colStart]}
	launch := launchBlock{cells: maphash.Comparable(r.seed, identity), kernel: int32(kernel)}
	r.last = *cells
	if _, known := r.seen[launch]; known {
		r.scattered = r.scattered || launch != r.previous
	} else {
		start, end, err := r.times(cells)
		if err != nil {
			return err
		}
		r.seen[launch] = 0
		p.addLaunch(kernel, wholeNumber(cells[colDispatch]), start, end)
	}
	r.previous = launch

	launch.block = int32(event / 64)
	bits, bit := r.seen[launch], uint64(1)<<(event%64)
	if bits&bit != 0 {
		return fmt.Errorf("an earlier row has %.80s for dispatch %.40q too; remove one of them", r.events[event].Counter, cells[colDispatch])
	}
	r.seen[launch] = bits | bit

	tally := p.tally(kernel, event)
	// A ratio over no work is "nan", and that is a reading like any other.
	if cells[colValue] != "" && (!r.events[event].Additive || value.Float64() >= 0) {
		tally.Add(value, 1)
		return nil
	}
	r.badValues++
	if r.firstBad == "" {
		r.firstBad = fmt.Sprintf("line %d has %.40q for %.80s", r.line(), cells[colValue], r.events[event].Counter)
	}
	return nil
}

// event returns the index of a counter among the file's events, and adds it if it is new.
func (r *rowReader) event(cell string) (int, error) {
	if index, known := r.eventIndex[cell]; known {
		return index, nil
	}
	if cell == "" {
		return 0, errors.New("the row names no counter; remove it")
	}
	cell = strings.Clone(cell)
	name := usualSpelling(safetext.FromCell(cell))
	index, known := r.eventIndex[name]
	if !known {
		if len(r.events) == limits.SetEvents {
			return 0, fmt.Errorf("there are more than %d counters", limits.SetEvents)
		}
		index = len(r.events)
		r.events = append(r.events, result.Event{Name: name, Counter: name, Additive: knownToAdd(name)})
	}
	r.eventIndex[cell], r.eventIndex[name] = index, index
	return index, nil
}

// process returns the process of a row, and adds it if it is new.
func (r *rowReader) process(cells *row) *processRows {
	key := [2]string{cmp.Or(cells[colGUID], cells[colOldGUID]), cells[colProcess]}
	if r.recorded != nil {
		key = [2]string{}
	}
	p := r.byProcess[key]
	if p == nil {
		p = &processRows{kernelIndex: map[string]int{}, tallyIndex: map[[2]int]int{}}
		p.PID = int(wholeNumber(cells[colProcess]) & math.MaxInt32)
		p.origin = rowsOrigin{firstLaunch{pid: p.PID}, r.has(colGUID) || r.has(colOldGUID)}
		r.byProcess[[2]string{strings.Clone(key[0]), strings.Clone(key[1])}] = p
		r.processes = append(r.processes, p)
	}
	return p
}

// times returns the timestamps of a row. Both are 0 in a file without times. An empty cell gives an
// end before the start, which is to say that the launch's time is not known.
func (r *rowReader) times(cells *row) (start, end uint64, err error) {
	if !r.has(colStart) || !r.has(colEnd) {
		return 0, 0, nil
	}
	if cells[colStart] == "" || cells[colEnd] == "" {
		return 1, 0, nil
	}
	if start, err = r.numbers.timestamp(cells[colStart]); err != nil {
		return 0, 0, fmt.Errorf("%s: %w", columnNames[colStart], err)
	}
	if end, err = r.numbers.timestamp(cells[colEnd]); err != nil {
		return 0, 0, fmt.Errorf("%s: %w", columnNames[colEnd], err)
	}
	return start, end, nil
}

// wholeNumber returns the number of a process or a launch, however it is grouped, or else 0.
func wholeNumber(cell string) uint64 {
	n := numeral{whole: cell}
	if !isDigits(cell) {
		n, _ = splitTimestamp(cell)
	}
	value, _ := n.number()
	count, _ := value.Uint64()
	return count
}

// kernel returns the index of a kernel, and adds it if it is new.
func (p *processRows) kernel(cell string) int {
	cell = strings.ReplaceAll(cell, "\u00a0", " ") // Text that went through a web page has no-break spaces.
	index, known := p.kernelIndex[cell]
	if !known {
		cell = strings.Clone(cell)
		index, p.kernelIndex[cell] = len(p.Kernels), len(p.Kernels)
		p.Kernels = append(p.Kernels, result.Kernel{Name: cmp.Or(safetext.FromCell(cell), unnamedKernel), Graph: strings.HasPrefix(cell, graphMark)})
		p.firstDispatch = append(p.firstDispatch, math.MaxUint64)
	}
	return index
}

func (p *processRows) addLaunch(kernel int, dispatch, start, end uint64) {
	k := &p.Kernels[kernel]
	k.Launches++
	p.Dispatches += dispatch
	p.firstDispatch[kernel] = min(p.firstDispatch[kernel], dispatch)
	switch {
	case end < start || end-start > uint64(math.MaxInt64-k.Time):
		k.Precision = result.Unknown
	case start > 0:
		k.Time += time.Duration(end - start)
		p.origin.start = min(cmp.Or(p.origin.start, start), start)
	}
}

// tally returns a kernel's tally of one of the file's events, and adds it if it is new.
func (p *processRows) tally(kernel, event int) *result.Tally {
	k := &p.Kernels[kernel]
	index, known := p.tallyIndex[[2]int{kernel, event}]
	if !known {
		index, p.tallyIndex[[2]int{kernel, event}] = len(k.Tallies), len(k.Tallies)
		k.Tallies = append(k.Tallies, result.Tally{Event: event})
	}
	return &k.Tallies[index]
}

// finishKernels marks the times that were rounded, and puts the kernels in the order in which they
// first ran.
func (r *rowReader) finishKernels(p *processRows) {
	order := make([]int, len(p.Kernels))
	for i := range p.Kernels {
		order[i] = i
		switch k, step := &p.Kernels[i], r.numbers.timeStep(); {
		case step == 1:
		case step*float64(k.Launches) > roundingShare*float64(k.Time):
			k.Precision = result.Unknown
		default:
			k.Precision = max(k.Precision, result.Estimated)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(p.firstDispatch[a], p.firstDispatch[b]) })
	sorted := make([]result.Kernel, len(order))
	for to, from := range order {
		sorted[to] = p.Kernels[from]
	}
	p.Kernels = sorted
}

// finishEvents gives a process those of the file's events that it has. They keep the file's order
// unless someone has sorted its rows. Then they are ordered by name, much as rocprofv3 has them.
func (r *rowReader) finishEvents(p *processRows) {
	if r.recorded != nil {
		p.Events = r.events
		return
	}
	var used []int
	for key := range p.tallyIndex {
		used = append(used, key[1])
	}
	slices.Sort(used)
	used = slices.Compact(used)
	if r.scattered {
		slices.SortFunc(used, func(a, b int) int { return cmp.Compare(r.events[a].Name, r.events[b].Name) })
	}
	own := map[int]int{}
	for i, event := range used {
		own[event], p.Events = i, append(p.Events, r.events[event])
	}
	for _, k := range p.Kernels {
		for i := range k.Tallies {
			k.Tallies[i].Event = own[k.Tallies[i].Event]
		}
	}
}

// gaps says what is amiss with the file as a whole.
func (r *rowReader) gaps() (gaps []string) {
	// Many programs save the last line without its end, so that alone does not show a cut. A last
	// cell that has lost a digit does, if it has the launch end before its start.
	start, end, err := r.times(&r.last)
	endIsWhole := err == nil && end >= start && r.has(colStart)
	if c, unended := r.unendedColumn(); unended && len(r.seen) > 0 && (c != colEnd || !endIsWhole) {
		gaps = append(gaps, r.path+" stops within a line, so it may have been cut short; if it is whole, end its last line")
	}
	if len(r.seen) == 0 && r.recorded == nil {
		gaps = append(gaps, r.path+" has a header but no rows")
	}
	if r.badValues > 0 {
		gaps = append(gaps, fmt.Sprintf("%s lacks a usable value in %d of its rows: %s", r.path, r.badValues, r.firstBad))
	}
	return gaps
}
