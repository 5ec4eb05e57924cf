package stat

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// version is that of the JSON form.
const version = 1

// Result is an Outcome as it is printed.
type Result struct {
	Version  int      `json:"version"`
	Command  []string `json:"command"`
	Backend  string   `json:"backend,omitempty"`
	Mode     string   `json:"mode,omitempty"`
	Rank     *int     `json:"rank,omitempty"`
	ExitCode int      `json:"exit_code"`
	// NotCounted lists the events of which nothing is known.
	NotCounted []string `json:"not_counted,omitempty"`
	// Executions are the runs of the command, of every repeat and pass.
	Executions []Run `json:"executions"`
	*report.Report
}

// Result merges the processes and the runs, and notes all that is missing.
func (o *Outcome) Result() *Result {
	summaries := slices.Clone(o.Summaries)
	r := &Result{Version: version, Command: o.Command, ExitCode: o.ExitCode, Executions: append([]Run{}, o.Runs...)}
	if rank, _, ok := result.Rank(); ok {
		// The job's other ranks have a wavecount each, and are not missing.
		r.Rank = &rank
		for i := range summaries {
			summaries[i].Ranks = 0
		}
	}
	r.Report = report.Merge(summaries)
	r.Totals = slices.DeleteFunc(r.Totals, func(t report.Total) bool { return !o.counted(t.Counter) })
	for _, gap := range o.gaps() {
		r.lack(gap.reason)
	}
	if last := len(o.Runs) - 1; last >= 0 && o.Runs[last].Run > 1 && o.Runs[last].ExitCode != 0 {
		r.note("the last run failed, and the means include it")
	}
	r.addCollectives(o.Collectives)
	if o.Plan == nil {
		return r
	}

	r.Backend, r.Mode = o.Plan.Backend, o.Plan.Library.Mode().String()
	for _, pass := range o.Plan.Passes {
		for _, event := range pass.Events {
			if !o.counted(result.CounterName(event)) && !slices.Contains(r.NotCounted, event) {
				r.NotCounted = append(r.NotCounted, event)
			}
		}
	}
	if o.Plan.filtersDiffer() {
		r.note("the passes have different kernel filters, so the columns of one row may cover different launches")
	}
	return r
}

// counted reports whether any process has a total for a counter.
func (o *Outcome) counted(counter string) bool {
	return slices.ContainsFunc(o.Summaries, func(s result.Summary) bool {
		return s.Totals != nil && slices.ContainsFunc(s.Events, func(e result.Event) bool { return e.Counter == counter })
	})
}

func (r *Result) note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Result) lack(text string) {
	r.Incomplete = true
	r.note(text)
}

// WriteJSON writes the result with all of its kernels, in one piece.
func (r *Result) WriteJSON(w io.Writer) error {
	if err := r.Report.Rank(report.Options{}); err != nil {
		return err
	}
	return cli.JSON(w).Encode(r)
}

// WriteText writes the result in one piece, so that those of ranks do not mix.
func (r *Result) WriteText(w io.Writer, top int) error {
	var b strings.Builder
	fmt.Fprintf(&b, "\nwavecount stat: %s\n", quoteCommand(r.Command))
	if r.Rank != nil {
		fmt.Fprintf(&b, "rank %d, ", *r.Rank)
	}
	switch r.Mode {
	case counters.Intercept.String():
		fmt.Fprintf(&b, "%s, intercept mode: the command's own kernels\n", r.Backend)
	case counters.Sampling.String():
		fmt.Fprintf(&b, "%s, sampling mode: all that ran on the GPUs meanwhile\n", r.Backend)
	default:
		b.WriteString("no counters\n")
	}
	b.WriteString("\n")

	if len(r.Totals) > 0 || len(r.Sections) > 0 {
		tables := *r.Report
		tables.Modes = nil // told above
		if err := tables.WriteText(&b, report.Options{Top: top}); err != nil {
			return err
		}
		b.WriteString("\n")
	}
	for _, event := range r.NotCounted {
		fmt.Fprintf(&b, "  <not counted>  %s\n", event)
	}
	if r.NotCounted != nil {
		b.WriteString("\n")
	}
	r.writeTimes(&b)
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "note: %s\n", note)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (r *Result) writeTimes(b *strings.Builder) {
	n := float64(len(r.Executions))
	if n == 0 {
		return
	}
	var elapsed, user, system, squares float64
	for _, run := range r.Executions {
		elapsed, user, system = elapsed+run.Elapsed/n, user+run.User/n, system+run.System/n
	}
	for _, run := range r.Executions {
		squares += (run.Elapsed - elapsed) * (run.Elapsed - elapsed)
	}
	fmt.Fprintf(b, "%.3f s elapsed", elapsed)
	if n > 1 {
		fmt.Fprintf(b, " ± %.2f%% over %.0f runs", 100*math.Sqrt(squares/(n-1))/elapsed, n)
	}
	fmt.Fprintf(b, ", %.3f s user, %.3f s system\n", user, system)
	switch last := r.Executions[len(r.Executions)-1]; {
	case last.Signal != "":
		fmt.Fprintf(b, "the command was ended by signal %d (%s)\n", last.ExitCode-exitSignal, last.Signal)
	case last.ExitCode != 0:
		fmt.Fprintf(b, "the command exited with %d\n", last.ExitCode)
	}
}

func quoteCommand(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, ` "'`) || safetext.Clean(arg) != arg {
			words[i] = strconv.Quote(arg)
		}
	}
	return strings.Join(words, " ")
}

// Write writes a line for each event of an interval.
func (i Interval) Write(w io.Writer) error {
	var b strings.Builder
	for _, reading := range i.Values {
		fmt.Fprintf(&b, "%10.3f s %20s  %s", i.To, report.Figure{Value: reading.Value}, safetext.Clean(reading.Event))
		if i.PID != 0 {
			fmt.Fprintf(&b, "  pid %d", i.PID)
		}
		b.WriteString("\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}
