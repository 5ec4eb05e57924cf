package result

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// firstMadeUpID lies above every process and thread that Linux can have.
const firstMadeUpID = 1<<22 + 1

// Slice is a stretch of time on a track of the trace.
type Slice struct {
	// Group and Track name the track, which is made on first use. The slices of
	// one track must nest or be disjoint.
	Group, Track string
	Name         string
	Start, End   time.Time
	// Args are shown when the slice is selected.
	Args map[string]string
}

// trace streams Chrome's JSON trace format, one event to a line. Its groups are
// that format's processes, and its tracks are threads. The writer keeps its
// first error.
type trace struct {
	w      *bufio.Writer
	origin time.Time
	pid    int
	groups map[string]int
	tracks map[[2]string]int
	args   []byte // of the next slice
	line   []byte
}

func newTrace(w *bufio.Writer, s *Summary) *trace {
	t := &trace{w: w, origin: s.Start, pid: s.PID, groups: map[string]int{}, tracks: map[[2]string]int{}}
	// Times count from the origin, since a double cannot hold Unix nanoseconds.
	fmt.Fprintf(w, `{"displayTimeUnit":"ns","otherData":{"wavecount_version":%d,"origin_unix_ns":"%d"},"traceEvents":[`+"\n", Version, s.Start.UnixNano())
	name := s.Program
	if s.Rank != nil {
		name += " rank " + strconv.Itoa(*s.Rank)
	}
	fmt.Fprintf(w, `{"ph":"M","name":"process_name","pid":%d,"args":{"name":%s}}`, t.pid, appendJSON(nil, name))
	return t
}

var jsonEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendJSON appends cleaned text, in which only two characters need escaping.
func appendJSON(dst []byte, text string) []byte {
	return append(append(append(dst, '"'), jsonEscapes.Replace(safetext.Clean(text))...), '"')
}

func appendMicroseconds(dst []byte, d time.Duration) []byte {
	if d < 0 {
		dst, d = append(dst, '-'), -max(d, -1<<62)
	}
	ns := d % 1000
	return append(strconv.AppendInt(dst, int64(d/1000), 10), '.', byte('0'+ns/100), byte('0'+ns/10%10), byte('0'+ns%10))
}

func (t *trace) nextID() int { return firstMadeUpID + len(t.groups) + len(t.tracks) }

func (t *trace) group(name string) int {
	pid, known := t.groups[name]
	if !known {
		pid = t.nextID()
		t.groups[name] = pid
		fmt.Fprintf(t.w, ",\n"+`{"ph":"M","name":"process_name","pid":%d,"args":{"name":%s}}`, pid, appendJSON(nil, name))
	}
	return pid
}

func (t *trace) track(group, name string) (pid, tid int) {
	pid = t.group(group)
	tid, known := t.tracks[[2]string{group, name}]
	if !known {
		tid = t.nextID()
		t.tracks[[2]string{group, name}] = tid
		fmt.Fprintf(t.w, ",\n"+`{"ph":"M","name":"thread_name","pid":%d,"tid":%d,"args":{"name":%s}}`, pid, tid, appendJSON(nil, name))
	}
	return pid, tid
}

func (t *trace) key(name string) []byte {
	if len(t.args) > 0 {
		t.args = append(t.args, ',')
	}
	return append(appendJSON(t.args, name), ':')
}

func (t *trace) text(name, text string) { t.args = appendJSON(t.key(name), text) }

func (t *trace) number(name string, n Number) {
	if !n.Defined() || n.Estimated() {
		t.text(name, n.String())
	} else {
		t.args = append(t.key(name), n.Digits()...)
	}
}

// emit writes a slice with the arguments given since the last one.
func (t *trace) emit(category, name string, pid, tid int, start, end time.Time) {
	b := append(append(t.line[:0], ",\n"+`{"ph":"X","cat":"`...), category...)
	b = appendJSON(append(b, `","name":`...), name)
	b = strconv.AppendInt(append(b, `,"pid":`...), int64(pid), 10)
	b = strconv.AppendInt(append(b, `,"tid":`...), int64(tid), 10)
	b = appendMicroseconds(append(b, `,"ts":`...), start.Sub(t.origin))
	b = appendMicroseconds(append(b, `,"dur":`...), max(end.Sub(start), 0))
	b = append(append(append(b, `,"args":{`...), t.args...), "}}"...)
	_, _ = t.w.Write(b)
	t.line, t.args = b, t.args[:0]
}

func deviceName(backend string, index int) string { return backend + " device " + strconv.Itoa(index) }

func (t *trace) kernel(k *counters.Kernel, name string, values []counters.Value, c columns) {
	if k.Start.IsZero() || k.End.IsZero() {
		return
	}
	pid, tid := t.track(deviceName(k.Backend, k.Device), "stream "+strconv.FormatUint(k.Stream, 10))
	for _, v := range values {
		t.number(c.counter(v), NumberOf(v))
	}
	t.number("dispatch", Count(k.Dispatch))
	t.number("thread", Count(uint64(k.Thread)))
	t.text("grid", fmt.Sprintf("%dx%dx%d", k.Grid[0], k.Grid[1], k.Grid[2]))
	t.text("workgroup", fmt.Sprintf("%dx%dx%d", k.Workgroup[0], k.Workgroup[1], k.Workgroup[2]))
	if k.Region != "" {
		t.text("region", k.Region)
	}
	if k.HostTimed {
		t.text("timed_by", "host")
	}
	t.emit("kernel", name, pid, tid, k.Start, k.End)
}

func (t *trace) region(call counters.RegionCall) {
	for _, v := range call.Sums.Values() {
		t.number(v.Name(), NumberOf(v))
	}
	if call.Err != nil {
		t.text("error", call.Err.Error())
	}
	t.emit("region", call.Name, t.pid, call.Thread, call.Start, call.End)
}

func (t *trace) slice(s Slice) {
	pid, tid := t.track(s.Group, s.Track)
	for _, name := range slices.Sorted(maps.Keys(s.Args)) {
		t.text(name, s.Args[name])
	}
	t.emit("user", s.Name, pid, tid, s.Start, s.End)
}

// sample sets a counter track from a time on. The format has no undefined value.
func (t *trace) sample(group, track string, at time.Time, n Number) {
	if n.Defined() {
		pid := t.group(group)
		fmt.Fprintf(t.w, ",\n"+`{"ph":"C","name":%s,"pid":%d,"ts":%s,"args":{"value":%s}}`,
			appendJSON(nil, track), pid, appendMicroseconds(nil, at.Sub(t.origin)), n.Digits())
	}
}

func (t *trace) finish() { _, _ = t.w.WriteString("\n]}\n") }
