package join

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/core/tracing"
)

// These tests invent a GPU's timeline from a seed, sample it as the hardware would, and compare
// what the join finds with the counts that went in.

const (
	waves, instructions, moved = 0, 1, 2 // the places of the counters

	interval = 10 * time.Microsecond
	origin   = tracing.Time(1e18)
	seeds    = 20
)

// model is a kernel whose counts per launch are known.
type model struct {
	group    Group
	duration time.Duration
	counts   [3]float64
}

type run struct {
	*model
	start, end tracing.Time
	untraced   bool
}

type world struct {
	*rand.Rand
	join    *Join
	kernels []*model
	runs    []run
	end     tracing.Time
	// skew returns how far the samples' clock is ahead at a time.
	skew func(tracing.Time) time.Duration
	blur time.Duration
	// lost says that the join is told of the launches that are missing.
	lost bool
}

func eachSeed(t *testing.T, test func(*testing.T, *world)) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			test(t, &world{
				Rand: rand.New(rand.NewPCG(seed, 0)), join: New(Counters{Count: 3, Waves: waves, Instructions: instructions}),
				end: origin, skew: func(tracing.Time) time.Duration { return 0 },
			})
		})
	}
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)+1))
}

// addKernels adds kernels whose rates differ by up to ten times.
func (w *world) addKernels(n int, shortest, longest time.Duration) []*model {
	for range n {
		k := &model{group: w.join.NewGroup(Traits{}), duration: w.between(shortest, longest)}
		for c := range k.counts {
			k.counts[c] = math.Round(float64(k.duration) * (1 + 9*w.Float64()))
		}
		w.kernels = append(w.kernels, k)
	}
	return w.kernels[len(w.kernels)-n:]
}

// loop runs some kernels in turn for a time, with gaps of up to a length between them.
func (w *world) loop(kernels []*model, length, gap time.Duration) {
	for until := w.end.Add(length); w.end < until; {
		for _, k := range kernels {
			start := w.end.Add(w.between(0, gap))
			w.end = start.Add(k.duration)
			w.runs = append(w.runs, run{model: k, start: start, end: w.end})
		}
	}
}

// burst returns the samples of a burst, whose counts are whole numbers that add up exactly.
func (w *world) burst(from tracing.Time, count int) []tracing.Sample {
	samples := make([]tracing.Sample, count)
	for i := range samples {
		start := from.Add(time.Duration(i)*interval + w.skew(from))
		samples[i] = tracing.Sample{Start: start, End: start.Add(interval), Blur: w.blur, Counts: make([]uint64, 3)}
	}
	for _, r := range w.runs {
		by := func(i, c int) uint64 {
			done := float64(from.Add(time.Duration(i)*interval)-r.start) / float64(r.end-r.start)
			return uint64(r.counts[c] * min(max(done, 0), 1))
		}
		for i := max(int(r.start.Sub(from)/interval), 0); i < min(int(r.end.Sub(from)/interval)+1, count); i++ {
			for c := range r.counts {
				samples[i].Counts[c] += by(i+1, c) - by(i, c)
			}
		}
	}
	return samples
}

// measure samples a third of the time in bursts, and gives the join everything late and out of
// order.
func (w *world) measure() Result {
	slices.SortFunc(w.runs, func(a, b run) int { return cmp.Compare(a.start, b.start) })
	waiting := w.runs
	for now := origin; now < w.end; {
		samples := w.burst(now, 300+w.IntN(400))
		for _, s := range samples {
			w.join.AddSample(s)
		}
		w.join.EndBurst()
		now = now.Add(time.Duration(len(samples))*interval + w.between(5*time.Millisecond, 15*time.Millisecond))
		traced := now.Add(-w.between(0, 10*time.Millisecond))
		n, _ := slices.BinarySearchFunc(waiting, traced, func(r run, t tracing.Time) int { return cmp.Compare(r.start, t) })
		w.trace(waiting[:n])
		waiting = waiting[n:]
		w.join.Advance(traced, now)
	}
	w.trace(waiting)
	return w.join.Finish()
}

func (w *world) trace(runs []run) {
	for _, i := range w.Perm(len(runs)) {
		switch r := runs[i]; {
		case !r.untraced:
			w.join.AddLaunch(Launch{Group: r.group, Start: r.start, End: r.end, Waves: uint64(r.counts[waves])})
		case w.lost:
			w.join.LaunchesLost(r.end)
		}
	}
}

// check requires each kernel's bytes to be within a share of the truth, and within their own error.
func (w *world) check(t *testing.T, found Result, kernels []*model, tolerance float64) {
	t.Helper()
	for _, k := range kernels {
		e := found.Groups[k.group]
		require.NotNil(t, e.Counts, "a kernel of %v", k.duration)
		assert.Equal(t, time.Duration(e.Launches)*k.duration, e.Time)
		truth := float64(e.Launches) * k.counts[moved]
		assert.InEpsilon(t, truth, e.Counts[moved], tolerance, "a kernel of %v", k.duration)
		assert.InDelta(t, truth, e.Counts[moved], e.Errors[moved], "the error of a kernel of %v", k.duration)
	}
}

func TestOrdinaryKernels(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		w.loop(w.addKernels(20, 15*time.Microsecond, 200*time.Microsecond), 300*time.Millisecond, 5*time.Microsecond)
		found := w.measure()
		w.check(t, found, w.kernels, 0.02)
		assert.Zero(t, found.Shared+found.Unusable)
		for _, k := range w.kernels {
			assert.Less(t, found.Groups[k.group].Errors[moved], 0.3*found.Groups[k.group].Counts[moved], "the error must say something")
		}
	})
}

// A sampler that is polled reads the counters at some moment within its call, here always a late
// one.
func TestBlurredSamplesCountOnlyLongKernels(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		long, short := w.addKernels(3, 300*time.Microsecond, time.Millisecond), w.addKernels(3, 10*time.Microsecond, 25*time.Microsecond)
		w.loop(w.kernels, 300*time.Millisecond, 5*time.Microsecond)
		w.blur = interval / 2
		w.skew = func(tracing.Time) time.Duration { return -w.blur + 1 }
		found := w.measure()
		w.check(t, found, long, 0.001)
		assert.Zero(t, found.Shared+found.Unusable)
		for _, k := range short {
			assert.Nil(t, found.Groups[k.group].Counts)
		}
	})
}

func TestVeryBlurredSamplesAreSetAside(t *testing.T) {
	j := New(Counters{Count: 3, Waves: waves, Instructions: instructions})
	j.AddSample(tracing.Sample{Start: origin, End: origin.Add(time.Second), Blur: MostBlur + 1, Counts: make([]uint64, 3)})
	assert.Equal(t, Stats{Vague: time.Second}, j.Finish().Stats)
}

func TestCountersThatSeeNothingGiveNoCounts(t *testing.T) {
	j := New(Counters{Count: 3, Waves: waves, Instructions: instructions})
	kernel := j.NewGroup(Traits{})
	j.AddLaunch(Launch{Group: kernel, Start: origin, End: origin.Add(time.Second), Waves: 100})
	for _, s := range (&world{skew: func(tracing.Time) time.Duration { return 0 }}).burst(origin.Add(100*time.Millisecond), 100) {
		j.AddSample(s)
	}
	found := j.Finish()
	assert.Nil(t, found.Groups[kernel].Counts)
	assert.Equal(t, Stats{Blind: 100 * interval}, found.Stats)
}

func TestKernelsShorterThanASample(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		w.addKernels(6, 2*time.Microsecond, 8*time.Microsecond)
		w.addKernels(2, 20*time.Microsecond, 40*time.Microsecond)
		w.loop(w.kernels, 100*time.Millisecond, time.Microsecond)
		found := w.measure()
		w.check(t, found, w.kernels[:6], 0.35) // A few microseconds beside a far busier kernel are hard.
		w.check(t, found, w.kernels[6:], 0.03)
	})
}

// The loop takes a whole number of samples, so within a burst every sample ends at the same places.
func TestALoopInStepWithTheSamples(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		w.addKernels(2, 13*time.Microsecond, 13*time.Microsecond)
		w.addKernels(1, 24*time.Microsecond, 24*time.Microsecond)
		w.loop(w.kernels, 300*time.Millisecond, 0)
		w.check(t, w.measure(), w.kernels, 0.1)
	})
}

func TestKernelsThatAlwaysOverlapGetNoCounts(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		alone := w.addKernels(4, 30*time.Microsecond, 100*time.Microsecond)
		pair := w.addKernels(2, 80*time.Microsecond, 80*time.Microsecond)
		w.loop(append(slices.Clone(alone), pair[0]), 100*time.Millisecond, time.Microsecond)
		for _, r := range w.runs {
			if r.model == pair[0] {
				w.runs = append(w.runs, run{model: pair[1], start: r.start, end: r.end})
			}
		}
		found := w.measure()
		w.check(t, found, alone, 0.03)
		for _, k := range pair {
			assert.Equal(t, found.Groups[k.group].Time, found.Groups[k.group].Overlapped)
			assert.Nil(t, found.Groups[k.group].Counts)
		}
		assert.Zero(t, found.Groups[alone[0].group].Overlapped)
	})
}

func TestMissingLaunchesSpoilNoEstimate(t *testing.T) {
	for _, known := range []bool{false, true} {
		t.Run(fmt.Sprint("known ", known), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world) {
				w.loop(w.addKernels(8, 15*time.Microsecond, 100*time.Microsecond), 300*time.Millisecond, time.Microsecond)
				for i := len(w.runs) / 3; i < len(w.runs)/2; i++ {
					w.runs[i].untraced = w.IntN(3) == 0
				}
				w.lost = known
				found := w.measure()
				w.check(t, found, w.kernels, 0.02)
				assert.Greater(t, found.Shared+found.Unusable, 3*time.Millisecond)
				assert.Equal(t, known, found.Unusable > 0)
			})
		})
	}
}

func TestAnotherProcessIsNoticed(t *testing.T) {
	for name, otherWaves := range map[string]float64{"by its waves": 50_000, "by its instructions": 0} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world) {
				other := &model{duration: 150 * time.Microsecond, counts: [3]float64{otherWaves, 1e6, 1e6}}
				w.loop(append(slices.Clone(w.addKernels(3, 30*time.Microsecond, 100*time.Microsecond)), other), 50*time.Millisecond, 0)
				for i, r := range w.runs {
					w.runs[i].untraced = r.model == other
				}
				found := w.measure()
				for _, k := range w.kernels {
					assert.Greater(t, found.Groups[k.group].Shared, 3*found.Groups[k.group].Sampled)
				}
			})
		})
	}
}

func TestTheClocksMayStepAndDrift(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		w.loop(w.addKernels(12, 15*time.Microsecond, 150*time.Microsecond), 300*time.Millisecond, 2*time.Microsecond)
		first, step := w.between(-time.Millisecond, time.Millisecond), w.between(-time.Millisecond, time.Millisecond)
		w.skew = func(at tracing.Time) time.Duration {
			if at > origin.Add(150*time.Millisecond) {
				return first + step + at.Sub(origin)/10_000
			}
			return first + at.Sub(origin)/10_000
		}
		found := w.measure()
		w.check(t, found, w.kernels, 0.05)
		assert.Less(t, found.Shared, found.Used/10)
	})
}

func TestAKernelInTooFewSamplesHasNoCounts(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		once := w.addKernels(1, 20*time.Microsecond, 20*time.Microsecond)
		w.loop(once, 1, 0)
		w.loop(w.addKernels(1, 50*time.Microsecond, 50*time.Microsecond), 10*time.Millisecond, 0)
		e := w.measure().Groups[once[0].group]
		assert.Equal(t, Estimate{Launches: 1, Time: 20 * time.Microsecond, Sampled: 20 * time.Microsecond}, e)
	})
}

// stretched returns a kernel of the same group that takes some times as long, and counts some times as
// much.
func (m model) stretched(length, work float64) *model {
	m.duration = time.Duration(length * float64(m.duration))
	for c := range m.counts {
		m.counts[c] = math.Round(work * m.counts[c])
	}
	return &m
}

// The first burst is the longest, so what changes after it is hardly sampled.
func TestLaunchesThatChangeAfterTheyWereSampled(t *testing.T) {
	for name, c := range map[string]struct{ length, work, tolerance float64 }{
		"the GPU lowers its clock":     {length: 1.12, work: 1, tolerance: 0.005},
		"the GPU raises its clock":     {length: 0.9, work: 1, tolerance: 0.005},
		"the same grid has more work":  {length: 3, work: 3, tolerance: 0.005},
		"the work grows only a little": {length: 1.1, work: 1.1, tolerance: 0.08},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world) {
				w.loop(w.addKernels(4, 50*time.Microsecond, 200*time.Microsecond), 50*time.Millisecond, time.Microsecond)
				var later []*model
				for _, k := range w.kernels {
					later = append(later, k.stretched(c.length, c.work))
				}
				w.loop(later, 150*time.Millisecond, time.Microsecond)
				for _, s := range w.burst(origin, 4000) {
					w.join.AddSample(s)
				}
				w.trace(w.runs)
				found, truth := w.join.Finish(), map[Group]float64{}
				for _, r := range w.runs {
					truth[r.group] += r.counts[moved]
				}
				for g, want := range truth {
					assert.InEpsilon(t, want, found.Groups[g].Counts[moved], c.tolerance)
					assert.InDelta(t, want, found.Groups[g].Counts[moved], found.Groups[g].Errors[moved])
				}
			})
		})
	}
}

func TestTimeline(t *testing.T) {
	j := New(Counters{Waves: -1, Instructions: -1})
	in, outside := j.NewGroup(Traits{}), j.NewGroup(Traits{Outside: true})
	at := func(microseconds int) tracing.Time { return origin.Add(time.Duration(microseconds) * time.Microsecond) }
	for _, l := range []Launch{
		{Group: outside, Launched: at(0), Start: at(0), End: at(50)},
		{Group: in, Launched: at(90), Start: at(100), End: at(200)},
		{Group: in, Launched: at(95), Start: at(150), End: at(220)},     // It overlaps the one before.
		{Group: in, Launched: at(100), Start: at(223), End: at(300)},    // It has waited in the queue.
		{Group: in, Launched: at(330), Start: at(340), End: at(400)},    // The GPU has waited for it.
		{Group: in, Launched: at(9000), Start: at(9010), End: at(9100)}, // The host was doing other things.
	} {
		j.AddLaunch(l)
	}
	found := j.Finish()
	assert.Equal(t, Timeline{First: at(100), Last: at(9100), Busy: 347 * time.Microsecond, LaunchWait: 40 * time.Microsecond}, found.Timeline)
	assert.Equal(t, 100*time.Microsecond, found.Groups[in].Overlapped)
}

// A kernel that never ends keeps the trace from ever being complete.
func TestWhatWaitsIsBounded(t *testing.T) {
	j := New(Counters{Count: 1, Waves: -1, Instructions: -1})
	g, now := j.NewGroup(Traits{}), origin
	for i := range 3 * mostWaitingLaunches {
		j.AddLaunch(Launch{Group: g, Start: now, End: now.Add(interval / 2)})
		j.AddSample(tracing.Sample{Start: now, End: now.Add(interval), Counts: []uint64{1}})
		if now = now.Add(interval); i%10_000 == 0 {
			j.Advance(origin, now)
		}
	}
	assert.LessOrEqual(t, len(j.ordered)+len(j.unordered), mostWaitingLaunches)
	assert.LessOrEqual(t, len(j.stretches), mostWaitingStretches)
	persistent := j.NewGroup(Traits{})
	j.AddLaunch(Launch{Group: persistent, Start: origin, End: now})
	found := j.Finish()
	assert.Nil(t, found.Groups[g].Counts, "its samples also hold the other kernel's counts")
	assert.Equal(t, now.Sub(origin), found.Busy)
	assert.EqualValues(t, 3*mostWaitingLaunches, found.Groups[g].Launches)
}

func TestManyKindsOfSampleAreBounded(t *testing.T) {
	s, random := newSums(1), rand.New(rand.NewPCG(1, 1))
	const kinds = 300
	for range 3 * mostRows {
		a, b, share := phase(random.IntN(kinds)), phase(random.IntN(kinds)), random.Float64()
		s.add([]part{{a, 1000 * share}, {b, 1000 * (1 - share)}}, 1000, []float64{1000 * (share*float64(a+kinds) + (1-share)*float64(b+kinds))})
		require.Less(t, len(s.rows), mostRows)
	}
	s.divideRows()
	for p := range phase(kinds) {
		assert.InEpsilon(t, float64(p+kinds), s.fit().of(p)[0], 0.01)
	}
}
