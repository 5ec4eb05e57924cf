package list

import (
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/cli"
)

// PrintText writes one line for each event, under a heading for each device. With long, it adds
// formulas and qualifiers. The columns have fixed widths, so that each line can be printed as soon
// as its event is found.
func PrintText(w io.Writer, entries iter.Seq[Entry], long bool) error {
	var source *Source
	for e := range entries {
		var text string
		if e.Source != source {
			if source != nil {
				text = "\n"
			}
			source = e.Source
			text += heading(source) + "\n"
		}
		line := fmt.Sprintf("  %-44s %-12s %s", e.Name, e.Unit, oneLine(e.Description))
		text += strings.TrimRight(line, " ") + "\n"
		if long && e.Expression != "" {
			text += "      = " + oneLine(e.Expression) + "\n"
		}
		if long && len(e.Qualifiers) > 0 {
			text += "      takes " + strings.Join(e.Qualifiers, ", ") + "\n"
		}
		if _, err := io.WriteString(w, text); err != nil {
			return err
		}
	}
	return nil
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func heading(s *Source) string {
	text := fmt.Sprintf("%s device %d: %s", s.Backend, s.Index, s.Name)
	if s.Arch != "" {
		text += " (" + s.Arch + ")"
	}
	separator := "; the same on device "
	for _, index := range s.Alike {
		text += separator + strconv.Itoa(index)
		separator = ", "
	}
	return text
}

type jsonEvent struct {
	Name        string   `json:"name"`
	Backend     string   `json:"backend"`
	Devices     []int    `json:"devices"`
	Unit        string   `json:"unit"`
	Description string   `json:"description"`
	Expression  string   `json:"expression,omitempty"`
	Qualifiers  []string `json:"qualifiers,omitempty"`
}

// PrintJSON writes all the events as one document.
func PrintJSON(w io.Writer, entries iter.Seq[Entry]) error {
	events := []jsonEvent{}
	for e := range entries {
		events = append(events, jsonEvent{
			Name: e.Name, Backend: e.Source.Backend, Devices: append([]int{e.Source.Index}, e.Source.Alike...),
			Unit: e.Unit, Description: e.Description, Expression: e.Expression, Qualifiers: e.Qualifiers,
		})
	}
	return cli.JSON(w).Encode(struct {
		Version int         `json:"version"`
		Events  []jsonEvent `json:"events"`
	}{1, events})
}
