package format

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/wavecount/wavecount/internal/text/decode"
)

// column is one of the columns of a CSV that are read.
type column int

const (
	colDispatch column = iota
	colAgent
	colKernel
	colCounter
	colValue
	// The rest are optional. Older versions of rocprofv3 have no times.
	colStart
	colEnd
	colProcess
	// colGUID tells apart the processes of different nodes in the converter's files.
	colGUID
	// colOldGUID is what the converter of ROCm 7.0 calls that column.
	colOldGUID
)

var columnNames = [...]string{
	"Dispatch_Id", "Agent_Id", "Kernel_Name", "Counter_Name", "Counter_Value",
	"Start_Timestamp", "End_Timestamp", "Process_Id", "Guid", "Pid",
}

// row holds a row's cells by their column. The cell of a column that the file lacks is empty.
type row [len(columnNames)]string

// header is the layout of a CSV.
type header struct {
	separator rune
	width     int                   // The number of cells up to the last that has a name.
	at        [len(columnNames)]int // Where each column stands in a row, or -1.
}

func (h *header) has(c column) bool { return h.at[c] >= 0 }

// headBytes is how far into a file its header is looked for.
const headBytes = 64 << 10

// findHeader returns the header of a file that begins with head, and where its line begins. It
// passes over whatever stands above, such as a title or the line "sep=;" that Excel understands.
func findHeader(head string) (h header, offset int, err error) {
	if strings.TrimSpace(head) == "" {
		return h, 0, errors.New("the file is empty")
	}
	mostFound, lacking := 0, colDispatch
	for line := range strings.Lines(head) {
		for _, separator := range ",;\t|" {
			h = parseHeader(line, separator)
			required := h.at[:colStart]
			first := slices.Index(required, -1)
			if first < 0 {
				return h, offset, nil
			}
			if found := len(slices.DeleteFunc(slices.Clone(required), func(at int) bool { return at < 0 })); found > mostFound {
				mostFound, lacking = found, column(first)
			}
		}
		offset += len(line)
	}
	return h, 0, fmt.Errorf("there is no column %s, so this is not a %s", columnNames[lacking], RowsFile)
}

func parseHeader(line string, separator rune) header {
	h := header{separator: separator}
	names := strings.Split(line, string(separator))
	for i, name := range names {
		names[i] = lettersOf(name)
		if strings.Trim(name, "\" \t\n") != "" {
			h.width = i + 1
		}
	}
	for c, name := range columnNames {
		h.at[c] = slices.Index(names, lettersOf(name))
	}
	return h
}

// lettersOf returns what is compared of a column's name, so that "kernel name" is "Kernel_Name".
func lettersOf(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, name)
}

// table is an open CSV of counters.
type table struct {
	header
	path    string
	file    *os.File
	in      *boundedReader
	records *csv.Reader
	above   int // The number of lines above the header.
	cells   int // The number of cells in the latest row.
}

func openTable(path string) (*table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	t := &table{path: path, file: file, in: &boundedReader{Reader: decode.NewReader(file)}}
	text := bufio.NewReaderSize(t.in, headBytes)
	head, _ := text.Peek(headBytes) // Reading the rows meets any error again.
	h, offset, err := findHeader(string(head))
	if err != nil {
		file.Close()
		if other := describeText(path, string(head)); other != "" {
			return nil, fmt.Errorf("%s %s", path, other)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	t.header, t.above = h, strings.Count(string(head[:offset]), "\n")
	_, _ = text.Discard(offset) // These bytes are in the buffer.
	t.records = csv.NewReader(text)
	t.records.Comma, t.records.ReuseRecord, t.records.FieldsPerRecord = h.separator, true, -1
	t.records.TrimLeadingSpace = h.separator != '\t'
	return t, nil
}

// each calls take with every row, and closes the file. It passes over empty rows, and over the
// headers of files that were joined to this one.
func (t *table) each(take func(r *row) error) error {
	defer t.file.Close()
	var cells row
	for {
		record, err := t.records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s: line %d: %w, so the file is damaged or cut short", t.path, t.above+bad.StartLine, bad.Err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.path, err)
		}
		t.in.sinceRow, t.cells = 0, len(record)
		used := len(record)
		for used > 0 && strings.TrimSpace(record[used-1]) == "" {
			used--
		}
		switch {
		case used == 0:
		case len(record) < t.width || used > t.width:
			err = fmt.Errorf("the row has %d cells and the header %d, so the file is damaged or cut short", len(record), t.width)
		case strings.EqualFold(record[t.at[colCounter]], columnNames[colCounter]) || t.line() == t.above+1:
		default:
			for c, at := range t.at {
				if at >= 0 {
					cells[c] = strings.TrimSpace(record[at])
				}
			}
			err = take(&cells)
		}
		if err != nil {
			return fmt.Errorf("%s: line %d: %w", t.path, t.line(), err)
		}
	}
}

// line returns the number of the line on which the current row begins.
func (t *table) line() int {
	line, _ := t.records.FieldPos(0)
	return t.above + line
}

// unendedColumn returns the column in whose last cell the file stops, with neither a line end nor a
// closing quote. It reports false if there is none, or if that column is not read.
func (t *table) unendedColumn() (column, bool) {
	c := slices.Index(t.at[:], t.width-1)
	return column(c), c >= 0 && t.in.last != '\n' && t.in.last != '"' && t.cells == t.width
}

// maxRowBytes is far above any kernel's name. It stops a file that has no line ends, or a quote
// that never closes, from filling the memory.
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
