package stat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/report"
)

const noCommunicator = "no communicator loaded the plugin: the command made none, its NCCL or RCCL lacks version 4 of the " +
	"profiler interface, it ran without this environment, or the event mask is 0"

// loadPlugin has NCCL and RCCL load the library and write to the result folder.
func (m *measurement) loadPlugin() {
	m.Env = append(slices.Clip(m.Env),
		collective.PluginVariable+"="+m.Library, collective.DirVariable+"="+m.results, collective.JobVariable+"="+m.job)
}

// readCollectives reads what the plugin wrote and, if the files are to be kept,
// puts its spans in the trace.
func (m *measurement) readCollectives() (*collective.Report, error) {
	ranks, err := collective.Load(m.results)
	if err != nil {
		return nil, err
	}
	found := collective.JobReport(ranks, m.job)
	if m.Dir == "" {
		return found, nil
	}
	summaries, err := result.Find(m.results, m.job)
	if err != nil {
		return found, err
	}
	// A rank's spans join its own process's counters, or else the first there are.
	byFolder := map[string][]*collective.Rank{}
	for _, r := range found.Records() {
		if r.Job != m.job {
			continue
		}
		folder := m.results
		if len(summaries) > 0 {
			own := slices.IndexFunc(summaries, func(s result.Summary) bool { return s.PID == r.PID && s.Host == r.Host })
			folder = filepath.Dir(summaries[max(own, 0)].Path)
		} else if rank, _, ok := result.Rank(); ok {
			folder = filepath.Join(folder, fmt.Sprintf("rank_%06d", rank))
		}
		byFolder[folder] = append(byFolder[folder], r)
	}
	for _, folder := range slices.Sorted(maps.Keys(byFolder)) {
		path := filepath.Join(folder, result.TraceFile)
		_, absent := os.Stat(path)
		err = multi.Join(err, os.MkdirAll(folder, 0o777), collective.WriteTrace(path, len(summaries) > 0 && absent == nil, byFolder[folder]))
	}
	return found, err
}

// addCollectives adds their section, or says why there is none.
func (r *Result) addCollectives(found *collective.Report) {
	switch {
	case found == nil:
	case len(found.Communicators) == 0:
		r.lack(noCommunicator)
	default:
		r.Sections = map[string]report.Section{collective.Folder: found}
	}
}
