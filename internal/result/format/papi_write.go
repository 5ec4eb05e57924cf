package format

import (
	"encoding/json"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// maxCalls is how many calls of regions are listed one by one, as PAPI lists them. With more
// calls than that, the file has one entry for each region instead.
const maxCalls = 10_000

// papiCPU is PAPI's name for the component of CPU events.
const papiCPU = "perf_event"

// papiFile is PAPI's region file. Its readers ignore the key that we add.
type papiFile struct {
	Version     string                    `json:"papi_version"`
	CPU         string                    `json:"cpu_info"`
	MaxRate     string                    `json:"max_cpu_rate_mhz"`
	MinRate     string                    `json:"min_cpu_rate_mhz"`
	Definitions map[string]papiDefinition `json:"event_definitions"`
	Threads     map[int]papiThread        `json:"threads"`
	Summary     *result.Summary           `json:"wavecount,omitempty"`
}

type papiDefinition struct {
	Component string `json:"component"`
	Type      string `json:"type"`
}

type papiThread struct {
	Regions map[int]papiRegion `json:"regions"`
}

type papiRegion map[string]papiValue

// papiValue is a value of a region. PAPI writes it either as a bare string or boxed in an object.
type papiValue struct {
	Text string `json:"region_value"`
	// Undefined marks a ratio over no work, for which PAPI's tools need a number.
	Undefined string `json:"undefined,omitempty"`
	boxed     bool
}

func (v papiValue) MarshalJSON() ([]byte, error) {
	type box papiValue
	if v.boxed {
		return json.Marshal(box(v))
	}
	return json.Marshal(v.Text)
}

// papiNumber boxes every number but a whole one, since PAPI's script reads a bare string as an
// integer.
func papiNumber(n number.Number) papiValue {
	if !n.Defined() {
		return papiValue{Text: "0", Undefined: "1", boxed: true}
	}
	_, whole := n.Uint64()
	return papiValue{Text: n.Digits(), boxed: !whole}
}

// CallLog keeps the calls of regions for PAPI's file, until there are too many to list.
type CallLog struct {
	calls    []counters.RegionCall
	overflow bool
}

// Add keeps a call, unless it failed.
func (l *CallLog) Add(call counters.RegionCall) {
	if len(l.calls) == maxCalls {
		l.calls, l.overflow = nil, true
	}
	if !l.overflow && call.Err == nil {
		l.calls = append(l.calls, call)
	}
}

// WriteSummary writes a region file as PAPI does, with our summary under a key of its own.
func WriteSummary(w io.Writer, s *result.Summary, log *CallLog) error {
	cpu, mhz := describeCPU()
	file := papiFile{
		Version: "7.0.0.0", CPU: cpu, MaxRate: strconv.Itoa(mhz), MinRate: strconv.Itoa(mhz),
		Definitions: map[string]papiDefinition{}, Threads: map[int]papiThread{}, Summary: s,
	}
	for _, e := range s.Events {
		d := papiDefinition{Component: e.Backend, Type: "delta"}
		if e.Kind == counters.CPU {
			d.Component = papiCPU
		}
		if !e.Additive {
			d.Type = "instant"
		}
		file.Definitions[e.Name] = d
	}
	add := func(thread, id, parent int, name string, elapsed time.Duration) papiRegion {
		region := papiRegion{
			"name": {Text: safetext.Clean(name)}, "parent_region_id": {Text: strconv.Itoa(parent)},
			"cycles":         {Text: strconv.FormatFloat(elapsed.Seconds()*1e6*float64(mhz), 'f', 0, 64)},
			"real_time_nsec": {Text: strconv.FormatInt(elapsed.Nanoseconds(), 10)},
		}
		if file.Threads[thread].Regions == nil {
			file.Threads[thread] = papiThread{map[int]papiRegion{}}
		}
		file.Threads[thread].Regions[id] = region
		return region
	}

	threads := map[int]int{}
	for _, call := range log.calls {
		if _, known := threads[call.Thread]; !known {
			threads[call.Thread] = len(threads)
		}
		entry := add(threads[call.Thread], int(call.ID)-1, int(call.Parent)-1, call.Name, call.End.Sub(call.Start)-call.Overhead)
		for _, v := range call.Sums.Values() {
			entry[v.Name()] = papiNumber(NumberOf(v))
		}
	}
	if log.overflow {
		outer := []int{-1}
		for id, r := range s.Regions {
			outer = append(outer[:r.Depth+1], id)
			if r.Calls > 0 {
				entry := add(0, id, outer[r.Depth], r.Name, r.Time)
				entry["region_count"] = papiNumber(number.Count(r.Calls))
				for i, n := range r.Inclusive {
					entry[s.Events[i].Name] = papiNumber(n)
				}
			}
		}
	}
	return writeJSON(w, file)
}

// describeCPU returns the processor's name and clock rate. Where the rate is not
// known it is 1,000 MHz, which makes cycles nanoseconds.
var describeCPU = sync.OnceValues(func() (name string, mhz int) {
	name, mhz = runtime.GOARCH, 1000
	info, _ := os.ReadFile("/proc/cpuinfo") // Without the file, the defaults serve.
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch strings.TrimSpace(key) {
		case "model name":
			name = value
		case "cpu MHz":
			if rate, err := strconv.ParseFloat(value, 64); err == nil && rate >= 1 {
				mhz = int(rate)
			}
		}
	}
	return name, mhz
})
