package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/wavecount/wavecount/internal/result"
)

const (
	barWidth = 16
	// nameWidth is where names are cut short. The JSON has them whole.
	nameWidth = 100
)

// table aligns its cells to the right, but leaves the last of each row as it is.
type table [][]string

func (t *table) row(cells ...string) { *t = append(*t, cells) }

func (t table) write(b *strings.Builder) {
	var widths []int
	for _, row := range t {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range t {
		var line strings.Builder
		for i, cell := range row[:len(row)-1] {
			if widths[i] > 0 {
				fmt.Fprintf(&line, "  %*s", widths[i], cell)
			}
		}
		b.WriteString(strings.TrimRight(line.String()+"  "+row[len(row)-1], " ") + "\n")
	}
}

// shorten keeps both ends of a name, since templates often differ late.
func shorten(name string) string {
	if len(name) <= nameWidth {
		return name
	}
	runes := []rune(name)
	if len(runes) <= nameWidth {
		return name
	}
	const tail = nameWidth / 3
	return string(runes[:nameWidth-tail-3]) + "..." + string(runes[len(runes)-tail:])
}

func formatNumber(n result.Number) string {
	if !n.Defined() {
		return "-"
	}
	text := n.Digits()
	if _, whole := n.Uint64(); !whole {
		x := n.Float64()
		if text = strconv.FormatFloat(x, 'f', 2, 64); math.Abs(x) < 0.1 || math.Abs(x) >= 1e21 {
			return estimateMark(n) + strconv.FormatFloat(x, 'g', 3, 64)
		}
	}
	for i := strings.IndexByte(text+".", '.') - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return estimateMark(n) + text
}

func estimateMark(n result.Number) string {
	if n.Estimated() {
		return "~"
	}
	return ""
}

func formatTime(n result.Number) string {
	if !n.Defined() {
		return "-"
	}
	switch ns := n.Float64(); {
	case ns >= float64(time.Second):
		return fmt.Sprintf("%.2f s", ns/1e9)
	case ns >= float64(time.Millisecond):
		return fmt.Sprintf("%.2f ms", ns/1e6)
	default:
		return fmt.Sprintf("%.2f us", ns/1e3)
	}
}

// String gives the value or, for a ratio that has several, their range.
func (f Figure) String() string {
	if !f.Value.Defined() && f.Counted() {
		return formatNumber(f.Min.Number) + ".." + formatNumber(f.Max.Number)
	}
	return formatNumber(f.Value.Number)
}

// share returns a percentage and its bar.
func share(part, whole float64) (percent, bar string) {
	fraction := part / whole
	if !(fraction >= 0) || math.IsInf(fraction, 0) {
		return "-", strings.Repeat(" ", barWidth)
	}
	eighths := int(math.Round(min(fraction, 1) * barWidth * 8))
	bar = strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
	return fmt.Sprintf("%.1f%%", 100*fraction), fmt.Sprintf("%-*s", barWidth, bar)
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}
