package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/core/derive"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/text/page"
)

// A roofline's axis of intensity ends at these, in FLOPs for each byte. Every GPU's roofs meet well
// between them.
const leastIntensity, mostIntensity = 0.01, 10_000

// look is how a page shows a verdict or a roof.
type look struct {
	tone    page.Tone
	meaning string
}

var looks = map[string]look{
	VerdictMemory:     {page.Blue, "DRAM is the limit"},
	VerdictCache:      {page.Teal, "the L2 cache is the limit"},
	"tensor":          {page.Purple, "the tensor cores are the limit"},
	"FP32":            {page.Green, "that pipe is the limit"},
	"FP64":            {page.Olive, "that pipe is the limit"},
	"integer":         {page.Brown, "that pipe is the limit"},
	issueName:         {page.Orange, "instructions of all kinds are the limit"},
	VerdictLatency:    {page.Red, "no unit is near its peak, so waves wait"},
	VerdictTooSmall:   {page.Pink, "the grid leaves half the GPU unused"},
	VerdictTransfer:   {page.Grey, "copies and memsets"},
	VerdictOverlapped: {page.Grey, "ran beside other kernels"},
	VerdictShared:     {page.Grey, "ran beside other processes"},
	VerdictFewSamples: {page.Grey, "too little of it was sampled"},
}

func lookOf(verdict string) look { return cmp.Or(looks[verdict], look{tone: page.Grey}) }

// roofName spells a roof, such as "tensor_bf16", as "tensor BF16".
func roofName(roof string) string {
	if operands, isTensor := strings.CutPrefix(roof, "tensor_"); isTensor {
		return "tensor " + strings.ToUpper(operands)
	}
	return strings.ToUpper(roof)
}

// roofTone gives a roof the colour that a profile's verdict on the same unit has.
func roofTone(roof string) page.Tone {
	if strings.HasPrefix(roof, "tensor_") {
		return page.Purple
	}
	tones := map[string]page.Tone{
		string(derive.DRAM): page.Blue, string(derive.L2): page.Teal,
		string(derive.FP32): page.Green, string(derive.FP64): page.Olive, string(derive.FP16): page.Brown,
	}
	return cmp.Or(tones[roof], page.Grey)
}

// Plots returns the roofline at each level of memory. Without one, it plots a profile's pipe use against
// its bandwidth. The names are those of [PageNames].
func (r *Report) Plots(names map[string]string) (plots []page.Plot) {
	if line := r.Sections.Roofline; line != nil {
		for _, level := range derive.Levels {
			plots = append(plots, r.rooflinePlot(level, names))
		}
	}
	plots = append(plots, r.limitsPlot(names))
	return slices.DeleteFunc(plots, func(p page.Plot) bool { return len(p.Points) == 0 })
}

// placedCaption begins a plot's caption, and says how many kernels it lacks.
func placedCaption(placed, all int) string {
	const caption = "Each circle is a kernel, and a larger one took more time."
	if placed == all {
		return caption
	}
	return fmt.Sprintf("%s The figures to place them are missing for %s of %s.", caption, count(all-placed), count(all))
}

func (r *Report) limitsPlot(names map[string]string) page.Plot {
	corner := page.Position{X: 100, Y: 100}
	plot := page.Plot{
		Title: "Pipe use against bandwidth",
		X:     page.Axis{Label: "DRAM bandwidth, of its peak", Unit: "%"}, Y: page.Axis{Label: "Busiest pipe, of its peak", Unit: "%"},
		Lines: []page.Line{{Name: "compute limit", To: corner, Runs: page.Left}, {Name: "memory limit", To: corner, Runs: page.Down}},
	}
	whole := r.kernelTime()
	withError := func(f Figure, unit string) string {
		c := FigureCell(f, unit)
		return strings.TrimSpace(c.Text + " " + c.Aside)
	}
	for _, k := range r.Kernels {
		if p := k.Profile; p != nil && p.DRAM.Value.Defined() && p.Pipe.Value.Defined() {
			plot.Points = append(plot.Points, page.Point{
				Name: names[k.Name], Position: page.Position{X: page.Number(p.DRAM.Size()), Y: page.Number(p.Pipe.Size())},
				Share: page.Number(k.Time.Size() / whole), Tone: lookOf(p.Verdict).tone,
				Remarks: []string{
					fmt.Sprintf("%s, %s of the time: %s", FormatTime(k.Time.Value), percent(k.Time.Size(), whole), p.Verdict),
					fmt.Sprintf("DRAM %s, %s %s", withError(p.DRAM, "%"), cmp.Or(p.BusiestPipe, "pipes"), withError(p.Pipe, "%")),
				},
			})
		}
	}
	plot.Caption = placedCaption(len(plot.Points), len(r.Kernels))
	return plot
}

func formatFLOPs(perSecond float64) string { return withUnit(perSecond, "FLOP/s") }

func formatBandwidth(perSecond float64) string { return withUnit(perSecond, "B/s") }

// rooflinePlot draws the roofline at one level of memory.
func (r *Report) rooflinePlot(level derive.Level, names map[string]string) page.Plot {
	line, whole, at := r.Sections.Roofline, r.kernelTime(), roofName(string(level))
	plot := page.Plot{
		Title: "Roofline at " + at, Lines: line.roofs(level),
		X: page.Axis{Label: "FLOPs for each byte at " + at, Log: true}, Y: page.Axis{Label: "FLOPs per second", Log: true},
	}
	moved := false
	for _, k := range line.Kernels {
		bytes, counted := k.Bytes[level]
		if !counted || bytes <= 0 && k.TotalFLOPs() <= 0 {
			continue
		}
		intensity, hasBytes := k.Intensity(level)
		if !hasBytes {
			intensity = math.Inf(1)
		}
		// A kernel that is moved keeps its distance from the roof above it.
		x, bandwidth := min(max(intensity, leastIntensity), mostIntensity), bytes/k.Time.Seconds()
		moved = moved || x != intensity
		remarks := []string{
			fmt.Sprintf("%s, %s of the time", formatDuration(k.Time), percent(float64(k.Time), whole)),
			fmt.Sprintf("%s, and %s at %s", formatFLOPs(k.Rate()), formatBandwidth(bandwidth), at),
		}
		if k.Roof != "" {
			remarks = append(remarks, fmt.Sprintf("%.0f%% of the %s roof", k.Percent, roofName(k.Roof)))
		}
		if k.Estimated {
			remarks = append(remarks, "estimated from some of its launches")
		}
		plot.Points = append(plot.Points, page.Point{
			Name: names[k.Name], Position: page.Position{X: page.Number(x), Y: page.Number(max(k.Rate(), x*bandwidth))},
			Share: page.Number(float64(k.Time) / whole), Tone: roofTone(k.Roof), Remarks: remarks,
		})
	}
	plot.Caption = placedCaption(len(plot.Points), len(r.Kernels))
	if moved {
		plot.Caption += fmt.Sprintf(" One that is off the scale, such as a copy, stands at %g or %s, at its true distance from the roof.", leastIntensity, count(mostIntensity))
	}
	return plot
}

// roofs returns the roof of a level, and those of the precisions that some kernel uses. If no kernel
// computes, FP32 stands for them.
func (line *Roofline) roofs(level derive.Level) (lines []page.Line) {
	used := map[derive.Precision]bool{}
	for _, k := range line.Kernels {
		for p := range k.FLOPs {
			used[p] = true
		}
	}
	used[derive.FP32] = used[derive.FP32] || len(used) == 0
	bandwidth, highest := line.Memory[level], 0.0
	for _, p := range derive.Precisions {
		if peak := line.Compute[p]; used[p] && peak > 0 {
			from := page.Position{X: leastIntensity, Y: page.Number(peak)}
			if bandwidth > 0 {
				from.X = page.Number(peak / bandwidth)
			}
			lines = append(lines, page.Line{Name: roofName(string(p)) + " " + formatFLOPs(peak), To: from, Runs: page.Right, Tone: roofTone(string(p))})
			highest = max(highest, peak)
		}
	}
	if bandwidth > 0 {
		highest = cmp.Or(highest, bandwidth*mostIntensity)
		lines = append(lines, page.Line{
			Name: roofName(string(level)) + " " + formatBandwidth(bandwidth), Tone: roofTone(string(level)),
			To: page.Position{X: page.Number(highest / bandwidth), Y: page.Number(highest)}, Runs: page.ToOrigin,
		})
	}
	return lines
}

// pageColumns returns the columns that a roofline adds to the kernels, and a function that gives a
// kernel's cells. A nil roofline adds none.
func (line *Roofline) pageColumns() ([]page.Column, func(kernel string) []page.Cell) {
	if line == nil || len(line.Kernels) == 0 {
		return nil, func(string) []page.Cell { return nil }
	}
	byName := map[string]RooflineKernel{}
	for _, k := range line.Kernels {
		byName[k.Name] = k
	}
	none := FigureCell(Figure{}, "")
	return append(page.Texts("nearest roof"), page.Numbers("of that roof", "compute", "DRAM", "FLOPs per byte")...), func(kernel string) []page.Cell {
		k, placed := byName[kernel]
		if !placed {
			return []page.Cell{page.Text(""), none, none, none, none}
		}
		mark := func(text string) string {
			if k.Estimated {
				return "~" + text
			}
			return text
		}
		bandwidth := k.Bytes[derive.DRAM] / k.Time.Seconds()
		cells := []page.Cell{
			page.Text(""), none, page.Figure(mark(formatFLOPs(k.Rate())), k.Rate()), page.Figure(mark(formatBandwidth(bandwidth)), bandwidth), none,
		}
		if k.Roof != "" {
			cells[0] = page.Cell{Text: roofName(k.Roof), Tone: roofTone(k.Roof)}
			cells[1] = page.Figure(mark(fmt.Sprintf("%.0f%%", k.Percent)), k.Percent).WithBar(k.Percent, 100)
		}
		if intensity, known := k.Intensity(derive.DRAM); known {
			cells[4] = page.Figure(mark(number.Real(intensity).Rounded()), intensity)
		}
		return cells
	}
}

// TimeByLimit divides the kernels' time by their nearest roofs, or else by their verdicts. It returns
// nil if they have neither.
func (r *Report) TimeByLimit() []page.Shares {
	whole, title := r.kernelTime(), "GPU time by verdict"
	parts := map[string]page.Part{}
	add := func(name string, ns float64, l look) {
		parts[name] = page.Part{Name: name, Share: parts[name].Share + page.Number(ns/whole), Remark: l.meaning, Tone: l.tone}
	}
	if line := r.Sections.Roofline; line != nil {
		title = "GPU time by nearest roof"
		times, weighted := map[string]float64{}, map[string]float64{}
		for _, k := range line.Kernels {
			times[k.Roof] += float64(k.Time)
			weighted[k.Roof] += float64(k.Time) * k.Percent
		}
		delete(times, "")
		for roof, ns := range times {
			add(roofName(roof), ns, look{roofTone(roof), fmt.Sprintf("at %.0f%% of it on average", weighted[roof]/ns)})
		}
	} else {
		for _, k := range r.Kernels {
			if k.Profile != nil && k.Profile.Verdict != "" {
				add(k.Profile.Verdict, k.Time.Size(), lookOf(k.Profile.Verdict))
			}
		}
	}
	if len(parts) == 0 || whole == 0 {
		return nil
	}
	byShare := func(a, b page.Part) int { return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name)) }
	return []page.Shares{{Title: title, Parts: slices.SortedFunc(maps.Values(parts), byShare)}}
}
