package passes

import (
	"slices"

	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/pmcfile"
)

// Filtered reports whether any pass will choose among launches.
func (r *Request) Filtered() bool {
	return slices.ContainsFunc(r.jobs, func(job pmcfile.Job) bool { return !job.Filter.IsZero() })
}

// Pinned reports whether any event was written with a device. Canonical names
// all have one, so the passes do not show it.
func (r *Request) Pinned() bool {
	events := slices.Clone(r.events)
	for _, job := range r.jobs {
		for _, group := range job.Groups {
			events = append(events, group.Events...)
		}
	}
	return slices.ContainsFunc(events, eventname.NamesDevice)
}
