package serve

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/eventname"
)

// column is an event of one device, and the series that it feeds.
type column struct {
	event  string // canonical
	desc   *prometheus.Desc
	labels []string // after the device's own
}

// quantity is something that every vendor counts, and so has a metric of its own.
type quantity struct {
	desc *prometheus.Desc
	// names are tried in order.
	names []string
}

func counted(metric, help string, names ...string) quantity {
	return quantity{describe(metric, help), names}
}

// defaults are in order of worth, since few may fit one pass. The members of a
// group are of use only together. On an AMD GPU of several dies the bare cycle
// counters are a maximum, which does not add up, so the first die stands in.
var defaults = [][]quantity{
	{counted("waves_total", "Waves or warps launched.", driver.Waves)},
	{
		counted("busy_cycles_total", "Cycles in which the device worked.",
			"GRBM_GUI_ACTIVE", "GRBM_GUI_ACTIVE:DIMENSION_XCC=0", "gr__cycles_active.sum"),
		counted("elapsed_cycles_total", "Cycles, busy and idle.",
			"GRBM_COUNT", "GRBM_COUNT:DIMENSION_XCC=0", "gr__cycles_elapsed.sum"),
	},
	{counted("read_bytes_total", "Bytes read from device memory.", driver.BytesRead)},
	{counted("written_bytes_total", "Bytes written to device memory.", driver.BytesWritten)},
	{counted("instructions_total", "Wave-level instructions executed.", driver.Instructions)},
}

var otherEvent = describe("event_total", "An event that has no metric of its own.", "event", "unit")

// vendorsOwn says whether a default's name can be of a backend. It saves the
// search for suggestions that looking up an unknown name would bring.
func vendorsOwn(backend, name string) bool {
	return slices.Contains(eventname.Portable, name) || strings.Contains(name, "__") == (backend == "cuda")
}

func eventsOf(columns []column) []string {
	events := make([]string, len(columns))
	for i, c := range columns {
		events[i] = c.event
	}
	return events
}

// defaultColumns takes each group that fits beside those before it, and says
// why it left out the others.
func defaultColumns(lib *counters.Library, d counters.Device) (columns []column, leftOut []error) {
	for _, group := range defaults {
		more, err := addGroup(lib, d, slices.Clip(columns), group)
		if err != nil {
			leftOut = append(leftOut, err)
			continue
		}
		columns = more
	}
	return columns, leftOut
}

func addGroup(lib *counters.Library, d counters.Device, columns []column, group []quantity) ([]column, error) {
	before := len(columns)
	for _, q := range group {
		e, err := q.find(lib, d)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column{event: e.Name, desc: q.desc})
	}
	passes, err := lib.Passes(eventsOf(columns)...)
	if err == nil && len(passes) > 1 {
		err = fmt.Errorf("no room for %s beside the rest; choose others with -e", strings.Join(eventsOf(columns[before:]), " and "))
	}
	return columns, err
}

func (q quantity) find(lib *counters.Library, d counters.Device) (e counters.Event, err error) {
	for _, name := range q.names {
		if !vendorsOwn(d.Backend, name) {
			continue
		}
		if e, err = lookUpAdditive(lib, eventname.Format(d.Backend, name, d.Index)); !errors.Is(err, errNotAdditive) {
			break
		}
	}
	return e, err
}

var errNotAdditive = fmt.Errorf("%w: its values do not add up over time", counters.ErrInvalidArgument)

func lookUpAdditive(lib *counters.Library, name string) (counters.Event, error) {
	e, err := lib.Lookup(name)
	if err == nil && !e.Additive {
		err = fmt.Errorf("%s cannot be a Prometheus counter: %w; export its parts, which `wavecount list --long` shows, and divide their rates", e.Name, errNotAdditive)
	}
	return e, err
}

// request is an event that the user named.
type request struct {
	eventname.Name
	text      string
	oneDevice bool
}

func parseRequests(texts []string) ([]request, error) {
	var requests []request
	for _, text := range texts {
		name, err := eventname.Parse(text)
		if err != nil {
			return nil, err
		}
		requests = append(requests, request{name, text, eventname.NamesDevice(text)})
	}
	return requests, nil
}

// isFor says whether the event is wanted on a device. One that names no device
// is wanted on all.
func (r request) isFor(d counters.Device) bool {
	return (r.MeansAnyGPU() || r.Component == d.Backend) && (!r.oneDevice || r.Device == d.Index)
}

// chosenColumns gives the requests that are for a device, all or none.
func chosenColumns(lib *counters.Library, d counters.Device, requests []request) ([]column, error) {
	var columns []column
	for _, r := range requests {
		if !r.isFor(d) {
			continue
		}
		if r.Device = d.Index; r.Component != eventname.GPU || r.Portable {
			r.Component = d.Backend
		}
		e, err := lookUpAdditive(lib, r.String())
		if err != nil {
			return nil, err
		}
		if !slices.Contains(eventsOf(columns), e.Name) {
			columns = append(columns, columnOf(e, columns))
		}
	}
	_, err := lib.NewEventSet(eventsOf(columns)...)
	return columns, err
}

// columnOf gives an event the metric that it would have as a default, unless
// another has taken that.
func columnOf(e counters.Event, others []column) column {
	counter := eventname.Counter(e.Name)
	for _, q := range slices.Concat(defaults...) {
		if slices.Contains(q.names, counter) && !slices.ContainsFunc(others, func(c column) bool { return c.desc == q.desc }) {
			return column{event: e.Name, desc: q.desc}
		}
	}
	return column{event: e.Name, desc: otherEvent, labels: []string{counter, e.Unit}}
}
