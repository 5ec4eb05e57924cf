package format

import (
	"bufio"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// rowsHeader is the header of rocprofv3's counter_collection.csv.
const rowsHeader = `"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Id","Kernel_Name",` +
	`"Workgroup_Size","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count",` +
	`"Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"` + "\n"

// graphMark begins the name of a row that is a whole replayed graph.
const graphMark = "[graph]"

// unnamedKernel stands for the name of a kernel that has none.
const unnamedKernel = "[unnamed]"

// KernelName returns the name under which a launch appears in every file.
func KernelName(k *counters.Kernel) string {
	switch {
	case k.Graph:
		return strings.TrimSpace(graphMark + " " + safetext.Clean(k.Name))
	case k.Name == "":
		return unnamedKernel
	default:
		return safetext.Clean(k.Name)
	}
}

// NumberOf returns the number of a value, without its event.
func NumberOf(v counters.Value) number.Number {
	if v.Event().Count {
		return number.Count(v.Uint64())
	}
	return number.Real(v.Float64()).EstimatedIf(v.Quality() == counters.Estimated)
}

// Rows streams the CSV, with a line for each counter of each launch. As in rocprofv3's, text is
// quoted and numbers are not. Errors are left in the [bufio.Writer] for whoever flushes it.
type Rows struct {
	// Written is the number of bytes so far.
	Written int64

	w    *bufio.Writer
	pid  uint64
	line []byte
}

// NewRows begins the CSV of a process.
func NewRows(w *bufio.Writer, pid int) *Rows {
	_, _ = w.WriteString(rowsHeader)
	return &Rows{w: w, pid: uint64(pid), Written: int64(len(rowsHeader))}
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = append(strconv.AppendUint(dst, n, 10), ',')
	}
	return dst
}

func appendCell(dst []byte, text string) []byte {
	return append(append(append(dst, '"'), strings.ReplaceAll(safetext.Cell(text), `"`, `""`)...), `",`...)
}

func unixNano(t time.Time) uint64 {
	if t.IsZero() {
		return 0
	}
	return uint64(t.UnixNano())
}

// Add writes the lines of one launch.
func (r *Rows) Add(k *counters.Kernel, name string, values []result.Reading) {
	b := appendNumbers(r.line[:0], k.Correlation, k.Dispatch)
	b = appendCell(b, "Agent "+strconv.Itoa(k.Device))
	b = appendNumbers(b, k.Stream, r.pid, uint64(k.Thread), k.Grid[0]*k.Grid[1]*k.Grid[2], k.KernelID)
	b = appendCell(b, name)
	b = appendNumbers(b, uint64(k.Workgroup[0])*uint64(k.Workgroup[1])*uint64(k.Workgroup[2]),
		uint64(k.SharedBytes), uint64(k.ScratchBytes), uint64(k.VGPRs), uint64(k.AccumVGPRs), uint64(k.SGPRs))
	shared := len(b)
	for _, v := range values {
		b = append(append(appendCell(b[:shared], v.Event), v.Value.Digits()...), ',')
		b = appendNumbers(b, unixNano(k.Start), unixNano(k.End))
		b[len(b)-1] = '\n'
		_, _ = r.w.Write(b)
		r.Written += int64(len(b))
	}
	r.line = b
}
