package collective

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/internal/result"
)

// slack is an overlap that is put down to the rounding of the device's times.
const slack = time.Microsecond

// Spans reads a rank's spans. It passes over a last line that a kill cut short.
func (r *Rank) Spans() ([]Span, error) {
	file, err := os.Open(r.Path + SpansSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var spans []Span
	for decoder := json.NewDecoder(bufio.NewReader(file)); ; {
		var s Span
		switch err := decoder.Decode(&s); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return spans, nil
		case err != nil:
			return nil, fmt.Errorf("%s: span %d is damaged: %w", file.Name(), len(spans)+1, err)
		}
		spans = append(spans, s)
	}
}

// Slices returns a rank's spans for a trace. Those that overlap without nesting,
// as a send and a receive may, go on tracks of their own.
func (r *Rank) Slices() ([]result.Slice, error) {
	spans, err := r.Spans()
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(spans, func(a, b Span) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.Duration, a.Duration)) })
	group := fmt.Sprintf("communicator %s rank %d", cmp.Or(r.Name, r.Communicator), r.Rank)
	tracks := map[string][]*lane{}
	all := make([]result.Slice, len(spans))
	for i, s := range spans {
		slice := result.Slice{Group: group, Track: s.Track, Name: s.Name, Start: time.Unix(0, s.Start), Args: s.args()}
		slice.End = slice.Start.Add(s.Duration)
		n := slices.IndexFunc(tracks[s.Track], func(l *lane) bool { return l.place(&slice) })
		if n < 0 {
			n, tracks[s.Track] = len(tracks[s.Track]), append(tracks[s.Track], &lane{slice.End})
		}
		if n > 0 {
			slice.Track += fmt.Sprintf(" (%d)", n+1)
		}
		all[i] = slice
	}
	return all, nil
}

// WriteTrace writes the spans of some ranks as a Perfetto trace. If join is set
// the trace is there already, and they are added to it.
func WriteTrace(path string, join bool, ranks []*Rank) error {
	fill := func(add func(result.Slice)) error {
		for _, r := range ranks {
			all, err := r.Slices()
			if err != nil {
				return err
			}
			for _, slice := range all {
				add(slice)
			}
		}
		return nil
	}
	if join {
		return result.ExtendTrace(path, fill)
	}
	var origin time.Time
	for _, r := range ranks {
		if origin.IsZero() || r.Created.Before(origin) {
			origin = r.Created
		}
	}
	return result.WriteTrace(path, "collectives", origin, fill)
}

// lane holds the ends of the slices that are open on a track, outermost first.
type lane []time.Time

// place reports whether the next slice fits, and trims its end if need be.
func (l *lane) place(s *result.Slice) bool {
	open := *l
	for len(open) > 0 && !open[len(open)-1].After(s.Start) {
		open = open[:len(open)-1]
	}
	if len(open) > 0 {
		switch outer := open[len(open)-1]; {
		case s.End.Sub(outer) > slack:
			return false
		case s.End.After(outer):
			s.End = outer
		}
	}
	open = append(open, s.End)
	*l = open
	return true
}

func (s Span) args() map[string]string {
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
