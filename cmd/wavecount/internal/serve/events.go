package serve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/eventname"
)

// column is an event of one device, and the Prometheus series that it is exported as.
type column struct {
	event  string // the canonical name
	desc   *prometheus.Desc
	labels []string // the label values that follow those of the device
	// If factor is not 0, the series is not the event's value, but that many times the sum of one of
	// its raw counters.
	factor float64
	input  int
}

// quantity is something that every vendor counts, and so has a Prometheus metric of its own.
type quantity struct {
	desc *prometheus.Desc
	// names are the events that may provide it, which are tried in order.
	names  []string
	labels []string // as in a column
}

func newQuantity(metric, help string, names ...string) quantity {
	return quantity{desc: describe(metric, help), names: names}
}

var (
	busyCycles = newQuantity("busy_cycles_total", "Cycles in which the device worked.",
		"GRBM_GUI_ACTIVE", "GRBM_GUI_ACTIVE:DIMENSION_XCC=0", "gr__cycles_active.sum")
	elapsedCycles = newQuantity("elapsed_cycles_total", "Cycles, busy and idle.",
		"GRBM_COUNT", "GRBM_COUNT:DIMENSION_XCC=0", "gr__cycles_elapsed.sum")

	pcieBytes = describe("pcie_bytes_total", "Bytes that crossed the PCIe link, into the device or out of it.", "direction")
	pcieIn    = quantity{pcieBytes, []string{"pcie__read_bytes.sum", "PCI.TriageCompute.pcie__read_bytes.sum"}, []string{"in"}}
	pcieOut   = quantity{pcieBytes, []string{"pcie__write_bytes.sum", "PCI.TriageCompute.pcie__write_bytes.sum"}, []string{"out"}}
)

// defaults are the quantities to export, the most useful first, since only a few may fit in one
// pass. The members of a group are useful only together. On an AMD GPU that is built of several
// chips, a cycle counter without a qualifier is the maximum over the chips, which does not add up
// over time, so the first chip's counter is used instead.
var defaults = [][]quantity{
	{newQuantity("waves_total", "Waves or warps launched.", driver.Waves)},
	{busyCycles, elapsedCycles},
	{newQuantity("read_bytes_total", "Bytes read from device memory.", driver.BytesRead)},
	{newQuantity("written_bytes_total", "Bytes written to device memory.", driver.BytesWritten)},
	{newQuantity("instructions_total", "Wave-level instructions executed.", driver.Instructions)},
	{pcieIn},
	{pcieOut},
}

var otherEvent = describe("event_total", "An event that has no metric of its own.", "event", "unit")

// mayHave reports whether a backend may have one of the default names. NVIDIA's names are those
// with "__" in them. Skipping the others avoids the slow search for suggestions that the lookup of
// an unknown name causes.
func mayHave(backend, name string) bool {
	return slices.Contains(eventname.AllPortable, name) || strings.Contains(name, "__") == (backend == "cuda")
}

// eventsOf returns the events of some columns, each once.
func eventsOf(columns []column) (events []string) {
	for _, c := range columns {
		if !slices.Contains(events, c.event) {
			events = append(events, c.event)
		}
	}
	return events
}

// defaultColumns takes each group of defaults, and then each activity, that fits in one pass with
// those before it. It says why it left out the others.
func defaultColumns(lib *counters.Library, d counters.Device, activities [][]quantity) (columns []column, leftOut []error) {
	for _, group := range slices.Concat(defaults, activities) {
		more, err := addGroup(lib, d, slices.Clip(columns), group)
		switch {
		case errors.Is(err, errOtherVendor):
		case err != nil:
			leftOut = append(leftOut, err)
		default:
			columns = more
		}
	}
	return columns, leftOut
}

func addGroup(lib *counters.Library, d counters.Device, columns []column, group []quantity) ([]column, error) {
	before := len(columns)
	for _, q := range group {
		more, err := q.find(lib, d)
		if err != nil {
			return nil, err
		}
		columns = append(columns, more...)
	}
	passes, err := lib.Passes(eventsOf(columns)...)
	if err == nil && len(passes) > 1 {
		err = fmt.Errorf("no room for %s beside the rest; choose others with -e", strings.Join(eventsOf(columns[before:]), " and "))
	}
	return columns, err
}

var errOtherVendor = errors.New("only another vendor counts this")

// find returns the columns of the first of the quantity's names that the device can export.
func (q quantity) find(lib *counters.Library, d counters.Device) (columns []column, err error) {
	for _, name := range q.names {
		if !mayHave(d.Backend, name) {
			continue
		}
		e, failure := lib.Lookup(eventname.Format(d.Backend, name, d.Index))
		if failure == nil {
			columns, failure = q.columns(lib, e)
		}
		if failure == nil {
			return columns, nil
		}
		err = cmp.Or(err, failure)
	}
	return nil, cmp.Or(err, errOtherVendor)
}

func (q quantity) columns(lib *counters.Library, e counters.Event) ([]column, error) {
	switch {
	case q.desc == activityTotal:
		return activityColumns(lib, e, q.labels)
	case !e.Additive:
		return nil, notAdditive(e)
	default:
		return []column{{event: e.Name, desc: q.desc, labels: q.labels}}, nil
	}
}

var errNotAdditive = fmt.Errorf("%w: its values do not add up over time", counters.ErrInvalidArgument)

func notAdditive(e counters.Event) error {
	return fmt.Errorf("%s cannot be a Prometheus counter: %w; export its parts, which `wavecount list --long` shows, and divide their rates", e.Name, errNotAdditive)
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

// isFor says whether the event is wanted on a device. One that names no device is wanted on all.
func (r request) isFor(d counters.Device) bool {
	return (r.MeansAnyGPU() || r.Component == d.Backend) && (!r.oneDevice || r.Device == d.Index)
}

// chosenColumns returns the columns of the requests that apply to a device. It fails unless all of
// them can be counted together.
func chosenColumns(lib *counters.Library, d counters.Device, requests []request) ([]column, error) {
	var columns []column
	for _, r := range requests {
		if !r.isFor(d) {
			continue
		}
		r.Device = d.Index
		if r.Component != eventname.GPU || r.Portable {
			r.Component = d.Backend
		}
		e, err := lib.Lookup(r.String())
		if err != nil {
			return nil, err
		}
		if e.DeviceKind == counters.Sensor || slices.Contains(eventsOf(columns), e.Name) {
			continue // The sensors are exported in any case.
		}
		more, err := quantityOf(e, columns).columns(lib, e)
		if err != nil {
			return nil, err
		}
		columns = append(columns, more...)
	}
	_, err := lib.NewEventSet(eventsOf(columns)...)
	return columns, err
}

// quantityOf exports an event under the Prometheus metric that it would have as a default, unless
// another column has that series already.
func quantityOf(e counters.Event, others []column) quantity {
	counter := eventname.Counter(e.Name)
	if !e.Additive {
		return quantity{desc: activityTotal, labels: []string{counter}}
	}
	for _, q := range slices.Concat(defaults...) {
		if slices.Contains(q.names, counter) && !slices.ContainsFunc(others, q.exportedBy) {
			return q
		}
	}
	return quantity{desc: otherEvent, labels: []string{counter, e.Unit}}
}

func (q quantity) exportedBy(c column) bool {
	return c.desc == q.desc && slices.Equal(c.labels, q.labels)
}
