package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/core/derive"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// This file merges what `wavecount profile` knows beyond counts and times, and judges each kernel.

// These verdicts name what limits a kernel. So do the names of the pipes.
const (
	VerdictMemory   = "memory"
	VerdictCache    = "cache"
	VerdictLatency  = "latency"   // No unit is near its limit, so the waves mostly wait.
	VerdictTooSmall = "too small" // Its grid leaves at least half of the compute units without work.
	VerdictTransfer = "transfer"  // It is a copy or a memset that memory does not limit.
)

// These verdicts say why a kernel has no counters.
const (
	VerdictOverlapped = "overlapped"
	VerdictShared     = "shared GPU"
	VerdictFewSamples = "few samples"
)

const (
	// A unit that works at this percentage of its peak is taken to be the limit.
	limitingPercent = 50
	// Launching is a limit if the GPU waits for launches for this share of the time that it works.
	limitingLaunchWait = 0.1
	// mostShapes is how many shapes of each kernel are listed.
	mostShapes = 16
)

// pipes are the roles of a compute unit's pipes, with their names in a report.
var pipes = []struct {
	role tracing.Role
	name string
}{{tracing.Tensor, "tensor"}, {tracing.FP32, "FP32"}, {tracing.FP64, "FP64"}, {tracing.Integer, "integer"}}

// issueName stands for the rate at which instructions of all kinds are issued.
const issueName = "issue"

// GPUProfile is how one GPU spent its time.
type GPUProfile struct {
	result.GPUProfile
	Rank        string `json:"rank,omitempty"`
	LaunchBound bool   `json:"launch_bound"`
}

// Limits says how near some launches came to the GPU's limits. What is not known is left out.
type Limits struct {
	// Bandwidth is the bytes per second that were read from DRAM and written to it.
	Bandwidth Figure `json:"dram_bytes_per_second,omitzero"`
	// These three are percentages of the hardware's peak. Pipe is that of the pipe named
	// BusiestPipe, which is empty if no pipe worked at all.
	DRAM        Figure `json:"dram_percent,omitzero"`
	Pipe        Figure `json:"pipe_percent,omitzero"`
	Occupancy   Figure `json:"occupancy_percent,omitzero"`
	BusiestPipe string `json:"busiest_pipe,omitempty"`
}

// KernelProfile is what a profile knows of a kernel. [result.KernelProfile] explains the fields.
type KernelProfile struct {
	Verdict string `json:"verdict,omitempty"`
	Limits
	Transfer   bool           `json:"transfer,omitempty"`
	Bytes      uint64         `json:"bytes,omitempty"`
	Sampled    time.Duration  `json:"sampled_ns"`
	Shared     time.Duration  `json:"shared_ns,omitempty"`
	Overlapped time.Duration  `json:"overlapped_ns,omitempty"`
	Shapes     []result.Shape `json:"shapes,omitempty"`

	small time.Duration
	estimates
}

// RegionProfile is what a profile knows of a region, with the regions within it.
type RegionProfile struct {
	Launches uint64        `json:"launches"`
	HostTime time.Duration `json:"host_time_ns"`
	Limits

	estimates
}

// estimates gathers the errors of the values of a kernel or a region, over the processes.
type estimates struct {
	// covered is the part of the time that was in processes which have estimates.
	time, covered time.Duration
	// errors holds, by counter, the sum of a count's errors, or of a ratio's errors times their
	// time.
	errors map[int]float64
}

func (e *estimates) add(d time.Duration, errors result.Numbers, columns []column) {
	e.time += d
	if errors == nil {
		return
	}
	if e.covered += d; e.errors == nil {
		e.errors = map[int]float64{}
	}
	for i, within := range errors {
		switch c := columns[i]; {
		case !within.Defined():
		case c.additive:
			e.errors[c.counter] += within.Float64()
		default:
			e.errors[c.counter] += within.Float64() * float64(d)
		}
	}
}

func (p *KernelProfile) add(k *result.Kernel, columns []column) {
	from := k.Profile
	p.Transfer, p.Bytes, p.small = from.Transfer, p.Bytes+from.Bytes, p.small+from.Small
	p.Sampled, p.Shared, p.Overlapped = p.Sampled+from.Sampled, p.Shared+from.Shared, p.Overlapped+from.Overlapped
	p.estimates.add(k.Time, from.Errors, columns)
	for _, shape := range from.Shapes[:min(len(from.Shapes), mostShapes)] {
		shape.Limit = safetext.Clean(shape.Limit)
		i := slices.IndexFunc(p.Shapes, func(known result.Shape) bool {
			known.Launches, known.Time = shape.Launches, shape.Time
			return known == shape
		})
		if i < 0 {
			p.Shapes = append(p.Shapes, shape)
		} else {
			p.Shapes[i].Launches += shape.Launches
			p.Shapes[i].Time += shape.Time
		}
	}
	slices.SortStableFunc(p.Shapes, func(a, b result.Shape) int { return cmp.Compare(b.Time, a.Time) })
	p.Shapes = p.Shapes[:min(len(p.Shapes), mostShapes)]
}

func (p *RegionProfile) add(g *result.Region, columns []column) {
	p.Launches, p.HostTime = p.Launches+g.Profile.Launches, p.HostTime+g.Profile.HostTime
	p.estimates.add(g.Time, g.Profile.Errors, columns)
}

func (r *Report) addGPUs(s placed) {
	for _, g := range s.Profile.GPUs {
		g.Name = safetext.Clean(g.Name)
		bound := g.LaunchWait > 0 && float64(g.LaunchWait) >= limitingLaunchWait*float64(g.Busy)
		r.Sections.GPUs = append(r.Sections.GPUs, GPUProfile{g, s.at.rank, bound})
	}
}

// isProfile reports whether the measurement is that of `wavecount profile`.
func (r *Report) isProfile() bool {
	return slices.Equal(r.Modes, []string{result.ProfileMode}) || r.Stat != nil && r.Mode == result.ProfileMode
}

// finishProfiles gives the estimates their errors, and the kernels their verdicts.
func (r *Report) finishProfiles() {
	sampled := slices.ContainsFunc(r.Sections.GPUs, func(g GPUProfile) bool { return g.Sampled+g.Shared > 0 })
	for _, k := range r.Kernels {
		if p := k.Profile; p != nil {
			p.Limits = r.finishEstimates(&p.estimates, k.Values)
			p.Verdict = r.verdict(p, k.Values, sampled)
		}
	}
	for _, g := range r.Regions {
		if p := g.Profile; p != nil {
			p.Limits = r.finishEstimates(&p.estimates, g.Inclusive)
		}
	}
}

// withRole returns the figure of the counter that has a role. GPUs of different models may fill it
// with different counters, and then the first stands for all.
func (r *Report) withRole(values map[string]Figure, role tracing.Role) Figure {
	for _, c := range r.Counters {
		if f := values[c.Name]; c.Role == role && f.Value.Defined() {
			return f
		}
	}
	return Figure{}
}

// finishEstimates puts the errors into the values, and returns the limits that these show.
func (r *Report) finishEstimates(e *estimates, values map[string]Figure) Limits {
	for i, within := range e.errors {
		c := r.Counters[i]
		f, counted := values[c.Name]
		if !counted {
			continue
		}
		if !c.Additive {
			within /= float64(e.covered)
		}
		f.Error, f.Partial = number.Real(within), c.Additive && e.covered < e.time
		values[c.Name] = f
	}
	if e.covered == 0 || 2*e.covered < e.time {
		return Limits{}
	}
	l := Limits{DRAM: r.withRole(values, tracing.DRAM), Occupancy: r.withRole(values, tracing.Occupancy)}
	if read, written := r.withRole(values, tracing.BytesRead), r.withRole(values, tracing.BytesWritten); read.Counted() && written.Counted() {
		l.Bandwidth = evaluate(derive.Bandwidth, []Figure{read, written, {Value: number.Real(float64(e.covered)), Estimated: true}})
	}
	for _, pipe := range pipes {
		if f := r.withRole(values, pipe.role); f.Counted() && (l.BusiestPipe == "" || f.Size() > l.Pipe.Size()) {
			l.Pipe, l.BusiestPipe = f, pipe.name
		}
	}
	// Every pipe's instructions are also issued, so issuing is named only if no one pipe explains
	// it.
	if issue := r.withRole(values, tracing.Issue); issue.Counted() && l.Pipe.Size() < limitingPercent && issue.Size() > 1.25*l.Pipe.Size() {
		l.Pipe, l.BusiestPipe = issue, issueName
	}
	if l.Pipe.Size() == 0 {
		l.BusiestPipe = ""
	}
	return l
}

// verdict names what limits a kernel, or else why that is not known. It returns "" if the counters
// for a verdict were not sampled at all.
func (r *Report) verdict(p *KernelProfile, values map[string]Figure, sampled bool) string {
	judged := p.DRAM.Counted() && p.Pipe.Counted()
	if judged {
		limit, most := VerdictMemory, p.DRAM.Size()
		if p.Pipe.Size() > most {
			limit, most = p.BusiestPipe, p.Pipe.Size()
		}
		// All that goes to DRAM passes the cache, which is therefore named only if nothing else is.
		if cache := r.withRole(values, tracing.Cache).Size(); most < limitingPercent && cache > most {
			limit, most = VerdictCache, cache
		}
		if most >= limitingPercent {
			return limit
		}
	}
	switch estimated := p.covered > 0 && 2*p.covered >= p.time; {
	case 2*p.small > p.time:
		return VerdictTooSmall
	case p.Transfer:
		return VerdictTransfer
	case judged:
		return VerdictLatency
	case estimated:
		return ""
	case 5*p.Overlapped > p.time:
		return VerdictOverlapped
	case p.Shared > p.Sampled/5:
		return VerdictShared
	case sampled:
		return VerdictFewSamples
	default:
		return ""
	}
}
