package diff

import (
	"fmt"
	"io"

	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/text/table"
)

// detailRows is how many changes of kernels, and of regions, the text lists for each counter.
const detailRows = 10

// Print writes the comparison as text.
func (d *Folders) Print(w io.Writer) error {
	t := table.New("  ", table.Key(table.Right("counter")), table.Right("old", "new", "change", "rule"), table.Left("verdict"))
	for _, c := range d.Totals {
		t.Row(append(d.textCells(c), d.ruleText(c.Counter, c.Exact), string(c.Verdict))...)
	}
	_, err := fmt.Fprintf(w, "Totals\n%s%s%s\n%s\n", t.Fit(d.width), d.listChanges("Kernels", "kernel", d.Kernels), d.listChanges("Regions", "region", d.Regions), d.Conclusion())
	return err
}

// Conclusion says whether the comparison passed, and if not, why.
func (d *Folders) Conclusion() string {
	switch {
	case d.Passed:
		return d.word()
	case d.FailedRun != "":
		return "FAILED: the new measurement is incomplete: " + d.FailedRun
	case len(d.Gate) == 0:
		return "FAILED: a total regressed or is missing\n" + gateAdvice
	default:
		return d.word() + ": a total regressed or is missing"
	}
}

func (c *Change) cells() []string {
	old, now, change := c.Old.String(), c.New.String(), "-"
	if c.Counter == report.ByTime {
		old, now = report.FormatTime(c.Old.Value), report.FormatTime(c.New.Value)
	}
	if c.Old.Value.Defined() && c.New.Value.Defined() {
		change = c.movement().String()
	}
	return []string{c.Counter, old, now, change}
}

// textCells returns a change's cells for the text. For a terminal, a profile's own percentages get
// plain names, and estimates lose the digits that mean nothing. A count that was made keeps them all,
// since a rise of one can fail the comparison.
func (d *Folders) textCells(c Change) []string {
	cells, counter := c.cells(), d.counters[c.Counter]
	if d.width == 0 {
		return cells
	}
	cells[0] = counter.Label()
	if counter.Additive && c.Counter != report.ByTime && c.Old.Estimated && c.New.Estimated {
		cells[1], cells[2] = c.Old.Readable(counter.Unit), c.New.Readable(counter.Unit)
	}
	return cells
}

func (d *Folders) listChanges(what, nameHeading string, all []Change) string {
	if len(all) == 0 {
		return ""
	}
	t := table.New("  ", table.Key(table.Right("counter")), table.Right("old", "new", "change"), table.Key(table.Left(nameHeading)))
	var listed []Change
	var names []string
	ofCounter := map[string]int{}
	for _, c := range all {
		ofCounter[c.Counter]++
		if ofCounter[c.Counter] <= detailRows {
			listed, names = append(listed, c), append(names, c.Name)
		}
	}
	short, shown := report.ShortNames(names), len(listed)
	for _, c := range listed {
		t.Row(append(d.textCells(c), short[c.Name])...)
	}
	title := "\n" + what + " that changed"
	if shown < len(all) {
		title += fmt.Sprintf(" (the largest %d of %d changes)", shown, len(all))
	}
	return title + "\n" + t.Fit(d.width)
}
