package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/eventname"
)

// defaultEvents returns the portable counts that fit one pass beside waves.
func defaultEvents(lib *counters.Library) ([]string, error) {
	if lib == nil {
		return nil, errNoLibrary
	}
	events := []string{driver.Waves}
	for _, name := range []string{driver.BytesRead, driver.BytesWritten, driver.Instructions} {
		_, err := lib.NewEventSet(append(slices.Clip(events), name)...)
		switch {
		case err == nil:
			events = append(events, name)
		case !errors.Is(err, counters.ErrConflict) && !errors.Is(err, counters.ErrUnsupported) && !errors.Is(err, counters.ErrUnknownEvent):
			return nil, err
		}
	}
	return events, nil
}

// unitsOf names each event's column, as in "waves/op" or "busy-%". The component
// is left out unless two events differ in nothing else, and so is device 0.
func unitsOf(events []counters.Event) []string {
	units, uses := make([]string, len(events)), map[string]int{}
	for i, e := range events {
		_, counter, device := eventname.Split(e.Name)
		units[i] = counter
		if e.Device != 0 {
			units[i] += device
		}
		switch {
		case e.Additive:
			units[i] += "/op"
		case e.Unit == "%":
			units[i] += "-%"
		}
		uses[units[i]]++
	}
	for i, e := range events {
		if uses[units[i]] > 1 {
			units[i] = eventname.WithComponent(e.Backend, units[i])
		}
	}
	return units
}

// announced is what this process has told the readers of its output.
var announced struct {
	sync.Mutex // covers the rest
	target     string
	lines      map[string]bool
}

// announce prints what the benchmark format calls configuration and unit
// metadata, where it is new. That falls in a benchmark's first run, which is
// the only one that go test begins before it has printed half a line.
func announce(w io.Writer, lib *counters.Library, events []counters.Event, units []string) error {
	target := describeTarget(lib, events)
	announced.Lock()
	defer announced.Unlock()
	if announced.lines == nil {
		announced.lines = map[string]bool{}
	}
	var text string
	if target != announced.target {
		text, announced.target = target, target
	}
	for i, e := range events {
		line := "Unit " + units[i]
		if e.Additive {
			line += " better=lower" // a ratio may be better either way
		}
		if e.Deterministic {
			line += " assume=exact"
		}
		if (e.Additive || e.Deterministic) && !announced.lines[line] {
			announced.lines[line] = true
			text += line + "\n"
		}
	}
	_, err := io.WriteString(w, text)
	return err
}

// describeTarget says where the counts come from, so that a comparison can
// refuse those of different machines.
func describeTarget(lib *counters.Library, events []counters.Event) string {
	devices, _ := lib.Devices(context.Background()) // those of a running set have been listed
	var backends, names, others []string
	for _, d := range devices {
		used := slices.ContainsFunc(events, func(e counters.Event) bool { return e.Backend == d.Backend && e.Device == d.Index })
		if used && d.Kind == counters.GPU {
			backends, names = append(backends, d.Backend), append(names, d.Name)
		} else if used {
			others = append(others, d.Backend)
		}
	}
	if backends == nil {
		backends, names = others, []string{"none"}
	}
	return fmt.Sprintf("backend: %s\ngpu: %s\nmode: %s\n",
		strings.Join(slices.Compact(backends), ", "), strings.Join(slices.Compact(names), ", "), lib.Mode())
}
