package stat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters"
)

const resultsGone = "its result files were removed or damaged before the command ended"

// gap is a reason why a run lacks counts.
type gap struct {
	run, pass int
	reason    string
}

// gaps returns what is missing, beyond what the summaries say themselves.
func (o *Outcome) gaps() (gaps []gap) {
	for _, run := range o.Runs {
		for _, reason := range o.gapsOf(run) {
			gaps = append(gaps, gap{run.Run, run.Pass, reason})
		}
	}
	if o.Skipped > 0 {
		// It goes with the first run, so as not to pass for one of those left out.
		reason := fmt.Sprintf("%d of %d runs were left out, since the command failed or was interrupted", o.Skipped, o.Skipped+len(o.Runs))
		gaps = append(gaps, gap{1, 1, reason})
	}
	return gaps
}

func (o *Outcome) gapsOf(run Run) (reasons []string) {
	if o.Plan == nil {
		return nil
	}
	if reason := o.unseen(run); reason != "" {
		return append([]string{reason}, run.Problems...)
	}
	// Each summary answers for one process. After exec, two have the same number.
	whole, flawed := map[int]int{}, map[int]int{}
	for _, s := range o.Summaries {
		switch {
		case s.Run != run.Run || s.Pass != run.Pass:
		case s.Error == "":
			whole[s.PID]++
		default:
			flawed[s.PID]++
		}
	}
	if len(run.Problems) > 0 && len(flawed) == 0 {
		reasons = append(reasons, strings.Join(run.Problems, "; "))
	} else if len(run.Processes)+len(whole)+len(flawed) == 0 {
		reasons = append(reasons, "nothing is known of a run: "+resultsGone)
	}
	for _, p := range run.Processes {
		summaries, reason := whole, resultsGone
		if len(p.Problems) > 0 {
			summaries, reason = flawed, strings.Join(p.Problems, "; ")
		}
		if p.Idle {
			continue
		}
		if summaries[p.PID]--; summaries[p.PID] < 0 {
			reasons = append(reasons, p.String()+": "+reason)
		}
	}
	return reasons
}

// unseen says why a run had nothing to count, if it had not.
func (o *Outcome) unseen(run Run) string {
	switch {
	case o.Plan.Blind != "" || o.Plan.Library.Mode() != counters.Intercept:
		return o.Plan.Blind
	case len(run.Processes) == 0:
		return "no process of the command loaded libwavecount: none used the GPU, or those that did ran " +
			"without this environment, as in a container or on another node, or on a HIP built without rocprofiler-register"
	case !slices.ContainsFunc(run.Processes, func(p *Process) bool { return !p.Idle }):
		return "the command started the GPU runtime, but was not seen to launch a kernel"
	default:
		return ""
	}
}
