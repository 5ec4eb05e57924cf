// Package list searches the events of a machine's devices, and prints them
// as it finds them.
package list

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
)

// Pattern chooses events, whatever their letter case.
type Pattern struct {
	text string
	glob *regexp.Regexp // nil unless text has a wildcard
}

// ParsePattern reads plain text, which may occur anywhere in a name or a
// description, or text with * and ?, which must match a whole name.
func ParsePattern(text string) (Pattern, error) {
	if len(text) > limits.NameBytes {
		return Pattern{}, fmt.Errorf("the pattern has %d bytes, and the limit is %d", len(text), limits.NameBytes)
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

// Sources takes one usable device of each model, since a node's eight GPUs
// would otherwise repeat thousands of events.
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

// Search yields the matching events, source by source. After a source's error
// it goes on with the next.
func Search(sources []Source, pattern Pattern) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for i := range sources {
			source := &sources[i]
			for info, err := range source.Events() {
				if err != nil {
					err = fmt.Errorf("listing %s device %d: %w", source.Backend, source.Index, err)
				}
				if (err != nil || pattern.match(info)) && !yield(Entry{info, source}, err) {
					return
				}
			}
		}
	}
}

// Similar returns the names that a pattern which matched nothing may have meant.
func Similar(sources []Source, text string) []string {
	return eventname.Suggest(text, func(yield func(string) bool) {
		for entry, err := range Search(sources, Pattern{}) {
			if err == nil && !yield(eventname.Counter(entry.Name)) {
				return
			}
		}
	})
}
