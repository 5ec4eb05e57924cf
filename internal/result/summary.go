// Package result writes and reads result folders: a pprof profile, a Perfetto
// trace, rocprofv3's CSV, and PAPI's region JSON with a summary of the run.
package result

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// The files of a result folder.
const (
	ProfileFile = "counters.pb.gz"
	TraceFile   = "trace.json"
	RowsFile    = "counter_collection.csv"
	RegionsFile = "regions.json"
)

// Version is that of the files. It rises only when an older reader would
// misread them, not when a key is added.
const Version = 1

// Summary is what one process counted. Every list of numbers follows Events.
type Summary struct {
	Version int `json:"version"`
	// Job is shared by the processes, runs and passes of one measurement.
	Job     string `json:"job"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Program string `json:"program"`
	// Rank is nil outside a parallel job. Ranks is the job's size, or 0.
	Rank  *int `json:"rank,omitempty"`
	Ranks int  `json:"ranks,omitempty"`
	// Run counts repeats, and Pass the reruns for other events, both from 1.
	Run   int       `json:"run"`
	Pass  int       `json:"pass"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`

	// Mode is "intercept" or "sampling". It is empty if there is no GPU event.
	Mode   string   `json:"mode,omitempty"`
	Events []Event  `json:"events"`
	Totals []Number `json:"totals,omitempty"`
	// Error says why the totals are incomplete, if they are.
	Error string `json:"error,omitempty"`

	Kernels []Kernel `json:"kernels,omitempty"`
	// Filtered says that only some launches were to get a row.
	Filtered    bool   `json:"filtered,omitempty"`
	DroppedRows uint64 `json:"dropped_rows"`
	// RowBytes is the size of the CSV that Kernels sums up.
	RowBytes int64 `json:"row_bytes,omitempty"`

	Regions []Region `json:"regions,omitempty"`

	// Path is the file that the summary was read from.
	Path string `json:"-"`
	// Origin tells apart the results of separate programs that have no rank.
	Origin string `json:"-"`
}

// Event describes one column of numbers.
type Event struct {
	Name string `json:"name"`
	// Counter is the name without component and device.
	Counter string `json:"counter"`
	Backend string `json:"backend"`
	Device  int    `json:"device"`
	// GPU is the model of the device, if that is a GPU.
	GPU           string `json:"gpu,omitempty"`
	Unit          string `json:"unit"`
	Additive      bool   `json:"additive"`
	Deterministic bool   `json:"deterministic"`
}

// Kernel is the sum of the launches of one kernel on one device. The values of
// other devices' events are undefined.
type Kernel struct {
	Name     string        `json:"name"`
	Graph    bool          `json:"graph,omitempty"`
	Launches uint64        `json:"launches"`
	Time     time.Duration `json:"time_ns"`
	// HostTimed says that Time only bounds the time on the device.
	HostTimed bool     `json:"host_timed,omitempty"`
	Values    []Number `json:"values"`
}

// Region is a counters.Region, evaluated.
type Region struct {
	Name          string        `json:"name"`
	Depth         int           `json:"depth"`
	Calls         uint64        `json:"calls"`
	Failed        uint64        `json:"failed,omitempty"`
	Time          time.Duration `json:"time_ns"`
	ExclusiveTime time.Duration `json:"exclusive_time_ns"`
	Inclusive     []Number      `json:"inclusive"`
	Exclusive     []Number      `json:"exclusive"`
}

// CounterName returns an event's name without its component and device.
func CounterName(event string) string {
	name, err := eventname.Parse(event)
	if err != nil {
		return safetext.Clean(event)
	}
	text := name.Base
	for _, q := range name.Qualifiers {
		text += ":" + q.Key + "=" + q.Value
	}
	return text
}

// columns is a set's events, and where each stands by its name.
type columns struct {
	events []Event
	index  map[string]int
	mode   string // of the GPUs' events
}

func newColumns(set *counters.EventSet) columns {
	c := columns{index: map[string]int{}}
	for i, e := range set.Events() {
		c.index[e.Name] = i
		c.events = append(c.events, Event{
			Name: e.Name, Counter: CounterName(e.Name), Backend: e.Backend, Device: e.Device,
			Unit: e.Unit, Additive: e.Additive, Deterministic: e.Deterministic,
		})
	}
	// Listing devices would wake a GPU that a set of CPU events leaves alone.
	if slices.ContainsFunc(c.events, func(e Event) bool { return e.Backend != eventname.CPU }) {
		c.nameGPUs(set.Library())
	}
	return c
}

func (c *columns) nameGPUs(lib *counters.Library) {
	c.mode = lib.Mode().String()
	devices, _ := lib.Devices(context.Background()) // those that have events are listed already
	for _, d := range devices {
		for i, e := range c.events {
			if e.Backend == d.Backend && e.Device == d.Index && e.Backend != eventname.CPU {
				c.events[i].GPU = safetext.Clean(d.Name)
			}
		}
	}
}

// numbers puts values in their columns, and leaves the others undefined.
func (c columns) numbers(values []counters.Value) []Number {
	numbers := make([]Number, len(c.events))
	for _, v := range values {
		numbers[c.index[v.Name()]] = NumberOf(v)
	}
	return numbers
}

func (c columns) counter(v counters.Value) string { return c.events[c.index[v.Name()]].Counter }

// maxSummaryBytes bounds a region file, which is read whole.
const maxSummaryBytes = 1 << 30

// ReadSummary reads a region file: ours, or one that PAPI wrote.
func ReadSummary(path string) (Summary, error) {
	s, err := readSummary(path)
	if err != nil {
		return Summary{}, fmt.Errorf("%s: %w", path, err)
	}
	s.Path = path
	return s, nil
}

func readSummary(path string) (Summary, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxSummaryBytes {
		return Summary{}, fmt.Errorf("the file is larger than the limit of %d MiB for a region file", maxSummaryBytes>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Summary{}, errors.Unwrap(err)
	}
	// The version comes first, since a newer file may fit none of our types.
	var head struct {
		Ours *struct{ Version int } `json:"wavecount"`
	}
	err = json.Unmarshal(data, &head)
	_, foreign := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case foreign:
		return Summary{}, errors.New("not a region file, but JSON of another kind")
	case err != nil:
		return Summary{}, fmt.Errorf("not a whole region file: %w", err)
	case head.Ours == nil:
		return readPAPI(data)
	case head.Ours.Version > Version:
		return Summary{}, fmt.Errorf("the format is version %d, and this wavecount reads up to %d; use a newer one", head.Ours.Version, Version)
	case head.Ours.Version < 1:
		return Summary{}, errors.New("the summary has no version")
	}
	var file struct {
		Ours Summary `json:"wavecount"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return Summary{}, fmt.Errorf("damaged summary: %w", err)
	}
	return file.Ours, file.Ours.check()
}

// check makes sure of what readers rely on.
func (s *Summary) check() error {
	width := len(s.Events)
	if s.Totals != nil && len(s.Totals) != width {
		return fmt.Errorf("damaged summary: %d totals for %d events", len(s.Totals), width)
	}
	for _, k := range s.Kernels {
		if len(k.Values) != width || k.Time < 0 {
			return fmt.Errorf("damaged summary: kernel %.80q has a negative time, or not one value for each event", k.Name)
		}
	}
	deepest := 0
	for _, r := range s.Regions {
		if len(r.Inclusive) != width || len(r.Exclusive) != width || r.Time < 0 || r.ExclusiveTime < 0 {
			return fmt.Errorf("damaged summary: region %.80q has a negative time, or not one value for each event", r.Name)
		}
		if r.Depth < 0 || r.Depth > deepest || r.Depth >= limits.RegionDepth {
			return fmt.Errorf("damaged summary: region %.80q cannot be at depth %d", r.Name, r.Depth)
		}
		deepest = r.Depth + 1
	}
	return nil
}
