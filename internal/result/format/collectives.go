package format

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/result"
)

// roundingOverlap is how far a slice may outlast the one around it before the two are taken to
// overlap. The device rounds its times, so a smaller overlap means nothing.
const roundingOverlap = time.Microsecond

// WriteCollectives writes a trace of the collectives of some ranks. If the trace at path is that
// of a recording, recorded is its summary, and the collectives are added to what the trace holds.
func WriteCollectives(path string, recorded *result.Summary, ranks []*collective.Rank) error {
	file, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	defer file.Discard()
	var t *Trace
	if recorded != nil {
		if err := copyWithoutEnd(file, path); err != nil {
			return err
		}
		t = continueTrace(file.Writer, recorded.Start)
	} else {
		h := result.Header{Program: "collectives", PID: os.Getpid()}
		for _, r := range ranks {
			if h.Start.IsZero() || r.Created.Before(h.Start) {
				h.Start = r.Created
			}
		}
		t = NewTrace(file.Writer, h)
	}
	for _, r := range ranks {
		if err := t.addCollectives(r); err != nil {
			return err
		}
	}
	t.Finish()
	return atomicfile.Commit(file)
}

// copyWithoutEnd copies a trace up to the brackets that close it, so that more events can follow.
func copyWithoutEnd(w io.Writer, path string) error {
	trace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer trace.Close()
	info, err := trace.Stat()
	if err != nil {
		return err
	}
	if _, err := io.CopyN(w, trace, max(info.Size()-int64(len(traceEnd)), 0)); err != nil {
		return err
	}
	if end, err := io.ReadAll(trace); err != nil || !bytes.Equal(end, []byte(traceEnd)) {
		return cmp.Or(err, fmt.Errorf("%s is not a trace as wavecount writes them", path))
	}
	return nil
}

// addCollectives adds a rank's spans. Spans that overlap without nesting, as a send and a receive
// may, cannot share a track, so a track is drawn as several lanes where it needs them.
func (t *Trace) addCollectives(r *collective.Rank) error {
	spans, err := r.Spans()
	if err != nil {
		return err
	}
	slices.SortStableFunc(spans, func(a, b collective.Span) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.Duration, a.Duration))
	})
	group := fmt.Sprintf("communicator %s rank %d", cmp.Or(r.Name, r.Communicator), r.Rank)
	lanes := map[string][]*lane{}
	for _, s := range spans {
		slice := Slice{Group: group, Track: s.Track, Name: s.Name, Start: time.Unix(0, s.Start), Args: spanArgs(s)}
		slice.End = slice.Start.Add(s.Duration)
		n := slices.IndexFunc(lanes[s.Track], func(l *lane) bool { return l.place(&slice) })
		if n < 0 {
			n = len(lanes[s.Track])
			lanes[s.Track] = append(lanes[s.Track], &lane{slice.End})
		}
		if n > 0 {
			slice.Track += fmt.Sprintf(" (%d)", n+1)
		}
		t.AddSlice(slice)
	}
	return nil
}

// lane holds the ends of the slices that are open on one line of the trace, outermost first.
type lane []time.Time

// place puts the next slice in the lane, and reports whether it fits there. If the slice
// outlasts the one around it only by rounding, its end is trimmed.
func (l *lane) place(s *Slice) bool {
	open := *l
	for len(open) > 0 && !open[len(open)-1].After(s.Start) {
		open = open[:len(open)-1]
	}
	if len(open) > 0 {
		switch outer := open[len(open)-1]; {
		case s.End.Sub(outer) > roundingOverlap:
			return false
		case s.End.After(outer):
			s.End = outer
		}
	}
	open = append(open, s.End)
	*l = open
	return true
}

func spanArgs(s collective.Span) map[string]string {
	args := map[string]string{}
	if s.Bytes > 0 {
		args["bytes"] = strconv.FormatUint(s.Bytes, 10)
	}
	if s.Sequence != nil {
		args["sequence"] = strconv.FormatUint(*s.Sequence, 10)
	}
	if s.Peer != nil {
		args["peer"] = strconv.Itoa(*s.Peer)
	}
	if s.Algorithm != "" {
		args["algorithm"], args["protocol"] = s.Algorithm, s.Protocol
	}
	if s.Estimated {
		args["timed_by"] = "host"
	}
	return args
}
