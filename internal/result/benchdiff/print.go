package benchdiff

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Print writes a table for each package and target, and then the outcome.
func (r *Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	counts := map[Verdict]int{}
	for i, row := range r.Rows {
		if i == 0 || row.heading() != r.Rows[i-1].heading() {
			if i > 0 {
				fmt.Fprintln(table)
			}
			fmt.Fprint(table, row.heading()+"benchmark\tunit\told\tnew\tchange\trule\tverdict\n")
		}
		fmt.Fprintln(table, strings.Join([]string{
			row.Benchmark, row.Unit, number(row.Old), number(row.New), row.change(), row.rule(r.Threshold), string(row.Verdict),
		}, "\t"))
		counts[row.Verdict]++
	}

	var parts []string
	for _, verdict := range []Verdict{Regressed, Missing, Improved, Changed, Added, Same} {
		if counts[verdict] > 0 {
			parts = append(parts, fmt.Sprintf("%s %d", verdict, counts[verdict]))
		}
	}
	outcome := "FAILED"
	if r.Passed {
		outcome = "passed"
	}
	fmt.Fprintf(table, "\n%s: %s\n", outcome, strings.Join(parts, ", "))
	if r.FailedRun != "" {
		fmt.Fprintf(table, "The new run failed: %s\n", r.FailedRun)
	} else if counts[Missing] > 0 && !r.Passed {
		fmt.Fprintln(table, "If results were removed on purpose, record the baseline again or pass --allow-missing.")
	}
	return table.Flush()
}

func (row Row) heading() string {
	var text string
	if row.Package != "" {
		text += "pkg: " + row.Package + "\n"
	}
	if row.Target != "" {
		text += "on: " + row.Target + "\n"
	}
	return text
}

// number writes a count in full, since a difference of one may be the verdict.
func number(value *float64) string {
	switch {
	case value == nil:
		return "-"
	case math.Abs(*value) >= 1e4:
		return strconv.FormatFloat(*value, 'f', -1, 64)
	default:
		return strconv.FormatFloat(*value, 'g', 6, 64)
	}
}

func (row Row) change() string {
	switch {
	case row.Old == nil || row.New == nil:
		return "-"
	case *row.Old == *row.New:
		return "0"
	}
	difference := *row.New - *row.Old
	if percent := 100 * difference / math.Abs(*row.Old); math.Abs(percent) >= 0.01 && *row.Old != 0 {
		return fmt.Sprintf("%+.2f%%", percent)
	}
	return fmt.Sprintf("%+.6g", difference)
}

func (row Row) rule(threshold float64) string {
	switch {
	case row.Old == nil || row.New == nil:
		return "-"
	case row.Exact:
		return "exact"
	case row.P != nil:
		return fmt.Sprintf("%g%%, p=%.3f", threshold, *row.P)
	default:
		return fmt.Sprintf("%g%%", threshold)
	}
}
