package profile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/core/derive"
	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/profile/join"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const (
	// Some launches get counts only if this share of their time has estimates. The rest is then
	// taken to count at the same rate, and all of it is added to the error.
	leastCoverage = 0.8
	// The cache passes writes on to memory later, so this share of them may be a neighbour's.
	lateWrites = 0.04
	// mostShapes is how many shapes of each kernel are kept.
	mostShapes = 16
)

// estimate adds up some of the launches on one GPU.
type estimate struct {
	waves uint64
	// covered is the part of the time for which there are counts.
	time, covered  time.Duration
	counts, errors []float64
}

// add takes the launches of a group that ran for some time and had some waves.
func (e *estimate) add(g *group, d time.Duration, waves uint64) {
	gpu := g.usage.gpu
	found := gpu.found.Groups[g.id]
	part := estimate{waves: waves, time: d}
	// Kernels that mostly run together cannot be told apart, and the rest of their time is not
	// typical.
	if found.Counts != nil && 2*found.Overlapped <= found.Time && found.Shared <= found.Sampled {
		part.covered = d
		for i, count := range found.Counts {
			share := float64(d) / float64(found.Time)
			part.counts, part.errors = append(part.counts, share*count), append(part.errors, share*found.Errors[i])
		}
		if i := gpu.checks.Instructions; i >= 0 {
			part.counts[i] = max(part.counts[i]-gpu.traits.AddedInstructions*float64(waves), 0)
			part.errors[i] += gpu.traits.AddedUncertainty * float64(waves)
		}
		if i := gpu.written; i >= 0 {
			part.errors[i] += lateWrites * part.counts[i]
		}
	}
	e.merge(part)
}

func (e *estimate) merge(other estimate) {
	e.waves, e.time, e.covered = e.waves+other.waves, e.time+other.time, e.covered+other.covered
	if e.counts == nil && other.counts != nil {
		e.counts, e.errors = make([]float64, len(other.counts)), make([]float64, len(other.counts))
	}
	for i := range other.counts {
		e.counts[i] += other.counts[i]
		e.errors[i] += other.errors[i]
	}
}

// figures are the values of all of a process's events for some launches.
type figures struct {
	values, errors result.Numbers
	sums           result.Sums
}

// figures computes the events from the estimates for each of the process's GPUs.
func (p *Process) figures(estimates map[*usage]*estimate) figures {
	n := len(p.summary.Events)
	f := figures{values: make(result.Numbers, n), errors: make(result.Numbers, n), sums: make(result.Sums, n)}
	at, estimated := 0, false
	for _, u := range p.usages {
		if e := estimates[u]; e != nil {
			f.values[at] = number.Count(e.waves)
			if e.counts != nil && float64(e.covered) >= leastCoverage*float64(e.time) {
				estimated = true
				for i := 1; i < len(u.gpu.events); i++ {
					f.values[at+i], f.errors[at+i], f.sums[at+i] = e.evaluate(&u.gpu.events[i])
				}
			}
		}
		at += len(u.gpu.events)
	}
	if !estimated {
		f.errors, f.sums = nil, nil
	}
	return f
}

// evaluate returns an event's value, its error, and the sums of its inputs. The error is the most
// that the error of any one input changes the value.
func (e *estimate) evaluate(event *event) (value, within number.Number, sums result.Numbers) {
	scale := float64(e.time) / float64(e.covered)
	inputs, errors := event.inputs(e.counts), event.inputs(e.errors)
	for i, count := range inputs {
		inputs[i], errors[i] = math.Round(scale*count), scale*errors[i]+(scale-1)*count
		sums = append(sums, number.Real(inputs[i]).EstimatedIf(true))
	}
	middle, furthest := formula.Evaluate(event.formula, inputs), 0.0
	for i, count := range inputs {
		inputs[i] += errors[i]
		furthest = max(furthest, math.Abs(formula.Evaluate(event.formula, inputs)-middle))
		inputs[i] = count
	}
	if event.Role != "" {
		middle = max(middle, 0) // A difference of two estimates can fall below it.
	}
	return number.Real(middle).EstimatedIf(true), number.Real(furthest), sums
}

// summarize fills in the summary, once the GPUs have finished.
func (p *Process) summarize() {
	s := &p.summary
	s.End = time.Now()
	p.usages = slices.DeleteFunc(p.usages, func(u *usage) bool { return u.kernels == nil })
	slices.SortFunc(p.usages, func(a, b *usage) int { return cmp.Compare(a.gpu.info.Index, b.gpu.info.Index) })
	for _, u := range p.usages {
		for _, e := range u.gpu.events {
			s.Events = append(s.Events, e.Event)
		}
	}
	totals := map[*usage]*estimate{}
	for _, u := range p.usages {
		totals[u] = new(estimate)
		for _, k := range u.kernels {
			s.Kernels = append(s.Kernels, p.summarizeKernel(u, k, totals[u]))
		}
		if u.gpu.first == u {
			p.summarizeGPU(u)
		}
	}
	f := p.figures(totals)
	s.Totals, s.TotalSums, p.totalErrors = f.values, f.sums, f.errors
	for _, node := range p.regions[0].Children {
		p.summarizeRegion(node)
	}

	if n := p.progress.Dropped; n > 0 {
		p.Fail(fmt.Sprintf("%d launches are missing, because they came faster than wavecount could read them", n))
	}
	if n := p.progress.DroppedRanges; n > 0 {
		p.note(fmt.Sprintf("%d ranges are left out, because there were too many names or they came too fast; "+
			"their launches count for the regions around them", n))
	}
	if n := p.progress.Unfinished; n > 0 {
		p.note(fmt.Sprintf("%d launches had not finished when the trace ended, and are left out", n))
	}
	if p.files != nil && p.files.slices > mostSlices {
		p.note(fmt.Sprintf("the trace holds only the first %d of %d launches and ranges; the tables cover them all", mostSlices, p.files.slices))
	}
}

func (p *Process) note(text string) {
	p.summary.Profile.Notes = append(p.summary.Profile.Notes, safetext.Clean(text))
}

func (p *Process) summarizeKernel(u *usage, k *kernel, total *estimate) result.Kernel {
	kernel := result.Kernel{Name: k.name, Profile: &result.KernelProfile{Transfer: k.kind != tracing.Kernel, Bytes: k.bytes}}
	profile, all := kernel.Profile, new(estimate)
	for _, g := range k.groups {
		found := u.gpu.found.Groups[g.id]
		all.add(g, found.Time, g.waves)
		kernel.Launches, kernel.Time = kernel.Launches+found.Launches, kernel.Time+found.Time
		profile.Sampled, profile.Shared, profile.Overlapped = profile.Sampled+found.Sampled, profile.Shared+found.Shared, profile.Overlapped+found.Overlapped
		if g.shape == (tracing.Shape{}) {
			continue
		}
		if 2*g.shape.Workgroups() <= uint64(u.gpu.traits.Units) {
			profile.Small += found.Time
		}
		shape := result.Shape{
			Grid: g.shape.Grid, Workgroup: g.shape.Workgroup, Registers: g.shape.Registers,
			StaticShared: g.shape.StaticShared, DynamicShared: g.shape.DynamicShared, Launches: found.Launches, Time: found.Time,
		}
		size, launches := g.shape.WorkgroupSize(), float64(found.Launches)
		kernel.Facts.AddLaunches(found.Launches, g.shape.Workgroups()*size, size, uint64(shape.Registers), uint64(shape.StaticShared)+uint64(shape.DynamicShared))
		kernel.Facts.Add(derive.Facts{derive.DynamicSharedBytes: float64(shape.DynamicShared)}, launches)
		if occupancy := u.gpu.traits.Occupancy; occupancy != nil {
			facts, limit := occupancy(g.shape)
			shape.Occupancy, shape.Limit = facts[derive.PossibleOccupancy], limit
			kernel.Facts.Add(facts, launches)
		}
		profile.Shapes = append(profile.Shapes, shape)
	}
	slices.SortStableFunc(profile.Shapes, func(a, b result.Shape) int { return cmp.Compare(b.Time, a.Time) })
	profile.Shapes = profile.Shapes[:min(len(profile.Shapes), mostShapes)]
	total.merge(*all)
	f := p.figures(map[*usage]*estimate{u: all})
	kernel.Values, kernel.Sums, profile.Errors = f.values, f.sums, f.errors
	return kernel
}

// summarizeRegion adds a region and those within it, if they have launched anything. It returns
// their estimates, their time and their launches.
func (p *Process) summarizeRegion(node *regiontree.Node[region]) (map[*usage]*estimate, time.Duration, uint64) {
	r, s, estimates := &node.Value, &p.summary, map[*usage]*estimate{}
	of := func(u *usage) *estimate {
		estimates[u] = cmp.Or(estimates[u], new(estimate))
		return estimates[u]
	}
	for g, in := range r.groups {
		of(g.usage).add(g, in.time, in.waves)
	}
	// A region has no figures if some of its launches were not kept.
	figuresFor := func(elapsed time.Duration) figures {
		for _, e := range estimates {
			elapsed -= e.time
		}
		if elapsed != 0 {
			return p.figures(nil)
		}
		return p.figures(estimates)
	}
	at, exclusive, elapsed, launches := len(s.Regions), figuresFor(r.time), r.time, r.launches
	s.Regions = append(s.Regions, result.Region{})
	for _, child := range node.Children {
		within, childTime, childLaunches := p.summarizeRegion(child)
		for u, e := range within {
			of(u).merge(*e)
		}
		elapsed, launches = elapsed+childTime, launches+childLaunches
	}
	if launches == 0 {
		s.Regions = s.Regions[:at]
		return nil, 0, 0
	}
	inclusive := figuresFor(elapsed)
	s.Regions[at] = result.Region{
		Name: node.Name, Depth: node.Depth, Calls: r.calls, Time: elapsed, ExclusiveTime: r.time,
		Inclusive: inclusive.values, InclusiveSums: inclusive.sums, Exclusive: exclusive.values, ExclusiveSums: exclusive.sums,
		Profile: &result.RegionProfile{Launches: launches, HostTime: r.host, Errors: inclusive.errors},
	}
	return estimates, elapsed, launches
}

func (p *Process) summarizeGPU(u *usage) {
	g := u.gpu
	found := g.found
	p.summary.Profile.GPUs = append(p.summary.Profile.GPUs, result.GPUProfile{
		Device: g.info.Index, Name: safetext.Clean(g.info.Name),
		Busy: found.Busy, Idle: found.Last.Sub(found.First) - found.Busy, LaunchWait: found.LaunchWait,
		Sampled: found.Used, Shared: found.Shared, WaveError: p.session.waveError(g),
	})
	switch {
	case g.refusal != nil && found.Used == 0:
		p.note(fmt.Sprintf("GPU %d has times but no counters: %v", g.info.Index, g.refusal))
	case g.refusal != nil:
		p.note(fmt.Sprintf("GPU %d lost some of its samples: %v", g.info.Index, g.refusal))
	}
	if 10*found.Shared > found.Used {
		p.note(fmt.Sprintf("GPU %d also did work that the trace lacks, as it does for another process, in %.0f%% of its samples; those were not used",
			g.info.Index, 100*float64(found.Shared)/float64(found.Shared+found.Used)))
	}
	if 10*found.Blind > found.Used {
		p.note(fmt.Sprintf("the counters of GPU %d did not see the command's kernels, as happens while another profiler holds them", g.info.Index))
	}
	if found.Vague > found.Used {
		p.note(fmt.Sprintf("most samples of GPU %d were not used, because reading the counters took over %v; fewer events, with -e, read faster",
			g.info.Index, 2*join.MostBlur))
	}
	if found.Unusable > found.Used {
		p.note(fmt.Sprintf("most samples of GPU %d were not used, because launches were lost or a very long kernel held back the trace", g.info.Index))
	}
}

// waveError adds up by how much each group's fitted waves differ from those of its grids, and returns
// that as a share of all their waves. It returns nil if there is nothing to compare.
//
// No group is judged by its own waves alone. A long kernel may have so few that a fraction of a
// microsecond of its neighbour doubles them, however good the fit is.
func (s *Session) waveError(g *gpu) *float64 {
	var difference, total float64
	for _, p := range s.processes {
		for _, u := range p.usages {
			for _, k := range u.kernels {
				for _, group := range k.groups {
					if u.gpu == g && g.checks.Waves >= 0 && group.waves > 0 && g.found.Groups[group.id].Counts != nil {
						difference += math.Abs(g.found.Groups[group.id].Counts[g.checks.Waves] - float64(group.waves))
						total += float64(group.waves)
					}
				}
			}
		}
	}
	if total == 0 {
		return nil
	}
	return new(difference / total)
}
