package result

import (
	"bufio"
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

	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/safetext"
)

// Other tools' files do not say which counters add up. These are the names of
// hardware counts, less those of the rates and levels that look like them.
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
	colStart // older versions of rocprofv3 have no times
	colEnd
)

var columnNames = [...]string{"Dispatch_Id", "Agent_Id", "Kernel_Name", "Counter_Name", "Counter_Value", "Start_Timestamp", "End_Timestamp"}

// rowReader sums a CSV up by kernel, in memory that does not grow with its rows.
type rowReader struct {
	summary *Summary
	at      [len(columnNames)]int
	events  map[string]int
	kernels map[string]int // by the name as it is in the file
	// The rows of a launch follow each other.
	dispatch, agent string
	kernel          int
}

// readRows replaces the summary's kernels with those of a CSV. A ratio is kept
// only for a kernel that ran once, as its raw counters are not in the file.
func readRows(path string, s *Summary) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, 64<<10)
	if mark, _ := in.Peek(3); string(mark) == "\xef\xbb\xbf" {
		_, _ = in.Discard(3) // spreadsheets save a byte order mark
	}
	lines := csv.NewReader(in)
	lines.ReuseRecord = true

	r := rowReader{summary: s, events: map[string]int{}, kernels: map[string]int{}, kernel: -1}
	s.Kernels = nil
	for i, e := range s.Events {
		r.events[e.Counter] = i
	}
	for use := r.header; ; use = r.row {
		record, err := lines.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := use(record); err != nil {
			line, _ := lines.FieldPos(0)
			return fmt.Errorf("%s: line %d: %w", path, line, err)
		}
	}
	if lines.FieldsPerRecord == 0 {
		return fmt.Errorf("%s: the file is empty", path)
	}
	s.widen()
	return nil
}

func (r *rowReader) header(record []string) error {
	for i, name := range columnNames {
		if r.at[i] = slices.Index(record, name); r.at[i] < 0 && i < colStart {
			return fmt.Errorf("there is no column %s, so this is not a counter_collection.csv", name)
		}
	}
	return nil
}

func (r *rowReader) row(record []string) error {
	s := r.summary
	name, counter := record[r.at[colKernel]], record[r.at[colCounter]]
	value, err := ParseNumber(record[r.at[colValue]])
	if err != nil {
		return fmt.Errorf("Counter_Value: %w", err)
	}
	event, known := r.events[counter]
	if !known {
		if len(s.Events) == limits.SetEvents {
			return fmt.Errorf("there are more than %d counters", limits.SetEvents)
		}
		counter = strings.Clone(counter)
		event, r.events[counter] = len(s.Events), len(s.Events)
		s.Events = append(s.Events, Event{Name: counter, Counter: safetext.FromCell(counter), Additive: knownToAdd(counter)})
	}
	kernel, known := r.kernels[name]
	if !known {
		name = strings.Clone(name)
		kernel, r.kernels[name] = len(s.Kernels), len(s.Kernels)
		s.Kernels = append(s.Kernels, Kernel{Name: safetext.FromCell(name), Graph: strings.HasPrefix(name, graphMark)})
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
		k.Values[event] = Number{}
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
		if times[i], err = strconv.ParseUint(record[r.at[column]], 10, 63); err != nil {
			return 0, fmt.Errorf("%s: %.40q is not a whole number", columnNames[column], record[r.at[column]])
		}
	}
	if times[0] == 0 || times[1] < times[0] {
		return 0, nil
	}
	return time.Duration(times[1] - times[0]), nil
}

func pad(numbers []Number, width int) []Number {
	return append(numbers, make([]Number, max(width-len(numbers), 0))...)
}

// widen gives every list a number for each event.
func (s *Summary) widen() {
	width := len(s.Events)
	if s.Totals != nil {
		s.Totals = pad(s.Totals, width)
	}
	for i := range s.Kernels {
		s.Kernels[i].Values = pad(s.Kernels[i].Values, width)
	}
	for i := range s.Regions {
		r := &s.Regions[i]
		r.Inclusive, r.Exclusive = pad(r.Inclusive, width), pad(r.Exclusive, width)
	}
}
