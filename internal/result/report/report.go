// Package report merges the results of processes, ranks, runs and passes, and
// prints or compares them.
package report

import (
	"io"

	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// version is that of the JSON form.
const version = 1

// Report is a whole measurement. Every text in it is safe to print.
type Report struct {
	Version   int `json:"version"`
	Processes int `json:"processes"`
	Ranks     int `json:"ranks"`
	Runs      int `json:"runs"`
	Passes    int `json:"passes"`
	// GPUs are the models that have totals, and Modes how they were counted. Both
	// are sorted, and empty if the files do not say.
	GPUs  []string `json:"gpus,omitempty"`
	Modes []string `json:"modes,omitempty"`
	// SlowestRank spent the most time in regions or, without any, in kernels
	// or, without any, altogether.
	SlowestRank string `json:"slowest_rank,omitempty"`
	// Incomplete says that counts are missing. The notes say why.
	Incomplete bool     `json:"incomplete"`
	Notes      []string `json:"notes,omitempty"`

	Counters []Counter          `json:"counters"`
	Totals   []Total            `json:"totals"`
	Kernels  []Kernel           `json:"kernels"`
	Regions  []Region           `json:"regions"`
	Sections map[string]Section `json:"sections,omitempty"`

	// partial says that the kernels lack rows that were dropped.
	partial bool
}

// Counter is an event on whichever device. Its name is the key of values.
type Counter struct {
	Name          string `json:"name"`
	Unit          string `json:"unit"`
	Additive      bool   `json:"additive"`
	Deterministic bool   `json:"deterministic"`
}

// Total is what one event counted on its device.
type Total struct {
	Event   string `json:"event"`
	Counter string `json:"counter"`
	Backend string `json:"backend"`
	Unit    string `json:"unit"`
	Figure
}

// Kernel is all the launches of one name.
type Kernel struct {
	Name     string `json:"name"`
	Graph    bool   `json:"graph,omitempty"`
	Launches Figure `json:"launches"`
	Time     Figure `json:"time_ns"`
	// HostTimed says that Time only bounds the time on the device.
	HostTimed bool              `json:"host_timed,omitempty"`
	Values    map[string]Figure `json:"values"`
}

// Region is all the calls of one name within one outer region. Each is listed
// before those within it.
type Region struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Depth         int               `json:"depth"`
	Calls         Figure            `json:"calls"`
	Time          Figure            `json:"time_ns"`
	ExclusiveTime Figure            `json:"exclusive_time_ns"`
	Inclusive     map[string]Figure `json:"inclusive"`
	Exclusive     map[string]Figure `json:"exclusive"`
}

// Section is a further chapter of a report. It also marshals to JSON.
type Section interface {
	// WriteText lists at most top entries, or all if top is 0.
	WriteText(w io.Writer, top int) error
}

// Load reads and merges a result folder.
func Load(dir string) (*Report, error) {
	summaries, notes, err := result.Load(dir)
	if err != nil {
		return nil, err
	}
	r := Merge(summaries)
	for _, note := range notes {
		r.Notes = append(r.Notes, safetext.Clean(note))
	}
	return r, nil
}
