// Package join estimates what each kernel counted, from a trace of the launches on one GPU and from
// samples of that whole GPU's counters. It knows no vendor, and its memory does not grow with the
// length of the run.
//
// Launches and samples arrive late and out of step, so both wait until the other is complete for
// the same time. The samples are then taken a stretch at a time. Their clock is aligned with that
// of the launches, and a stretch that holds work which the trace lacks is set aside (align.go). The
// others are added up, and at the end a rate is fitted to each kernel (fit.go). Its counts are then
// scaled up to the launches that were not sampled (sizes.go).
package join

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/core/tracing"
)

const (
	// stretchSamples is the most samples that are aligned together.
	stretchSamples = 1024
	// These bound what may wait. A kernel that never ends holds back the whole trace, and the
	// samples that are then given up cannot be used.
	mostWaitingLaunches  = 1 << 17
	mostWaitingStretches = 64
)

// Group identifies the launches that are taken to count at the same rate: those of one kernel with
// one shape.
type Group int32

// idle stands for the time in which nothing runs. Clocks tick and caches are written back even
// then.
const idle Group = 0

// Launch is one finished piece of work.
type Launch struct {
	Group Group
	// Launched is when the host made the call, or 0 if that is not known.
	Launched, Start, End tracing.Time
	// Waves is how many waves the grid implies.
	Waves uint64

	size int // its place among the group's sizes
}

// Traits describe a group.
type Traits struct {
	// HiddenWaves says that it may launch waves that no grid shows, as a memset does.
	HiddenWaves bool
	// Background says that it does not compete with kernels, as a copy from the host does not.
	Background bool
	// Outside says that it lies outside the window, and so is no part of the [Timeline].
	Outside bool
}

// group is what is known of the launches of a [Group].
type group struct {
	Traits
	launches         uint64
	time, overlapped time.Duration
	sizes            sizes
	// These are of the samples that held it: the time in those that were set aside because the GPU
	// did other work, and the time in those that were used, and their number.
	shared, sampled time.Duration
	samples         int
	// blurred is its time in the samples that were not used because they are blurred.
	blurred time.Duration
}

// Counters says what the samples hold.
type Counters struct {
	Count int
	// These are the places of two counters that check the trace. Each is -1 if it is not counted.
	Waves, Instructions int
}

// Join is the state for one GPU. It is not safe for several goroutines.
type Join struct {
	counters Counters
	groups   []group
	timeline timeline
	sums     sums
	aligner  aligner
	stats    Stats
	// sawWork says that some sample has counted a wave or an instruction.
	sawWork bool

	// The launches in unordered may yet be preceded by others. Those in ordered are sorted by their
	// start, and are kept for the samples that are still to come.
	unordered, ordered []Launch
	// All launches that began before orderedUntil have been ordered. No sample from before
	// unusableUntil can be used, since launches of that time are missing.
	orderedUntil, unusableUntil tracing.Time
	stretches                   []*stretch
}

// Stats say what became of the samples.
type Stats struct {
	// Used is the time in the samples that went into the fit. Shared is that in the ones which held
	// work that the trace lacks, and Unusable that in the ones for which launches were lost or
	// late. Blind is that in the ones which counted no wave at all although kernels ran, and Vague
	// that in the ones with more than [MostBlur].
	Used, Shared, Unusable, Blind, Vague time.Duration
}

// stretch is a run of consecutive samples. Sample i lasts from edges[i] to edges[i+1].
type stretch struct {
	edges  []tracing.Time
	counts []float64
	// blurs says by how much both edges of each sample may be wrong.
	blurs  []time.Duration
	closed bool
}

func (s *stretch) samples() int          { return len(s.edges) - 1 }
func (s *stretch) end() tracing.Time     { return s.edges[s.samples()] }
func (s *stretch) length() time.Duration { return s.end().Sub(s.edges[0]) }

// sample returns the counts of one sample.
func (s *stretch) sample(i int) []float64 {
	width := len(s.counts) / s.samples()
	return s.counts[i*width:][:width]
}

// counted reports whether a counter, which may be -1 for none, has moved.
func (s *stretch) counted(counter int) bool {
	for i := range s.samples() {
		if counter >= 0 && s.sample(i)[counter] > 0 {
			return true
		}
	}
	return false
}

// New returns an empty join.
func New(counters Counters) *Join {
	return &Join{counters: counters, groups: make([]group, 1), sums: newSums(counters.Count)}
}

// NewGroup adds a group.
func (j *Join) NewGroup(traits Traits) Group {
	j.groups = append(j.groups, group{Traits: traits})
	return Group(len(j.groups) - 1)
}

// AddLaunch takes a launch, in any order.
func (j *Join) AddLaunch(l Launch) {
	l.End = max(l.End, l.Start+1)
	g := &j.groups[l.Group]
	g.launches++
	g.time += l.End.Sub(l.Start)
	l.size = g.sizes.add(l.End.Sub(l.Start))
	j.unordered = append(j.unordered, l)
	if len(j.unordered) >= mostWaitingLaunches {
		j.orderBefore(math.MaxInt64)
		j.forgetBefore(j.orderedUntil)
	}
}

// LaunchesLost says that launches from before a time, and after the last complete time, are
// missing.
func (j *Join) LaunchesLost(before tracing.Time) { j.unusableUntil = max(j.unusableUntil, before) }

// AddSample takes the next sample. Its clock may differ from that of the launches by up to
// [MostSkew].
func (j *Join) AddSample(s tracing.Sample) {
	if s.End <= s.Start {
		return
	}
	if s.Blur > MostBlur {
		j.stats.Vague += s.End.Sub(s.Start)
		j.EndBurst()
		return
	}
	var last *stretch
	if n := len(j.stretches); n > 0 {
		last = j.stretches[n-1]
	}
	if last == nil || last.closed || s.Start.Sub(last.end()).Abs() > s.End.Sub(s.Start)/10 {
		j.EndBurst()
		last = &stretch{edges: []tracing.Time{s.Start}}
		j.stretches = append(j.stretches, last)
	}
	last.edges, last.blurs = append(last.edges, s.End), append(last.blurs, s.Blur)
	for _, count := range s.Counts {
		last.counts = append(last.counts, float64(count))
	}
	last.closed = last.samples() == stretchSamples
	if len(j.stretches) > mostWaitingStretches {
		j.stats.Unusable += j.stretches[0].length()
		j.stretches = slices.Delete(j.stretches, 0, 1)
	}
}

// EndBurst says that no sample will directly follow the last one.
func (j *Join) EndBurst() {
	if n := len(j.stretches); n > 0 {
		j.stretches[n-1].closed = true
	}
}

// Advance does the work that has become possible. All the launches that began before traced have
// been added, and so have all the samples that began before sampled.
func (j *Join) Advance(traced, sampled tracing.Time) {
	j.orderBefore(traced)
	for len(j.stretches) > 0 && j.stretches[0].closed && j.stretches[0].end().Add(MostSkew) <= traced {
		j.useStretch(j.stretches[0])
		j.stretches = slices.Delete(j.stretches, 0, 1)
	}
	if len(j.stretches) > 0 {
		sampled = min(sampled, j.stretches[0].edges[0])
	}
	needed := min(sampled, traced).Add(-2 * MostSkew)
	if extra := len(j.ordered) - 4*mostWaitingLaunches; extra > 0 {
		needed = max(needed, j.ordered[extra].Start)
	}
	j.forgetBefore(needed)
}

func (j *Join) forgetBefore(t tracing.Time) {
	j.unusableUntil = max(j.unusableUntil, t)
	j.ordered = slices.DeleteFunc(j.ordered, func(l Launch) bool { return l.End <= t })
}

func byStart(a, b Launch) int { return cmp.Compare(a.Start, b.Start) }

// orderBefore moves the launches that began before a time to the ordered ones.
func (j *Join) orderBefore(t tracing.Time) {
	first, waiting := len(j.ordered), j.unordered[:0]
	for _, l := range j.unordered {
		if l.Start < t {
			j.ordered = append(j.ordered, l)
		} else {
			waiting = append(waiting, l)
		}
	}
	j.unordered = waiting
	added := j.ordered[first:]
	if len(added) == 0 {
		return
	}
	slices.SortFunc(added, byStart)
	for _, l := range added {
		j.timeline.add(l, j.groups)
	}
	late := added[0].Start < j.orderedUntil
	j.orderedUntil = max(j.orderedUntil, added[len(added)-1].Start)
	if late {
		slices.SortFunc(j.ordered, byStart)
	}
}

// useStretch adds a stretch's samples to the sums, if they can be trusted.
func (j *Join) useStretch(s *stretch) {
	if s.edges[0] < j.unusableUntil {
		j.stats.Unusable += s.length()
		return
	}
	var near []Launch
	for _, l := range j.ordered {
		if l.Start > s.end().Add(MostSkew) {
			break
		}
		if l.End > s.edges[0].Add(-MostSkew) {
			near = append(near, l)
		}
	}
	j.sawWork = j.sawWork || s.counted(j.counters.Waves) || s.counted(j.counters.Instructions)
	explained := j.counters.Waves < 0 || j.aligner.align(s, j.counters.Waves, near, j.groups)
	for i := range s.edges {
		s.edges[i] = s.edges[i].Add(j.aligner.offset)
	}
	if !explained && !s.counted(j.counters.Waves) {
		j.stats.Blind += s.length()
		return
	}
	if !explained || j.worksWhileIdle(s, near) {
		j.stats.Shared += s.length()
		for _, l := range near {
			j.groups[l.Group].shared += overlap(l, s.edges[0], s.end())
		}
		return
	}
	j.stats.Used += s.length()
	var parts []part
	eachSample(s, near, 0, func(i int, running []Launch) {
		if j.compete(running) {
			return
		}
		from, to := s.edges[i], s.edges[i+1]
		if blur := s.blurs[i]; blur > 0 && slices.ContainsFunc(running, func(l Launch) bool { return l.Start > from.Add(-blur) || l.End < to.Add(blur) }) {
			// It is not known how much of a launch such a sample holds, so it cannot be divided.
			for _, l := range running {
				j.groups[l.Group].blurred += overlap(l, from, to)
			}
			return
		}
		parts = parts[:0]
		free := to.Sub(from)
		for _, l := range running {
			g, d := &j.groups[l.Group], overlap(l, from, to)
			g.samples++
			g.sampled += d
			g.sizes[l.size].sampled += float64(d) / float64(l.End-l.Start)
			parts = appendPhases(parts, l, from, to)
			if !g.Background {
				free -= d
			}
		}
		if free > 0 {
			parts = append(parts, part{phaseOf(idle, body), float64(free)})
		}
		j.sums.add(parts, float64(to-from), s.sample(i))
	})
}

func overlap(l Launch, from, to tracing.Time) time.Duration {
	return max(min(l.End, to).Sub(max(l.Start, from)), 0)
}

// eachSample calls f with each sample's number and the launches that ran within a margin of it,
// to which its blur is added.
func eachSample(s *stretch, launches []Launch, margin time.Duration, f func(i int, running []Launch)) {
	var recent, running []Launch
	mostBlur := slices.Max(s.blurs)
	for i := range s.samples() {
		for ; len(launches) > 0 && launches[0].Start < s.edges[i+1].Add(margin+s.blurs[i]); launches = launches[1:] {
			recent = append(recent, launches[0])
		}
		recent = slices.DeleteFunc(recent, func(l Launch) bool { return l.End.Add(margin+mostBlur) <= s.edges[i] })
		running = running[:0]
		for _, l := range recent {
			if overlap(l, s.edges[i].Add(-margin-s.blurs[i]), s.edges[i+1].Add(margin+s.blurs[i])) > 0 {
				running = append(running, l)
			}
		}
		f(i, running)
	}
}

// compete reports whether two of some launches, which are in order, ran at the same time. Each then
// slows the other by an amount that is not known, so such a sample says nothing of either.
func (j *Join) compete(launches []Launch) bool {
	var end tracing.Time
	for _, l := range launches {
		if !j.groups[l.Group].Background {
			if min(end, l.End).Sub(l.Start) > handover {
				return true
			}
			end = max(end, l.End)
		}
	}
	return false
}

// worksWhileIdle reports whether instructions ran while the trace has nothing. That gives away
// another process's long kernel, which launches no waves.
func (j *Join) worksWhileIdle(s *stretch, launches []Launch) bool {
	if j.counters.Instructions < 0 {
		return false
	}
	working := 0
	eachSample(s, launches, 5*handover, func(i int, running []Launch) {
		if len(running) == 0 && s.sample(i)[j.counters.Instructions] > 0 {
			working++
		}
	})
	return working > 1+s.samples()/100
}

// Finish ends the join, and returns what it has found.
func (j *Join) Finish() Result {
	j.EndBurst()
	j.Advance(math.MaxInt64, math.MaxInt64)
	if j.counters.Waves >= 0 && !j.sawWork {
		j.forgetKernelSamples()
	}
	return Result{Timeline: j.timeline.Timeline, Stats: j.stats, Groups: j.estimate()}
}

// forgetKernelSamples is for counters that cannot see the traced processes. A stretch that lies
// within one kernel passes the check of the waves even so, and would give that kernel counts of 0.
func (j *Join) forgetKernelSamples() {
	for i := range j.groups {
		if g := &j.groups[i]; !g.HiddenWaves {
			j.stats.Used, j.stats.Blind = max(j.stats.Used-g.sampled, 0), j.stats.Blind+g.sampled
			g.samples, g.sampled = 0, 0
		}
	}
}

// Result is what a join has found.
type Result struct {
	Timeline
	Stats
	// Groups is indexed by [Group].
	Groups []Estimate
}
