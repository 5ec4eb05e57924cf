// Package list searches the events of a machine's devices, and prints them as it finds them.
package list

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/multi"
)

// Pattern selects events, ignoring letter case.
type Pattern struct {
	text string
	glob *regexp.Regexp // nil unless text has a wildcard
}

// ParsePattern reads plain text, which may occur anywhere in a name or a description, or text with
// * and ?, which must match a whole name.
func ParsePattern(text string) (Pattern, error) {
	if len(text) > limits.NameBytes {
		return Pattern{}, fmt.Errorf("the pattern has %d bytes, and the limit is %d", len(text), limits.NameBytes)
	}
	if name, err := eventname.Parse(text); err == nil && strings.Contains(text, "[") {
		text = name.Base // The instances of a counter, such as TCC_HIT[3], are listed as one event.
	}
	p := Pattern{text: strings.ToLower(strings.TrimSpace(text))}
	if !strings.ContainsAny(p.text, "*?") {
		return p, nil
	}
	wild := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(p.text))
	var err error
	p.glob, err = regexp.Compile("^" + wild + "$")
	return p, err
}

func (p Pattern) match(e counters.EventInfo) bool {
	full := strings.ToLower(e.Name)
	component, counter, _ := eventname.Split(full)
	short := component + counter
	if p.glob != nil {
		return p.glob.MatchString(counter) || p.glob.MatchString(short) || p.glob.MatchString(full)
	}
	if strings.Contains(p.text, ":") {
		short = full
	}
	return strings.Contains(short, p.text) || strings.Contains(strings.ToLower(e.Description), p.text)
}

// Source is a device whose events are listed.
type Source struct {
	counters.Device
	// Alike are the indexes of other devices with the same events.
	Alike []int
}

// Sources picks one usable device of each model, since a machine with eight identical GPUs would
// otherwise list thousands of events eight times.
func Sources(devices []counters.Device) []Source {
	var sources []Source
	for _, d := range devices {
		if d.Err != nil {
			continue
		}
		i := slices.IndexFunc(sources, func(s Source) bool { return s.Backend == d.Backend && s.Arch == d.Arch && s.Name == d.Name })
		if i < 0 {
			sources = append(sources, Source{Device: d})
		} else {
			sources[i].Alike = append(sources[i].Alike, d.Index)
		}
	}
	return sources
}

// Entry is an event and where it was found.
type Entry struct {
	counters.EventInfo
	Source *Source
}

// Search is one search of some devices' events.
type Search struct {
	Sources []Source
	Pattern Pattern
	// Found and Err are set by Entries. Err joins the errors of the sources that could not be
	// listed.
	Found bool
	Err   error
}

// Entries yields the matching events, source by source. After a source's error it goes on with the
// next source.
func (s *Search) Entries(yield func(Entry) bool) {
	for i := range s.Sources {
		source := &s.Sources[i]
		for info, err := range source.Events() {
			if err != nil {
				s.Err = multi.Join(s.Err, fmt.Errorf("listing %s device %d: %w", source.Backend, source.Index, err))
			} else if s.Pattern.match(info) {
				s.Found = true
				if !yield(Entry{info, source}) {
					return
				}
			}
		}
	}
}

// Similar returns the names that a pattern which matched nothing may have meant.
func Similar(sources []Source, text string) []string {
	return eventname.Suggest(text, func(yield func(string) bool) {
		all := Search{Sources: sources}
		all.Entries(func(e Entry) bool { return yield(eventname.Counter(e.Name)) })
	})
}
