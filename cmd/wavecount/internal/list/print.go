package list

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/cli"
)

// Printer shows the entries of a search.
type Printer interface {
	Print(Entry) error
	// Finish follows the last entry.
	Finish() error
}

// Text returns a printer of one line for each event, under a heading for each
// device. Long adds formulas and qualifiers. The columns have fixed widths, so
// that no line waits for those after it.
func Text(w io.Writer, long bool) Printer { return &textPrinter{w: w, long: long} }

type textPrinter struct {
	w      io.Writer
	long   bool
	source *Source
}

func (p *textPrinter) Print(e Entry) error {
	var text strings.Builder
	if e.Source != p.source {
		if p.source != nil {
			text.WriteString("\n")
		}
		p.source = e.Source
		text.WriteString(heading(e.Source) + "\n")
	}
	line := fmt.Sprintf("  %-44s %-12s %s", e.Name, e.Unit, oneLine(e.Description))
	text.WriteString(strings.TrimRight(line, " ") + "\n")
	if p.long && e.Expression != "" {
		text.WriteString("      = " + oneLine(e.Expression) + "\n")
	}
	if p.long && len(e.Qualifiers) > 0 {
		text.WriteString("      takes " + strings.Join(e.Qualifiers, ", ") + "\n")
	}
	_, err := io.WriteString(p.w, text.String())
	return err
}

func (*textPrinter) Finish() error { return nil }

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

// JSON returns a printer of one document, which it writes at the end.
func JSON(w io.Writer) Printer { return &jsonPrinter{w: w, Version: 1, Events: []jsonEvent{}} }

type jsonPrinter struct {
	w       io.Writer
	Version int         `json:"version"`
	Events  []jsonEvent `json:"events"`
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

func (p *jsonPrinter) Print(e Entry) error {
	p.Events = append(p.Events, jsonEvent{
		Name: e.Name, Backend: e.Source.Backend, Devices: append([]int{e.Source.Index}, e.Source.Alike...),
		Unit: e.Unit, Description: e.Description, Expression: e.Expression, Qualifiers: e.Qualifiers,
	})
	return nil
}

func (p *jsonPrinter) Finish() error { return cli.JSON(p.w).Encode(p) }
