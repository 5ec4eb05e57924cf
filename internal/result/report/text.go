package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/result"
)

// What kernels and regions can be ranked by, beside an additive counter.
const (
	ByTime  = "time"
	ByCalls = "calls"
)

// Options says what the text shows.
type Options struct {
	// Top is how many kernels and how many regions are listed. 0 lists all.
	Top int
	// Sort is a counter, ByTime or ByCalls. The default is the first counter
	// that adds up.
	Sort string
}

// SortKey returns what a value of Options.Sort stands for, or why it is no use.
func (r *Report) SortKey(name string) (string, error) {
	var usable []string
	for _, c := range r.Counters {
		if c.Additive {
			usable = append(usable, c.Name)
		}
	}
	usable = append(usable, ByTime, ByCalls)
	if name == "" {
		// A CPU's counter says nothing about kernels.
		i := slices.IndexFunc(usable, func(key string) bool {
			return len(r.Kernels) == 0 || slices.ContainsFunc(r.Kernels, func(k Kernel) bool { return k.by(key).Counted() })
		})
		return usable[max(i, 0)], nil
	}
	if name == "launches" {
		name = ByCalls
	}
	for _, key := range usable {
		if strings.EqualFold(key, name) || key == result.CounterName(name) {
			return key, nil
		}
	}
	return "", fmt.Errorf("cannot rank by %.80q, which is not here or is a ratio; use one of %s", name, strings.Join(usable, ", "))
}

func (k Kernel) by(key string) Figure {
	switch key {
	case ByTime:
		return k.Time
	case ByCalls:
		return k.Launches
	default:
		return k.Values[key]
	}
}

func (g Region) by(key string) Figure {
	return Kernel{Launches: g.Calls, Time: g.Time, Values: g.Inclusive}.by(key)
}

// size is the value for ranking and for shares.
func (f Figure) size() float64 {
	if !f.Value.Defined() {
		return 0
	}
	return f.Value.Float64()
}

// top returns the indexes of the largest figures, largest first.
func top(n, limit int, figure func(i int) Figure) []int {
	order, sizes := make([]int, n), make([]float64, n)
	for i := range order {
		order[i], sizes[i] = i, figure(i).size()
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b)) })
	if limit > 0 {
		return order[:min(n, limit)]
	}
	return order
}

// Rank puts the kernels in the order that the text has, and keeps the top ones.
func (r *Report) Rank(o Options) error {
	key, err := r.SortKey(o.Sort)
	if err != nil {
		return err
	}
	ranked := []Kernel{}
	for _, i := range top(len(r.Kernels), o.Top, func(i int) Figure { return r.Kernels[i].by(key) }) {
		ranked = append(ranked, r.Kernels[i])
	}
	r.Kernels = ranked
	return nil
}

// printer writes the chapters of a report.
type printer struct {
	*Report
	strings.Builder
	key string
	top int
}

// WriteText writes everything but the notes.
func (r *Report) WriteText(w io.Writer, o Options) error {
	key, err := r.SortKey(o.Sort)
	if err != nil {
		return err
	}
	p := &printer{Report: r, key: key, top: o.Top}
	if r.Processes > 0 {
		p.totals()
		p.kernels()
		p.regions()
	}
	for _, name := range slices.Sorted(maps.Keys(r.Sections)) {
		if p.Len() > 0 {
			p.WriteString("\n")
		}
		if err := r.Sections[name].WriteText(p, o.Top); err != nil {
			return err
		}
	}
	_, err = io.WriteString(w, p.String())
	return err
}

func (p *printer) totals() {
	p.WriteString("Totals of " + plural(p.Processes, "process", "processes"))
	if p.GPUs != nil {
		p.WriteString(" on " + strings.Join(p.GPUs, " and "))
	}
	if p.Modes != nil {
		p.WriteString(" in " + strings.Join(p.Modes, " and ") + " mode")
	}
	if p.Ranks > 1 {
		fmt.Fprintf(p, ", %d ranks (slowest: rank %s)", p.Ranks, p.SlowestRank)
	}
	if p.Passes > 1 {
		fmt.Fprintf(p, ", %d passes", p.Passes)
	}
	if p.Runs > 1 {
		fmt.Fprintf(p, ", mean of %d runs", p.Runs)
	}
	if p.Incomplete {
		p.WriteString(" (INCOMPLETE)")
	}
	p.WriteString("\n")

	var t table
	if p.Ranks > 1 {
		t.row("total", "", "", "min", "mean", "max", "max at", "event")
	}
	for _, total := range p.Totals {
		cells := []string{total.String(), total.Unit, ""}
		if p.Runs > 1 && total.Value.Defined() {
			cells[2] = fmt.Sprintf("± %.2f%%", 100*total.Spread)
		}
		if p.Ranks > 1 {
			cells = append(cells, overRanks(total.Figure, formatNumber)...)
		}
		t.row(append(cells, total.Event)...)
	}
	t.write(&p.Builder)
}

func overRanks(f Figure, format func(result.Number) string) []string {
	return []string{format(f.Min.Number), format(f.Mean.Number), format(f.Max.Number), cmp.Or(f.MaxRank, "-")}
}

// whole is what shares are of: the total, which includes work that has no row
// or region, or the sum of the parts if there is no total as large.
func (p *printer) whole(parts float64) float64 {
	total := 0.0
	for _, t := range p.Totals {
		if t.Counter == p.key {
			total += t.size()
		}
	}
	return max(total, parts)
}

// counters returns those that some entry has, the one to rank by first.
func (p *printer) counters(shown []int, values func(i int) map[string]Figure) []string {
	var names []string
	for _, c := range p.Counters {
		if !slices.ContainsFunc(shown, func(i int) bool { return values(i)[c.Name].Counted() }) {
			continue
		}
		if names = append(names, c.Name); c.Name == p.key {
			names = slices.Insert(names[:len(names)-1], 0, c.Name)
		}
	}
	return names
}

func (p *printer) heading(what string, shown, all int) {
	fmt.Fprintf(p, "\n%s by %s", what, p.key)
	if shown < all {
		fmt.Fprintf(p, " (top %d of %d)", shown, all)
	}
	p.WriteString("\n")
}

func (p *printer) kernels() {
	if len(p.Kernels) == 0 {
		return
	}
	sum := 0.0
	for _, k := range p.Kernels {
		sum += k.by(p.key).size()
	}
	whole := p.whole(sum)
	shown := top(len(p.Kernels), p.top, func(i int) Figure { return p.Kernels[i].by(p.key) })
	counters := p.counters(shown, func(i int) map[string]Figure { return p.Kernels[i].Values })
	time := "time"
	if slices.ContainsFunc(shown, func(i int) bool { return p.Kernels[i].HostTimed }) {
		time = "host time"
	}

	p.heading("Kernels", len(shown), len(p.Kernels))
	t := table{slices.Concat([]string{"share", ""}, counters, []string{"launches", time, "kernel"})}
	var ranks table
	for _, i := range shown {
		k := p.Kernels[i]
		percent, bar := share(k.by(p.key).size(), whole)
		cells := []string{percent, bar}
		for _, name := range counters {
			cells = append(cells, k.Values[name].String())
		}
		t.row(append(cells, k.Launches.String(), formatTime(k.Time.Value.Number), shorten(k.Name))...)
		ranks.row(p.rankRow(k.by(p.key), k.Time, shorten(k.Name))...)
	}
	t.write(&p.Builder)
	p.ranks("Kernels", "kernel", ranks)
}

func (p *printer) regions() {
	if len(p.Regions) == 0 {
		return
	}
	sum := 0.0
	for _, g := range p.Regions {
		if g.Depth == 0 || p.key == ByCalls {
			sum += g.by(p.key).size()
		}
	}
	whole := p.whole(sum)
	shown := top(len(p.Regions), p.top, func(i int) Figure { return p.Regions[i].by(p.key) })
	slices.Sort(shown) // back into the order of the tree
	counters := p.counters(shown, func(i int) map[string]Figure { return p.Regions[i].Inclusive })

	p.heading("Regions", len(shown), len(p.Regions))
	header := []string{"share", ""}
	for _, name := range counters {
		if header = append(header, name); name == p.key {
			header = append(header, "exclusive")
		}
	}
	t := table{append(header, "calls", "time", "exclusive", "region")}
	var ranks table
	for _, i := range shown {
		g := p.Regions[i]
		percent, bar := share(g.by(p.key).size(), whole)
		cells := []string{percent, bar}
		for _, name := range counters {
			if cells = append(cells, g.Inclusive[name].String()); name == p.key {
				cells = append(cells, g.Exclusive[name].String())
			}
		}
		t.row(append(cells, g.Calls.String(), formatTime(g.Time.Value.Number), formatTime(g.ExclusiveTime.Value.Number), shorten(g.Path))...)
		ranks.row(p.rankRow(g.by(p.key), g.Time, shorten(g.Path))...)
	}
	t.write(&p.Builder)
	p.ranks("Regions", "region", ranks)
}

func (p *printer) rankRow(ranked, time Figure, name string) []string {
	cells := append(overRanks(time, formatTime), name)
	if p.key == ByTime {
		return cells
	}
	return append(overRanks(ranked, formatNumber), cells...)
}

func (p *printer) ranks(what, column string, rows table) {
	if p.Ranks < 2 {
		return
	}
	fmt.Fprintf(p, "\n%s over %d ranks\n", what, p.Ranks)
	header := []string{"min time", "mean", "max", "slowest rank", column}
	if p.key != ByTime {
		header = append([]string{"min " + p.key, "mean", "max", "max at"}, header...)
	}
	append(table{header}, rows...).write(&p.Builder)
}
