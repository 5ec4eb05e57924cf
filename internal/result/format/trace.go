package format

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const (
	// Our groups and tracks need numbers that no real process or thread has, and Linux's end at
	// 2^22. What is added to a finished trace is numbered from further up still.
	firstTrackID      = 1<<22 + 1
	firstAddedTrackID = 1 << 30

	traceEnd = "\n]}\n"
)

// Slice is a stretch of time on a track of the trace.
type Slice struct {
	// Group and Track name the track, which is made on first use. The slices of one track must
	// nest or be disjoint.
	Group, Track string
	Name         string
	Start, End   time.Time
	// Args are shown when the slice is selected.
	Args map[string]string
}

// Trace streams Chrome's JSON trace format, one event to a line. Our groups are that format's
// processes, and our tracks are its threads. The methods return no errors, because a
// [bufio.Writer] keeps its first error for whoever flushes it.
type Trace struct {
	w      *bufio.Writer
	origin time.Time
	pid    int
	nextID int
	groups map[string]int
	tracks map[[2]string]int
	args   []byte // The arguments of the next slice, as JSON.
	line   []byte
}

// NewTrace begins the trace of a process.
func NewTrace(w *bufio.Writer, h result.Header) *Trace {
	t := continueTrace(w, h.Start)
	t.pid, t.nextID = h.PID, firstTrackID
	// Times count from the origin, since a JSON number cannot hold Unix nanoseconds exactly.
	fmt.Fprintf(w, `{"displayTimeUnit":"ns","otherData":{"wavecount_version":%d,"origin_unix_ns":"%d"},"traceEvents":[`+"\n", result.Version, h.Start.UnixNano())
	name := h.Program
	if h.Rank != nil {
		name += " rank " + strconv.Itoa(*h.Rank)
	}
	fmt.Fprintf(w, `{"ph":"M","name":"process_name","pid":%d,"args":{"name":%s}}`, t.pid, appendJSON(nil, name))
	return t
}

// continueTrace returns a writer for the events that follow those of an earlier one.
func continueTrace(w *bufio.Writer, origin time.Time) *Trace {
	return &Trace{w: w, origin: origin, nextID: firstAddedTrackID, groups: map[string]int{}, tracks: map[[2]string]int{}}
}

var jsonEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendJSON appends text as a JSON string. Once it is cleaned, only two characters need escapes.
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

// group returns the number of a group, and declares the group if it is new.
func (t *Trace) group(name string) int {
	if t.groups[name] == 0 {
		t.groups[name] = t.nextID
		t.nextID++
		fmt.Fprintf(t.w, ",\n"+`{"ph":"M","name":"process_name","pid":%d,"args":{"name":%s}}`, t.groups[name], appendJSON(nil, name))
	}
	return t.groups[name]
}

// track returns the numbers of a track and its group, and declares the track if it is new.
func (t *Trace) track(group, name string) (pid, tid int) {
	pid, key := t.group(group), [2]string{group, name}
	if t.tracks[key] == 0 {
		t.tracks[key] = t.nextID
		t.nextID++
		fmt.Fprintf(t.w, ",\n"+`{"ph":"M","name":"thread_name","pid":%d,"tid":%d,"args":{"name":%s}}`, pid, t.tracks[key], appendJSON(nil, name))
	}
	return pid, t.tracks[key]
}

// argKey returns the next slice's arguments, followed by the key of one more.
func (t *Trace) argKey(name string) []byte {
	if len(t.args) > 0 {
		t.args = append(t.args, ',')
	}
	return append(appendJSON(t.args, name), ':')
}

func (t *Trace) textArg(name, text string) { t.args = appendJSON(t.argKey(name), text) }

func (t *Trace) numberArg(name string, n number.Number) {
	if !n.Defined() || n.Estimated() {
		t.textArg(name, n.String())
	} else {
		t.args = append(t.argKey(name), n.Digits()...)
	}
}

// emit writes a slice with the arguments that were given since the last one.
func (t *Trace) emit(category, name string, pid, tid int, start, end time.Time) {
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

// DeviceGroup returns the name of the group that holds a device's kernels and counter tracks.
func DeviceGroup(backend string, index int) string { return backend + " device " + strconv.Itoa(index) }

// AddKernel adds a launch to the track of its stream, if its times are known.
func (t *Trace) AddKernel(k *counters.Kernel, name string, values []result.Reading) {
	if k.Start.IsZero() || k.End.IsZero() {
		return
	}
	pid, tid := t.track(DeviceGroup(k.Backend, k.Device), "stream "+strconv.FormatUint(k.Stream, 10))
	for _, v := range values {
		t.numberArg(v.Event, v.Value)
	}
	t.numberArg("dispatch", number.Count(k.Dispatch))
	t.numberArg("thread", number.Count(uint64(k.Thread)))
	t.textArg("grid", fmt.Sprintf("%dx%dx%d", k.Grid[0], k.Grid[1], k.Grid[2]))
	t.textArg("workgroup", fmt.Sprintf("%dx%dx%d", k.Workgroup[0], k.Workgroup[1], k.Workgroup[2]))
	if k.Region != "" {
		t.textArg("region", k.Region)
	}
	if k.HostTimed {
		t.textArg("timed_by", "host")
	}
	t.emit("kernel", name, pid, tid, k.Start, k.End)
}

// AddRegion adds a call of a region to the track of its thread.
func (t *Trace) AddRegion(call counters.RegionCall) {
	for _, v := range call.Sums.Values() {
		t.numberArg(v.Name(), NumberOf(v))
	}
	if call.Err != nil {
		t.textArg("error", call.Err.Error())
	}
	// The slice stays on the wall clock, so that it holds its kernels and the calls within it.
	t.numberArg("overhead_ns", number.Count(uint64(call.Overhead)))
	t.emit("region", call.Name, t.pid, call.Thread, call.Start, call.End)
}

// AddSlice adds a slice to the track that it names.
func (t *Trace) AddSlice(s Slice) {
	pid, tid := t.track(s.Group, s.Track)
	for _, name := range slices.Sorted(maps.Keys(s.Args)) {
		t.textArg(name, s.Args[name])
	}
	t.emit("user", s.Name, pid, tid, s.Start, s.End)
}

// AddSample sets a counter track from a time on. The format cannot show an undefined number, so
// that is left out.
func (t *Trace) AddSample(group, track string, at time.Time, n number.Number) {
	if n.Defined() {
		pid := t.group(group)
		fmt.Fprintf(t.w, ",\n"+`{"ph":"C","name":%s,"pid":%d,"ts":%s,"args":{"value":%s}}`,
			appendJSON(nil, track), pid, appendMicroseconds(nil, at.Sub(t.origin)), n.Digits())
	}
}

// Finish ends the trace.
func (t *Trace) Finish() { _, _ = t.w.WriteString(traceEnd) }
