package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/text/table"
)

const resultVersion = 1

// result is what --json prints.
type result struct {
	Version        int    `json:"version"`
	Backend        string `json:"backend"`
	Device         string `json:"device"`
	Mode           string `json:"mode"`
	WavesPerLaunch uint64 `json:"waves_per_launch"`
	Steps          []step `json:"steps"`

	// These figures cover only the repeated rounds, not the steps.
	Rounds              int   `json:"rounds"`
	Threads             int   `json:"threads"`
	Reads               int64 `json:"reads"`
	StaleReads          int64 `json:"stale_reads"`
	StaleWithoutBarrier int64 `json:"stale_reads_without_barrier"`
	WrongStops          int64 `json:"wrong_stops"`

	Out *recording `json:"out,omitempty"`

	WrongSums string `json:"wrong_sums,omitempty"`
	Passed    bool   `json:"passed"`
}

// step is one reading in one of the bug report's two workflows.
type step struct {
	Workflow       int      `json:"workflow"`
	Name           string   `json:"after"`
	Expected       uint64   `json:"expected"`
	WithoutBarrier *uint64  `json:"without_barrier,omitempty"`
	WithBarrier    uint64   `json:"with_barrier"`
	Busy           *float64 `json:"busy_percent,omitempty"`
}

// failure says what went wrong. It is empty if everything was right.
func (r *result) failure() string {
	var faults []string
	for _, s := range r.Steps {
		if s.WithBarrier != s.Expected {
			faults = append(faults, fmt.Sprintf("workflow %d read %d waves after %s, not %d", s.Workflow, s.WithBarrier, s.Name, s.Expected))
			break
		}
	}
	if r.StaleReads > 0 {
		faults = append(faults, fmt.Sprintf("%d of %d reads were stale", r.StaleReads, r.Reads))
	}
	if r.WrongStops > 0 {
		faults = append(faults, fmt.Sprintf("%d final totals were wrong", r.WrongStops))
	}
	if faults != nil && r.Mode == "sampling" {
		faults = append(faults, "sampling counts the whole device, so check that nothing else is using it")
	}
	if r.WrongSums != "" {
		faults = append(faults, r.WrongSums)
	}
	return strings.Join(faults, "; ")
}

func (r *result) Print(out io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "backend %s (%s), %s mode, %d waves a launch\n\n", r.Backend, r.Device, r.Mode, r.WavesPerLaunch)

	steps := table.New("  ", table.Right("workflow", "after", "expected", "without barrier", "with barrier", "busy"))
	for _, s := range r.Steps {
		peeked, busy := "-", "-"
		if s.WithoutBarrier != nil {
			peeked = strconv.FormatUint(*s.WithoutBarrier, 10)
			if *s.WithoutBarrier != s.Expected {
				peeked = "(stale) " + peeked
			}
		}
		if s.Busy != nil {
			busy = fmt.Sprintf("%.1f%%", *s.Busy)
		}
		steps.Row(fmt.Sprint(s.Workflow), s.Name, fmt.Sprint(s.Expected), peeked, fmt.Sprint(s.WithBarrier), busy)
	}
	b.WriteString(steps.String())

	fmt.Fprintf(&b, "\n%d reads (--rounds %d, --threads %d): %d stale without the barrier, %d with it\n",
		r.Reads, r.Rounds, r.Threads, r.StaleWithoutBarrier, r.StaleReads)
	if r.Out != nil {
		fmt.Fprintf(&b, "recorded %d waves in %s\n", r.Out.Waves, r.Out.Dir)
	}
	if r.Passed {
		b.WriteString("PASS\n")
	} else {
		b.WriteString("FAIL\n")
	}
	_, err := io.WriteString(out, b.String())
	return err
}
