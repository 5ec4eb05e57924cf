package diff

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/text/page"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// This file shows a comparison as a page.

// mostPageColumns is how many of the counters that changed get a column. Opening a row shows all of them.
const mostPageColumns = 12

var verdictTones = map[Verdict]page.Tone{Regressed: page.Bad, Missing: page.Bad, Improved: page.Good, Changed: page.Blue, Added: page.Blue, Same: page.Grey}

func (o Outcome) newPage(oldName, newName, conclusion string) *page.Page {
	notice := page.Notice{Text: conclusion, Tone: page.Bad}
	if o.Passed {
		notice.Tone = page.Good
	}
	return &page.Page{Kind: "wavecount diff", Title: safetext.Clean(oldName + " → " + newName), Notices: []page.Notice{notice}}
}

// verdictCell is grey for a quantity that the gate leaves out, so that only what decides has a colour.
func (o Outcome) verdictCell(name string, v Verdict) page.Cell {
	if !o.judged(name) {
		return page.Cell{Text: string(v), Tone: page.Grey}
	}
	return page.Cell{Text: string(v), Tone: verdictTones[v]}
}

// sideBySide returns the cells of an old and a new figure, with bars on one scale.
func sideBySide(old, now page.Cell) []page.Cell {
	before, after := float64(*old.Key), float64(*now.Key)
	most := max(before, after)
	return []page.Cell{old.WithBar(before, most), now.WithBar(after, most)}
}

// cell shows a movement, and is sorted by its share of the old value.
func (m movement) cell() page.Cell {
	if m.rise == 0 {
		return page.Figure(m.String(), 0)
	}
	return page.Figure(m.String(), min(max(m.rise/math.Abs(m.old), -math.MaxFloat64), math.MaxFloat64))
}

func changeCell(old, now report.Figure) page.Cell {
	if !old.Value.Defined() || !now.Value.Defined() {
		return page.Figure("-", math.NaN())
	}
	return (&Change{Old: old, New: now}).movement().cell()
}

// Page returns the comparison as a page, which calls the two files by the given names.
func (r *Benchmarks) Page(oldName, newName string) *page.Page {
	t := &page.Table{Noun: "results", Columns: slices.Concat(
		page.Texts("benchmark", "unit"), page.Numbers("before", "after", "change"), page.Texts("rule", "verdict", "package", "on"))}
	sample := func(value *float64) page.Cell {
		return page.Figure(formatSample(value), *cmp.Or(value, new(math.NaN())))
	}
	for _, row := range r.Rows {
		text, rule := r.changeAndRule(&row)
		change := page.Figure(text, math.NaN())
		if row.Old != nil && row.New != nil {
			change = row.movement().cell()
		}
		t.Add(slices.Concat([]page.Cell{page.Text(row.Benchmark), page.Text(row.Unit)}, sideBySide(sample(row.Old), sample(row.New)),
			[]page.Cell{change, page.Text(rule), r.verdictCell(row.Unit, row.Verdict), page.Text(row.Package), page.Text(row.Target)})...)
	}
	p := r.newPage(oldName, newName, r.Conclusion())
	p.Add("Benchmarks", page.Block{Table: t})
	return p
}

// Page returns the comparison as a page, which calls the two folders by the given names. Unlike the
// text, it lists every kernel and region, with its time.
func (d *Folders) Page(oldName, newName string) *page.Page {
	p := d.newPage(oldName, newName, d.Conclusion())
	units := map[string]string{report.ByTime: report.TimeUnit}
	var shares []page.Shares
	for i, s := range []*side{d.before, d.after} {
		when := []string{"Before: ", "After: "}[i]
		for _, notice := range s.Notices() {
			p.Notices = append(p.Notices, page.Notice{Text: when + notice.Text, Tone: notice.Tone})
		}
		for _, whole := range s.TimeByLimit() {
			shares = append(shares, page.Shares{Title: when + whole.Title, Parts: whole.Parts})
		}
		for _, c := range s.Counters {
			units[s.names[c.Name]] = c.Unit
		}
	}

	totals := &page.Table{Noun: "counters", Columns: slices.Concat(page.Texts("counter"), page.Numbers("before", "after", "change"), page.Texts("rule", "verdict"))}
	for _, c := range d.Totals {
		totals.Add(slices.Concat([]page.Cell{page.Text(d.counters[c.Counter].Label())}, sideBySide(report.FigureCell(c.Old, units[c.Counter]), report.FigureCell(c.New, units[c.Counter])),
			[]page.Cell{changeCell(c.Old, c.New), page.Text(d.ruleText(c.Counter, c.Exact)), d.verdictCell(c.Counter, c.Verdict)})...)
	}
	names := report.PageNames(d.after.Report, d.before.Report)
	kernels := page.Block{Table: d.entriesTable("kernel", "launches", pair(d.before.kernels(), d.after.kernels()), names, units)}
	kernels.Caption = "Only the totals decide the comparison. Click a name to see each counter before and after."
	if d.before.RowsDropped || d.after.RowsDropped {
		kernels = page.Block{Notices: []page.Notice{{Text: "Some launches have no row, so the kernels are not compared.", Tone: page.Warning}}}
	} else {
		kernels.Table.Plotted = true
		longer := func(row page.Row) float64 { return max(keyOf(row.Cells[1]), keyOf(row.Cells[2])) }
		slices.SortStableFunc(kernels.Table.Rows, func(a, b page.Row) int { return cmp.Compare(longer(b), longer(a)) })
	}
	p.Add("Summary", page.Block{Facts: d.facts()}, page.Block{Plots: d.plots(names), Shares: shares}, page.Block{Heading: "Totals", Table: totals})
	p.Add("Kernels", kernels)
	p.Add("Regions", page.Block{Table: d.entriesTable("region", "calls", pair(d.before.regions(), d.after.regions()), nil, units)})
	return p
}

// keyOf returns the key of a cell that shows a figure, or 0 if there is no figure.
func keyOf(c page.Cell) float64 {
	if math.IsNaN(float64(*c.Key)) {
		return 0
	}
	return float64(*c.Key)
}

// facts gives the time before and after, whether or not it is judged. It gives none unless both
// times are whole, since a run that failed halfway would look twice as fast.
func (d *Folders) facts() []page.Fact {
	time := report.Counter{Name: report.ByTime, Additive: true}
	old, now := d.before.total(time), d.after.total(time)
	if d.FailedRun != "" || d.before.TimesUnknown || d.after.TimesUnknown || d.before.RowsDropped || d.after.RowsDropped ||
		old.Size() == 0 || now.Size() == 0 || (len(d.before.Kernels) == 0) != (len(d.after.Kernels) == 0) {
		return nil
	}
	where := "in kernels"
	if len(d.before.Kernels) == 0 {
		where = "in regions"
	}
	if slices.ContainsFunc(slices.Concat(d.before.Kernels, d.after.Kernels), func(k report.Kernel) bool { return k.HostTimed }) {
		where += ", as the host timed them"
	}
	return []page.Fact{
		{Label: "Time before", Value: report.FormatTime(old.Value), Remark: where},
		{Label: "Time after", Value: report.FormatTime(now.Value), Remark: where},
		{Label: "Change", Value: changeCell(old, now).Text, Tone: d.timeTone(old, now)},
	}
}

// timeTone marks a change of a time that is beyond the threshold, unless the new side is incomplete.
func (d *Folders) timeTone(old, now report.Figure) page.Tone {
	c := Change{Old: old, New: now}
	c.judge(true, d.Threshold)
	if d.FailedRun != "" || c.Verdict != Regressed && c.Verdict != Improved {
		return ""
	}
	return verdictTones[c.Verdict]
}

// plots returns those that both sides have. Each has the new side's limits, and the points of both.
func (d *Folders) plots(names map[string]string) (both []page.Plot) {
	earlier := d.before.Plots(names)
	for _, plot := range d.after.Plots(names) {
		i := slices.IndexFunc(earlier, func(p page.Plot) bool { return p.Title == plot.Title })
		if i < 0 {
			continue
		}
		for _, point := range earlier[i].Points {
			point.Earlier, point.Remarks = true, append([]string{"before:"}, point.Remarks...)
			plot.Points = append(plot.Points, point)
		}
		for _, line := range earlier[i].Lines {
			// The old side may use a precision that the new one does not, or be another GPU.
			if !slices.ContainsFunc(plot.Lines, func(l page.Line) bool { return l.Name == line.Name }) {
				plot.Lines = append(plot.Lines, line)
			}
		}
		plot.Caption += " A hollow circle is where the kernel was before."
		both = append(both, plot)
	}
	return both
}

// entriesTable lists pairs of kernels or of regions. Names has a short form of those that need one.
func (d *Folders) entriesTable(noun, calls string, pairs [][2]entry, names, units map[string]string) *page.Table {
	changed, hasVerdicts := map[string]bool{}, false
	for _, both := range pairs {
		for name, f := range both[0].figures {
			changed[name] = changed[name] || keyOf(changeCell(f, both[1].figures[name])) != 0
		}
		hasVerdicts = hasVerdicts || both[0].profile != nil || both[1].profile != nil
	}
	var counters []string
	order := map[string]int{}
	for i, c := range d.Totals {
		order[c.Counter] = i + 1
		// A profile's own percentages are many, and its verdicts sum them up.
		if changed[c.Counter] && c.Counter != report.ByTime && len(counters) < mostPageColumns && (!hasVerdicts || units[c.Counter] != "%") {
			counters = append(counters, c.Counter)
		}
	}
	t := &page.Table{Noun: noun + "s", Details: []page.Detail{{Headings: []string{"counter", "before", "after", "change"}}}}
	t.Columns = append(page.Texts(noun), page.Numbers("time before", "time after", "change", calls+" before", calls+" after")...)
	if hasVerdicts {
		t.Columns = append(t.Columns, page.Texts("verdict before", "verdict after")...)
	}
	for _, name := range counters {
		t.Columns = append(t.Columns, page.Numbers("change in "+name)...)
	}

	for _, both := range pairs {
		old, now := both[0], both[1]
		name, oldTime, newTime := cmp.Or(now.path, old.path), old.figures[report.ByTime], now.figures[report.ByTime]
		change := changeCell(oldTime, newTime)
		change.Tone = d.timeTone(oldTime, newTime)
		row := report.NamedRow(cmp.Or(names[name], name), name, sideBySide(report.FigureCell(oldTime, report.TimeUnit), report.FigureCell(newTime, report.TimeUnit))...)
		row.Cells = append(row.Cells, change, report.FigureCell(old.calls, ""), report.FigureCell(now.calls, ""))
		if hasVerdicts {
			row.Cells = append(row.Cells, report.VerdictCell(old.profile), report.VerdictCell(now.profile))
		}
		for _, counter := range counters {
			row.Cells = append(row.Cells, changeCell(old.figures[counter], now.figures[counter]))
		}
		row.Details = []page.Lines{counterLines(old, now, order)}
		t.Rows = append(t.Rows, row)
	}
	return t
}

// counterLines gives each counter of a kernel or a region before and after, with all its digits.
func counterLines(old, now entry, order map[string]int) (lines page.Lines) {
	counters := slices.AppendSeq(slices.Collect(maps.Keys(old.figures)), maps.Keys(now.figures))
	slices.SortFunc(counters, func(a, b string) int { return cmp.Or(cmp.Compare(order[a], order[b]), cmp.Compare(a, b)) })
	for _, name := range slices.Compact(counters) {
		if name != report.ByTime {
			lines = append(lines, (&Change{Counter: name, Old: old.figures[name], New: now.figures[name]}).cells())
		}
	}
	return lines
}
