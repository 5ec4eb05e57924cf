package format

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// Other tools' files do not say which counters add up, so that is decided by name. countNames
// matches the names of hardware counts, and ratioNames the rates and levels that look like them.
var (
	countNames = regexp.MustCompile(`^((SQC?|GRBM|TC[ACP]|T[AD]|SPI|CP[CF]|GDS|GL[12][AC])_[A-Z0-9_]+(_sum)?|(FETCH|WRITE)_SIZE|` +
		`(Fetch|Write)Size|Wavefronts|MfmaFlops\w*|TOTAL_\d+_OPS|PAPI_[A-Z0-9_]+|\w+__\w+(\.sum|:stat=sum)|waves|instructions|bytes_read|bytes_written)$`)
	ratioNames = regexp.MustCompile(`_(UTIL|RATE|RATIO|PERCENT|AVG|MAX|MIN)(_|$)`)
)

func knownToAdd(counter string) bool {
	return countNames.MatchString(counter) && !ratioNames.MatchString(counter)
}

// The columns that are read.
const (
	colDispatch = iota
	colAgent
	colKernel
	colCounter
	colValue
	colStart // Older versions of rocprofv3 have no times.
	colEnd
)

var columnNames = [...]string{"Dispatch_Id", "Agent_Id", "Kernel_Name", "Counter_Name", "Counter_Value", "Start_Timestamp", "End_Timestamp"}

// rowReader sums a CSV up by kernel, in memory that does not grow with its rows.
type rowReader struct {
	summary *result.Summary
	width   int                   // The number of cells in the header, or 0 before it was read.
	at      [len(columnNames)]int // Where each column stands in a row, or -1.
	// These give the index in the summary for a name as the file spells it.
	events, kernels map[string]int
	// These identify the launch of the previous row. A launch's rows follow each other, so a
	// change in any of them means a new launch.
	dispatch, agent string
	kernel          int
}

// readRows replaces the summary's kernels with those of a CSV. A ratio is kept only for a kernel
// that ran once, because the raw sums that would combine several are not in the file.
func (l *loader) readRows(path string, s *result.Summary) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := &boundedReader{Reader: transform.NewReader(f, unicode.BOMOverride(transform.Nop))}
	lines := newCSV(in)

	r := rowReader{summary: s, events: map[string]int{}, kernels: map[string]int{}, kernel: -1}
	s.Kernels = nil
	for i, e := range s.Events {
		r.events[e.Counter] = i
	}
	for {
		record, err := lines.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		in.sinceRow = 0
		if err := r.take(record); err != nil {
			line, _ := lines.FieldPos(0)
			return fmt.Errorf("%s: line %d: %w", path, line, err)
		}
	}
	if r.width == 0 {
		return fmt.Errorf("%s: the file is empty", path)
	}
	if in.last != '\n' {
		l.note(path + " stops within a line, so it may have been cut short")
	}
	padLists(s)
	return nil
}

// maxRowBytes is far above any kernel's name. It stops a file that has no line
// ends, or a quote that never closes, from filling the memory.
const maxRowBytes = 16 << 20

// boundedReader fails once a row has grown too long.
type boundedReader struct {
	io.Reader
	sinceRow int  // The bytes read since the last whole row. The caller resets it.
	last     byte // The last byte that was read.
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.sinceRow > maxRowBytes {
		return 0, fmt.Errorf("a row is longer than %d MiB, so this is not a %s", maxRowBytes>>20, RowsFile)
	}
	n, err := b.Reader.Read(p)
	b.sinceRow += n
	if n > 0 {
		b.last = p[n-1]
	}
	return n, err
}

// newCSV takes the separator from the header, since spreadsheets save with others.
func newCSV(r io.Reader) *csv.Reader {
	in := bufio.NewReaderSize(r, 64<<10)
	lines := csv.NewReader(in)
	lines.ReuseRecord, lines.FieldsPerRecord = true, -1
	head, _ := in.Peek(256) // Reading the first row meets any error again.
	if i := bytes.IndexAny(head, ",;\t"); i >= 0 {
		lines.Comma = rune(head[i])
	}
	return lines
}

func (r *rowReader) take(record []string) error {
	switch {
	case !slices.ContainsFunc(record, func(cell string) bool { return strings.TrimSpace(cell) != "" }):
		return nil
	case r.width == 0:
		return r.header(record)
	case len(record) != r.width:
		return fmt.Errorf("the row has %d cells and the header %d, so the file is damaged or cut short", len(record), r.width)
	default:
		return r.row(record)
	}
}

func (r *rowReader) header(record []string) error {
	r.width = len(record)
	for i, name := range columnNames {
		r.at[i] = slices.IndexFunc(record, func(cell string) bool { return strings.EqualFold(strings.TrimSpace(cell), name) })
		if r.at[i] < 0 && i < colStart {
			return fmt.Errorf("there is no column %s, so this is not a counter_collection.csv", name)
		}
	}
	return nil
}

func (r *rowReader) row(record []string) error {
	s := r.summary
	name, counter := record[r.at[colKernel]], record[r.at[colCounter]]
	value, err := number.Parse(record[r.at[colValue]])
	if err != nil {
		return fmt.Errorf("Counter_Value: %w", err)
	}
	event, known := r.events[counter]
	if !known {
		if counter == "" {
			return errors.New("the row names no counter; remove it")
		}
		if len(s.Events) == limits.SetEvents {
			return fmt.Errorf("there are more than %d counters", limits.SetEvents)
		}
		counter = strings.Clone(counter)
		event, r.events[counter] = len(s.Events), len(s.Events)
		s.Events = append(s.Events, result.Event{Name: counter, Counter: safetext.FromCell(counter), Additive: knownToAdd(counter)})
	}
	kernel, known := r.kernels[name]
	if !known {
		name = strings.Clone(name)
		kernel, r.kernels[name] = len(s.Kernels), len(s.Kernels)
		s.Kernels = append(s.Kernels, result.Kernel{Name: safetext.FromCell(name), Graph: strings.HasPrefix(name, graphMark)})
	}

	k := &s.Kernels[kernel]
	if dispatch, agent := record[r.at[colDispatch]], record[r.at[colAgent]]; dispatch != r.dispatch || agent != r.agent || kernel != r.kernel {
		r.dispatch, r.agent, r.kernel = dispatch, agent, kernel
		elapsed, err := r.elapsed(record)
		if err != nil {
			return err
		}
		k.Launches++
		k.Time += elapsed
	}
	k.Values = pad(k.Values, event+1)
	if s.Events[event].Additive || k.Launches == 1 && !k.Values[event].Defined() {
		k.Values[event] = k.Values[event].Add(value)
	} else {
		k.Values[event] = number.Number{}
	}
	return nil
}

func (r *rowReader) elapsed(record []string) (time.Duration, error) {
	var times [2]uint64
	for i, column := range [...]int{colStart, colEnd} {
		if r.at[column] < 0 {
			return 0, nil
		}
		var err error
		times[i], err = strconv.ParseUint(record[r.at[column]], 10, 63)
		if err != nil {
			return 0, fmt.Errorf("%s: %.40q is not a whole number", columnNames[column], record[r.at[column]])
		}
	}
	if times[0] == 0 || times[1] < times[0] {
		return 0, nil
	}
	return time.Duration(times[1] - times[0]), nil
}

// pad extends a list with zero entries until it has the given length.
func pad[List ~[]Entry, Entry number.Number | result.Numbers](list List, length int) List {
	return append(list, make(List, max(length-len(list), 0))...)
}

// padLists gives every list of the summary an entry for each event that the rows have added.
func padLists(s *result.Summary) {
	width := len(s.Events)
	if s.Totals != nil {
		s.Totals, s.TotalSums = pad(s.Totals, width), pad(s.TotalSums, width)
	}
	for i := range s.Kernels {
		s.Kernels[i].Values = pad(s.Kernels[i].Values, width)
	}
	for i := range s.Regions {
		r := &s.Regions[i]
		r.Inclusive, r.InclusiveSums = pad(r.Inclusive, width), pad(r.InclusiveSums, width)
		r.Exclusive, r.ExclusiveSums = pad(r.Exclusive, width), pad(r.ExclusiveSums, width)
	}
}
