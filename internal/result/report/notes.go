package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// maxGaps is how many reasons for missing counts are given one by one.
const maxGaps = 8

const (
	filesGone = "its result files were removed or damaged before the command ended"
	noProcess = "no process of the command loaded libwavecount: none used the GPU, or those that did ran " +
		"without this environment, as in a container or on another node, or on a HIP built without rocprofiler-register"
	noCommunicator = "no communicator loaded the plugin: the command made none, its NCCL or RCCL lacks version 4 of the " +
		"profiler interface, it ran without this environment, or the event mask is 0"
)

// notes is a list of remarks, each of which is safe to print and appears once.
type notes []string

// addIf adds a remark if the condition holds.
func (n *notes) addIf(condition bool, text string) {
	if !condition {
		return
	}
	if clean := safetext.Clean(text); !slices.Contains(*n, clean) {
		*n = append(*n, clean)
	}
}

// addNotes says what the report lacks, and then what else a reader should know.
func (r *Report) addNotes(folder *result.Folder, summaries []placed) {
	var dropped, failedCalls uint64
	var filtered, mayBeRatios bool
	for _, s := range summaries {
		dropped, filtered = dropped+s.DroppedRows, filtered || s.Filtered
		mayBeRatios = mayBeRatios || s.Version == 0 && slices.ContainsFunc(s.Events, func(e result.Event) bool { return !e.Additive })
		for _, region := range s.Regions {
			failedCalls += region.Failed
		}
	}

	all := r.gaps(folder, summaries)
	if more := len(all) - maxGaps; more > 0 {
		all = append(all[:maxGaps], fmt.Sprintf("%d more processes are incomplete", more))
	}
	all.addIf(failedCalls > 0, fmt.Sprintf("%d calls of regions could not be read, and are left out", failedCalls))
	r.Incomplete, r.RowsDropped = len(all) > 0, dropped > 0

	all.addIf(dropped > 0, fmt.Sprintf("%d launches were dropped from the kernels' rows; the totals include them", dropped))
	all.addIf(mayBeRatios, "some counters may be ratios, which another tool's files cannot combine; they are shown only for what ran once")
	all.addIf(filtered, "a filter chose which launches got a row; the totals include them all")
	for _, m := range folder.Manifests {
		failedRepeat := slices.ContainsFunc(m.Executions, func(e result.Execution) bool { return e.Run > 1 && e.ExitCode != 0 })
		all.addIf(failedRepeat, "the last run failed, and the means include it")
		all.addIf(m.FiltersDiffer, "the passes have different kernel filters, so the columns of one row may cover different launches")
	}
	for _, note := range folder.Notes {
		all = append(all, safetext.Clean(note))
	}
	r.Notes = all
}

// gaps returns the reasons why counts are missing.
func (r *Report) gaps(folder *result.Folder, summaries []placed) notes {
	g := gapFinder{summaries: map[string]*result.Summary{}, explained: map[*result.Summary]bool{}}
	if len(summaries) > 0 && !folder.OneRank && !severalOrigins(folder.Summaries) {
		size := folder.Summaries[0].Ranks
		g.addIf(r.Ranks < size, fmt.Sprintf("only %d of the job's %d ranks have results here", r.Ranks, size))
	}
	for _, s := range summaries {
		if s.ID != "" {
			g.summaries[s.ID] = s.Summary
		}
	}
	for _, m := range folder.Manifests {
		g.checkManifest(&m)
		g.addIf(m.Collectives && !folder.Collectives.HasJob(m.Job), noCommunicator)
	}
	for _, s := range summaries {
		if s.Error != "" && !g.explained[s.Summary] {
			g.notes = append(g.notes, safetext.Clean(rankPrefix(s.at.rank)+fmt.Sprintf("process %d is incomplete: %s", s.PID, s.Error)))
		}
	}
	return g.notes
}

func rankPrefix(rank string) string {
	if rank == "" {
		return ""
	}
	return "rank " + rank + ", "
}

// gapFinder compares what the manifests expect with the summaries that are there.
type gapFinder struct {
	notes
	summaries map[string]*result.Summary // By their IDs.
	// explained holds the incomplete summaries for which a manifest has given the reason.
	explained map[*result.Summary]bool
}

func (g *gapFinder) checkManifest(m *result.Manifest) {
	var rank string
	if m.Rank != nil {
		rank = fmt.Sprintf("rank %d: ", *m.Rank)
	}
	if m.End.IsZero() {
		g.addIf(true, rank+"wavecount stat is still running, or was killed")
		return
	}
	for _, e := range m.Executions {
		g.addIf(m.Blind != "", m.Blind)
		if m.Blind == "" && m.Mode == driver.Intercept.String() {
			launched := slices.ContainsFunc(e.Processes, func(p *result.Process) bool { return !p.Idle })
			g.addIf(len(e.Processes) == 0, rank+noProcess)
			g.addIf(len(e.Processes) > 0 && !launched, rank+"the command started the GPU runtime, but was not seen to launch a kernel")
		}
		g.checkRecording(e.Recording, rank, "nothing is known of a run: "+filesGone)
		for _, p := range e.Processes {
			if !p.Idle {
				g.checkRecording(p.Recording, p.String()+" is incomplete: ", filesGone)
			}
		}
	}
	skipped := m.Planned - len(m.Executions)
	g.addIf(skipped > 0, fmt.Sprintf("%s%d of %d runs were left out, since the command failed or was interrupted", rank, skipped, m.Planned))
}

// checkRecording notes why a recording lacks counts, after a prefix that says whose it is.
func (g *gapFinder) checkRecording(recording result.Recording, prefix, ifMissing string) {
	switch s := g.summaries[recording.ID]; {
	case s != nil && s.Error == "":
		// It ended well after all, as a process may that outlives the command.
	case recording.Problems != nil:
		g.explained[s] = true
		g.addIf(true, prefix+strings.Join(recording.Problems, "; "))
	default:
		g.addIf(s == nil && recording.ID != "", prefix+ifMissing)
	}
}
