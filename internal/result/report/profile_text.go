package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/text/table"
)

const (
	// Without a width, a profile's tables fit this many columns, unless that would leave too few for the names.
	profileWidth     = 120
	leastNameWidth   = 24
	namedBeyondShown = 100

	// doubtfulWaveFit is the [result.GPUProfile.WaveError] above which the reader is warned.
	doubtfulWaveFit  = 0.1
	estimatesExplain = "Times and launches are exact. Counters are estimated from samples, and ± gives their errors.\n"
)

// profile returns the paragraphs of a report of `wavecount profile`.
func (p printer) profile() []string {
	paragraphs := []string{p.gpus(), p.profileKernels(), p.profileRegions()}
	if slices.ContainsFunc(p.Kernels, func(k Kernel) bool { return k.Profile != nil && k.Profile.covered > 0 }) {
		paragraphs = append(paragraphs, estimatesExplain)
	}
	return paragraphs
}

func formatDuration(d time.Duration) string { return FormatTime(number.Real(float64(d))) }

func percent(part, whole float64) string {
	if !(whole > 0) {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*part/whole)
}

// gpus says how each GPU spent its time, and how well it was sampled.
func (p printer) gpus() (text string) {
	for _, g := range p.Sections.GPUs {
		span := float64(g.Busy + g.Idle)
		text += fmt.Sprintf("%sGPU %d, %s: busy %s (%s), idle %s\n", rankPrefix(g.Rank), g.Device, g.Name,
			formatDuration(g.Busy), percent(float64(g.Busy), span), formatDuration(g.Idle))
		verdict := "Launching is no limit"
		if g.LaunchBound {
			verdict = "Launching is a limit"
		}
		text += fmt.Sprintf("  %s: the GPU waited %s for launches.", verdict, formatDuration(g.LaunchWait))
		if g.Sampled > 0 {
			text += " Sampled " + formatDuration(g.Sampled)
			if g.WaveError != nil {
				text += fmt.Sprintf(", with waves %.1f%% off the grids'", 100**g.WaveError)
			}
			text += "."
		}
		if g.WaveError != nil && *g.WaveError > doubtfulWaveFit {
			text += "\n  That is a poor fit, so doubt the counters of short kernels."
		}
		text += "\n"
	}
	if p.Incomplete {
		text += "The profile is INCOMPLETE.\n"
	}
	return text
}

// withError writes an estimate and its error in a unit, both as whole numbers.
func withError(f Figure, unit float64) string {
	if !f.Value.Defined() {
		return "-"
	}
	text := number.Real(math.Round(f.Size() / unit)).Rounded()
	if f.Error.Defined() {
		text += "±" + number.Real(math.Ceil(f.Error.Float64()/unit)).Rounded()
	}
	return text
}

// withShareError writes the value of a counter that the user chose, and its error as a share of it.
func withShareError(f Figure, value string) string {
	if !f.Error.Defined() || f.Size() == 0 {
		return value
	}
	return fmt.Sprintf("%s ±%.0f%%", strings.Replace(value, "~", "", 1), math.Ceil(100*f.Error.Float64()/math.Abs(f.Size())))
}

// figureColumns returns the headings of the columns of counters, and a function that gives their
// cells. Those are the counters that the user chose, or else the limits if any entry has them.
func (p printer) figureColumns(hasLimits bool) (headings []string, cells func(Limits, map[string]Figure) []string) {
	for _, c := range p.Counters {
		if c.Role == "" || c.Name == p.key {
			headings = append(headings, c.Name)
		}
	}
	chosen := slices.Clone(headings)
	if hasLimits {
		headings = append(headings, "DRAM GB/s", "% peak", "busiest pipe %", "occup. %")
	}
	return headings, func(l Limits, values map[string]Figure) (cells []string) {
		for _, name := range chosen {
			cells = append(cells, withShareError(values[name], p.cell(values[name], name)))
		}
		if !hasLimits {
			return cells
		}
		pipe := strings.TrimSpace(fmt.Sprintf("%s %4s", l.BusiestPipe, withError(l.Pipe, 1)))
		return append(cells, withError(Figure{Value: l.Bandwidth.Value}, 1e9), withError(l.DRAM, 1), pipe, withError(l.Occupancy, 1))
	}
}

func (l Limits) known() bool { return l.Bandwidth.Counted() || l.DRAM.Counted() || l.Pipe.Counted() }

// namedTable lays out rows with a last column of names, which get the width that the others leave.
func (p printer) namedTable(columns []table.Column, nameHeading string, rows [][]string, shorten func(width int) []string) string {
	const indent, mark = " ", "x"
	trial := table.New(indent, columns, table.Left(mark))
	for _, row := range rows {
		trial.Row(row...)
	}
	headings, _, _ := strings.Cut(trial.String(), "\n")
	names := shorten(max(profileWidth-utf8.RuneCountInString(headings)+len(mark), leastNameWidth))
	if p.width > 0 { // The names may get more room once the headings are wrapped, so Fit shortens them.
		names = shorten(p.width)
	}
	t := table.New(indent, columns, table.Key(table.Left(nameHeading)))
	t.Shorten = shorten
	for i, row := range rows {
		t.Row(append(row, names[i])...)
	}
	return t.Fit(p.width)
}

func (p printer) profileKernels() string {
	if len(p.Kernels) == 0 {
		return ""
	}
	whole, shown := 0.0, largest(p.Kernels, p.key, p.top)
	var hasLimits bool
	for _, k := range p.Kernels {
		whole += k.By(p.key).Size()
		hasLimits = hasLimits || k.Profile != nil && k.Profile.known()
	}
	headings, figures := p.figureColumns(hasLimits)
	var rows, rankRows [][]string
	var names []string
	for _, i := range shown {
		k := p.Kernels[i]
		profile := cmp.Or(k.Profile, new(KernelProfile))
		times := []string{percent(k.By(p.key).Size(), whole), k.Launches.String(), FormatTime(number.Real(k.Time.Size() / k.Launches.Size()))}
		rows = append(rows, slices.Concat(times, figures(profile.Limits, k.Values), []string{profile.Verdict}))
		rankRows, names = append(rankRows, overRanks(k.Time, FormatTime)), append(names, k.Name)
	}
	// The next kernels are named too, so that a name keeps what tells it from those that are not
	// shown.
	for _, i := range largest(p.Kernels, p.key, len(shown)+namedBeyondShown)[len(shown):] {
		names = append(names, p.Kernels[i].Name)
	}
	shorten := func(width int) []string { return briefNames(names, width) }
	columns := slices.Concat(table.Right("share", "launches", "mean"), table.Right(headings...), table.Left("verdict"))
	text := p.profileTitle("Kernels", len(shown), len(p.Kernels)) + p.namedTable(columns, "kernel", rows, shorten)
	if p.Ranks > 1 {
		text += fmt.Sprintf("\nKernels over %d ranks\n", p.Ranks) + p.namedTable(table.Right("min time", "mean", "max", "slowest rank"), "kernel", rankRows, shorten)
	}
	return text
}

func (p printer) profileTitle(what string, shown, all int) string {
	title := what + " by " + p.key
	if p.key == ByTime {
		title = what + " by GPU time"
	}
	if shown < all {
		title += fmt.Sprintf(" (top %d of %d)", shown, all)
	}
	return title + "\n"
}

func (p printer) profileRegions() string {
	if len(p.Regions) == 0 {
		return ""
	}
	whole, shown := 0.0, largest(p.Regions, p.key, p.top)
	slices.Sort(shown) // Regions are listed in the order of their tree, and not by size.
	for _, k := range p.Kernels {
		whole += k.Time.Size()
	}
	headings, figures := p.figureColumns(slices.ContainsFunc(p.Regions, func(g Region) bool { return g.Profile != nil && g.Profile.known() }))
	var rows [][]string
	for _, i := range shown {
		g := p.Regions[i]
		profile := cmp.Or(g.Profile, new(RegionProfile))
		times := []string{percent(g.Time.Size(), whole), g.Calls.String(), number.Count(profile.Launches).Rounded(), FormatTime(g.Time.Value)}
		rows = append(rows, append(times, figures(profile.Limits, g.Inclusive)...))
	}
	columns := append(table.Right("share", "calls", "launches", "GPU time"), table.Right(headings...)...)
	return p.profileTitle("Regions", len(shown), len(p.Regions)) + p.namedTable(columns, "region", rows, func(width int) (paths []string) {
		for _, i := range shown {
			path := []rune(p.Regions[i].Path)
			if len(path) > width {
				path = append([]rune(ellipsis), path[len(path)-width+1:]...)
			}
			paths = append(paths, string(path))
		}
		return paths
	})
}

var roleLabels = map[tracing.Role]string{
	tracing.DRAM: "DRAM % of peak", tracing.Cache: "cache % of peak", tracing.Occupancy: "occupancy %", tracing.Issue: "issue % of peak",
	tracing.Tensor: "tensor % of peak", tracing.FP32: "FP32 % of peak", tracing.FP64: "FP64 % of peak", tracing.Integer: "integer % of peak",
}

// Label returns what a reader knows a counter by. That is its name, unless it is a percentage that a
// profile chose itself, whose name the user has never typed.
func (c Counter) Label() string { return cmp.Or(roleLabels[c.Role], c.Name) }
