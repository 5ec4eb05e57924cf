package result

import (
	"bufio"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// rowsHeader is that of rocprofv3's counter_collection.csv.
const rowsHeader = `"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Id","Kernel_Name",` +
	`"Workgroup_Size","LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count",` +
	`"Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"` + "\n"

// graphMark begins the name of a row that is a whole replayed graph.
const graphMark = "[graph]"

// KernelName returns the name under which a launch appears in every file.
func KernelName(k *counters.Kernel) string {
	switch {
	case k.Graph:
		return strings.TrimSpace(graphMark + " " + safetext.Clean(k.Name))
	case k.Name == "":
		return "[unnamed]"
	default:
		return safetext.Clean(k.Name)
	}
}

// rowWriter streams the CSV: a line for each counter of each launch. As in
// rocprofv3's, text is quoted and numbers are not. The writer keeps its first error.
type rowWriter struct {
	w       *bufio.Writer
	pid     uint64
	written int64
	line    []byte
}

func newRowWriter(w *bufio.Writer, pid int) *rowWriter {
	_, _ = w.WriteString(rowsHeader)
	return &rowWriter{w: w, pid: uint64(pid), written: int64(len(rowsHeader))}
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

func (r *rowWriter) add(k *counters.Kernel, name string, values []counters.Value, c columns) {
	b := appendNumbers(r.line[:0], k.Correlation, k.Dispatch)
	b = appendCell(b, "Agent "+strconv.Itoa(k.Device))
	b = appendNumbers(b, k.Stream, r.pid, uint64(k.Thread), k.Grid[0]*k.Grid[1]*k.Grid[2], k.KernelID)
	b = appendCell(b, name)
	b = appendNumbers(b, uint64(k.Workgroup[0])*uint64(k.Workgroup[1])*uint64(k.Workgroup[2]),
		uint64(k.SharedBytes), uint64(k.ScratchBytes), uint64(k.VGPRs), uint64(k.AccumVGPRs), uint64(k.SGPRs))
	shared := len(b)
	for _, v := range values {
		b = append(append(appendCell(b[:shared], c.counter(v)), NumberOf(v).Digits()...), ',')
		b = appendNumbers(b, unixNano(k.Start), unixNano(k.End))
		b[len(b)-1] = '\n'
		_, _ = r.w.Write(b)
		r.written += int64(len(b))
	}
	r.line = b
}
