package result

import (
	"encoding/json"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// maxCalls is how many calls of regions are listed one by one, as PAPI lists
// them. Beyond it, the file has one entry for each region.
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
	Summary     *Summary                  `json:"wavecount,omitempty"`
}

type papiDefinition struct {
	Component string `json:"component"`
	Type      string `json:"type"`
}

type papiThread struct {
	Regions map[int]papiRegion `json:"regions"`
}

type papiRegion map[string]papiValue

// papiValue is a string or, for an event, an object that holds one.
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

func (v *papiValue) UnmarshalJSON(data []byte) error {
	type box papiValue
	if data[0] == '{' {
		return json.Unmarshal(data, (*box)(v))
	}
	return json.Unmarshal(data, &v.Text)
}

// papiNumber boxes fractions, since PAPI's script takes a bare string for an integer.
func papiNumber(n Number) papiValue {
	if !n.Defined() {
		return papiValue{Text: "0", Undefined: "1", boxed: true}
	}
	return papiValue{Text: n.Digits(), boxed: !n.whole}
}

// callLog keeps the calls of regions while they are few.
type callLog struct {
	calls    []counters.RegionCall
	overflow bool
}

func (l *callLog) add(call counters.RegionCall) {
	if len(l.calls) == maxCalls {
		l.calls, l.overflow = nil, true
	}
	if !l.overflow && call.Err == nil {
		l.calls = append(l.calls, call)
	}
}

// writePAPI writes a region file, with the summary in it.
func writePAPI(w io.Writer, s *Summary, log *callLog, c columns) error {
	cpu, mhz := describeCPU()
	file := papiFile{
		Version: "7.0.0.0", CPU: cpu, MaxRate: strconv.Itoa(mhz), MinRate: strconv.Itoa(mhz),
		Definitions: map[string]papiDefinition{}, Threads: map[int]papiThread{}, Summary: s,
	}
	for _, e := range s.Events {
		d := papiDefinition{Component: e.Backend, Type: "delta"}
		if e.Backend == eventname.CPU {
			d.Component = papiCPU
		}
		if !e.Additive {
			d.Type = "instant"
		}
		file.Definitions[e.Name] = d
	}
	add := func(thread, id, parent int, name string, elapsed time.Duration, values []Number) papiRegion {
		region := papiRegion{
			"name": {Text: safetext.Clean(name)}, "parent_region_id": {Text: strconv.Itoa(parent)},
			"cycles":         {Text: strconv.FormatFloat(elapsed.Seconds()*1e6*float64(mhz), 'f', 0, 64)},
			"real_time_nsec": {Text: strconv.FormatInt(elapsed.Nanoseconds(), 10)},
		}
		for i, n := range values {
			region[s.Events[i].Name] = papiNumber(n)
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
		add(threads[call.Thread], int(call.ID)-1, int(call.Parent)-1, call.Name, call.End.Sub(call.Start), c.numbers(call.Sums.Values()))
	}
	if log.overflow {
		outer := []int{-1}
		for id, r := range s.Regions {
			outer = append(outer[:r.Depth+1], id)
			if r.Calls > 0 {
				add(0, id, outer[r.Depth], r.Name, r.Time, r.Inclusive)["region_count"] = papiNumber(Count(r.Calls))
			}
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(file)
}

// describeCPU returns the processor's name and clock rate. Where the rate is not
// known it is 1,000 MHz, which makes cycles nanoseconds.
func describeCPU() (name string, mhz int) {
	name, mhz = runtime.GOARCH, 1000
	info, _ := os.ReadFile("/proc/cpuinfo") // the defaults serve without it
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); strings.TrimSpace(key) {
		case "model name":
			name = value
		case "cpu MHz":
			if rate, err := strconv.ParseFloat(value, 64); err == nil && rate >= 1 {
				mhz = int(rate)
			}
		}
	}
	return name, mhz
}
