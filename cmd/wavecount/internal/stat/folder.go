package stat

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
)

// beginFolder makes the result folder and writes the manifest for the first time. That shows
// before a long run that the folder can be written. If wavecount is killed, it also keeps the
// folder from passing for complete.
func (m *measurement) beginFolder() (err error) {
	// The paths must be absolute, since the command may change its working directory.
	if m.scratch, err = filepath.Abs(m.scratch); err != nil {
		return err
	}
	if m.results, err = filepath.Abs(cmp.Or(m.Dir, filepath.Join(m.scratch, "results"))); err != nil {
		return err
	}
	return format.WriteManifest(m.results, m.manifest)
}

// finishFolder completes the result folder, and returns what this job has in it. It returns that
// even with an error.
func (m *measurement) finishFolder() (*result.Folder, error) {
	m.manifest.End = time.Now()
	writing := format.WriteManifest(m.results, m.manifest)
	folder, reading := format.LoadJob(m.results, m.manifest)
	err := multi.Join(writing, reading)
	if err == nil && m.Dir != "" {
		err = m.traceCollectives(folder)
	}
	if err == nil && m.Dir != "" && !m.stillWriting {
		err = format.Flatten(m.results, folder)
	}
	return folder, err
}

// traceCollectives draws the collectives of each rank in the trace of that rank's own process.
// If that process counted nothing, they go in the first trace that there is, or in a new one.
func (m *measurement) traceCollectives(folder *result.Folder) (err error) {
	if folder.Collectives == nil {
		return nil
	}
	bySummary := make([][]*collective.Rank, max(len(folder.Summaries), 1))
	for _, r := range folder.Collectives.Records() {
		if r.Job == m.manifest.Job {
			i := max(slices.IndexFunc(folder.Summaries, func(s result.Summary) bool { return s.PID == r.PID && s.Host == r.Host }), 0)
			bySummary[i] = append(bySummary[i], r)
		}
	}
	if len(folder.Summaries) == 0 {
		dir, err := format.MakeFolder(m.results, &result.Summary{Header: m.manifest.Header})
		if err != nil {
			return err
		}
		return format.WriteCollectives(filepath.Join(dir, format.TraceFile), nil, bySummary[0])
	}
	for i, ranks := range bySummary {
		recorded := &folder.Summaries[i]
		path := filepath.Join(filepath.Dir(recorded.Path), format.TraceFile)
		if !format.IsFile(path) { // The process was killed before it wrote its trace.
			recorded = nil
		}
		if ranks != nil {
			err = multi.Join(err, format.WriteCollectives(path, recorded, ranks))
		}
	}
	return err
}
