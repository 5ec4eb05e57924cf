package collective

import (
	"maps"
	"slices"
	"time"
)

// Report compares the ranks of each communicator.
type Report struct {
	Version       int            `json:"version"`
	Communicators []Communicator `json:"communicators"`
	// Problems are the failures that the plugin reported, in any process.
	Problems     []string `json:"problems,omitempty"`
	OmittedSpans uint64   `json:"omitted_spans,omitempty"`
	// Earlier counts the communicators of earlier jobs, which are left out.
	Earlier int `json:"earlier_communicators,omitempty"`
}

// Communicator combines the records of all the ranks of one communicator.
type Communicator struct {
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
	Ranks int    `json:"ranks"`
	// Missing counts the ranks that left no record.
	Missing int `json:"missing_ranks,omitempty"`
	// Unended ranks are still running, or were killed.
	Unended    []int      `json:"unended_ranks,omitempty"`
	Operations []Table    `json:"operations"`
	Straggler  *Straggler `json:"straggler,omitempty"`
	Stuck      *Stuck     `json:"stuck,omitempty"`

	records map[int]*Rank
}

// Table is one operation on every rank that called it.
type Table struct {
	Name string `json:"name"`
	Rows []Row  `json:"ranks"`
}

// Row is one operation on one rank.
type Row struct {
	Rank     int       `json:"rank"`
	Host     string    `json:"host"`
	Calls    uint64    `json:"calls"`
	Bytes    uint64    `json:"bytes"`
	Unsized  uint64    `json:"unsized,omitempty"`
	Captured uint64    `json:"captured,omitempty"`
	Lost     uint64    `json:"lost,omitempty"`
	Times    *Times    `json:"times,omitempty"`
	Progress *Progress `json:"progress,omitempty"`
}

// Times describes the calls that were timed.
type Times struct {
	Calls     uint64        `json:"calls"`
	Estimated bool          `json:"estimated"`
	Mean      time.Duration `json:"mean_ns"`
	P50       time.Duration `json:"p50_ns"`
	P90       time.Duration `json:"p90_ns"`
	P99       time.Duration `json:"p99_ns"`
	Max       time.Duration `json:"max_ns"`
	// Algorithm is bytes over time, and Bus is the load that this puts on the links. Both are in
	// bytes per second, and nil if they cannot be known.
	Algorithm *float64 `json:"algorithm_bandwidth,omitempty"`
	Bus       *float64 `json:"bus_bandwidth,omitempty"`
}

// NewReport makes a report of records that are sorted oldest first. If several runs of `wavecount
// stat` wrote to the same folder, it leaves out the communicators that were last written before the
// newest run created its first one.
func NewReport(ranks []Rank) *Report {
	var began time.Time
	if len(ranks) > 0 {
		newest := ranks[len(ranks)-1].Job
		if newest != "" {
			began = ranks[slices.IndexFunc(ranks, func(r Rank) bool { return r.Job == newest })].Created
		}
	}
	report, left := newReport(ranks, func(r *Rank) bool { return r.Job == "" || !r.Written.Before(began) })
	report.Earlier = left
	return report
}

// JobReport covers the communicators in which a job had a rank.
func JobReport(ranks []Rank, job string) *Report {
	report, _ := newReport(ranks, func(r *Rank) bool { return r.Job == job })
	return report
}

// newReport keeps the communicators that have a wanted rank, and counts the rest.
func newReport(ranks []Rank, wanted func(*Rank) bool) (_ *Report, left int) {
	report := &Report{Version: Version, Communicators: []Communicator{}}
	for _, c := range communicators(ranks) {
		records := c.inOrder()
		if !slices.ContainsFunc(records, wanted) {
			left++
			continue
		}
		c.summarize()
		report.Communicators = append(report.Communicators, *c)
		for _, r := range records {
			report.Problems = append(report.Problems, r.Problems...)
			report.OmittedSpans += r.OmittedSpans
		}
	}
	report.Problems = slices.Compact(slices.Sorted(slices.Values(report.Problems)))
	return report, left
}

// communicators groups the records by communicator. Hashes can repeat, so a second record with the
// same hash and rank begins a new communicator.
func communicators(ranks []Rank) (all []*Communicator) {
	type identity struct {
		hash  string
		ranks int
	}
	byIdentity := map[identity][]*Communicator{}
	for i := range ranks {
		r := &ranks[i]
		id := identity{r.Communicator, r.Ranks}
		at := slices.IndexFunc(byIdentity[id], func(c *Communicator) bool { return c.records[r.Rank] == nil })
		if at < 0 {
			c := &Communicator{ID: r.Communicator, Name: r.Name, Ranks: r.Ranks, records: map[int]*Rank{}}
			at, byIdentity[id], all = len(byIdentity[id]), append(byIdentity[id], c), append(all, c)
		}
		byIdentity[id][at].records[r.Rank] = r
	}
	return all
}

// Records returns the records that the report is made of.
func (r *Report) Records() (records []*Rank) {
	for i := range r.Communicators {
		records = append(records, r.Communicators[i].inOrder()...)
	}
	return records
}

// inOrder returns the records by rank.
func (c *Communicator) inOrder() []*Rank {
	return slices.SortedFunc(maps.Values(c.records), func(a, b *Rank) int { return a.Rank - b.Rank })
}

func (c *Communicator) summarize() {
	c.Missing, c.Operations = c.Ranks-len(c.records), []Table{}
	rows := map[string][]Row{}
	for _, r := range c.inOrder() {
		if !r.Ended {
			c.Unended = append(c.Unended, r.Rank)
		}
		for _, o := range r.Operations {
			rows[o.Name] = append(rows[o.Name], Row{
				Rank: r.Rank, Host: r.Host, Calls: o.Calls, Bytes: o.Bytes, Unsized: o.Unsized, Captured: o.Captured, Lost: o.Lost,
				Times: timesOf(&o, c.Ranks), Progress: o.Progress,
			})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		c.Operations = append(c.Operations, Table{Name: name, Rows: rows[name]})
	}
	c.Straggler, c.Stuck = c.findStraggler(), c.findStuck()
}

func timesOf(o *Operation, ranks int) *Times {
	h := &o.Latency
	if h.Count == 0 {
		return nil
	}
	t := &Times{
		Calls: h.Count, Estimated: o.Estimated, Mean: time.Duration(float64(h.Sum) / float64(h.Count)),
		P50: h.Percentile(50), P90: h.Percentile(90), P99: h.Percentile(99), Max: h.Max,
	}
	if o.Busy > 0 && o.Unsized == 0 {
		t.Algorithm = new(float64(o.TimedBytes) / o.Busy.Seconds())
		t.Bus = new(*t.Algorithm * busFactor(o.Name, ranks))
	}
	return t
}

// HasJob reports whether a job has a rank in some communicator. A nil report has none.
func (r *Report) HasJob(job string) bool {
	return r != nil && slices.ContainsFunc(r.Records(), func(rank *Rank) bool { return rank.Job == job })
}
