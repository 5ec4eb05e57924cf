package join

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/core/tracing"
)

// A sample that lies within one kernel belongs to it. One that holds several is divided among them
// in proportion to rate times time, and the rates are then taken anew from the result, until they
// settle. That is the maximum-likelihood fit for counts, and it keeps every rate positive.

const (
	// The samples are dealt into folds, a block at a time. How much the folds disagree gives the
	// error.
	folds, blockSamples = 8, 16
	// Samples that hold the same phases, for the same time to within one of this many parts, are
	// added up into one row.
	shareSteps = 8
	// mostRows bounds the memory. At that many, the rows are divided among their phases for good.
	mostRows = 1 << 15

	mostRounds = 200
	settled    = 1e-4
)

// phase is the head, the body or the tail of the launches of one group. Each has a rate of its own,
// because a kernel launches its first waves and fills its pipes as it begins, and drains as it
// ends.
type phase int32

const (
	head = iota
	body
	tail
	phases

	// edgeLength is how long the head and the tail are, unless the launch is very short.
	edgeLength = 3 * time.Microsecond
)

func phaseOf(g Group, which int) phase { return phase(phases*int(g) + which) }
func (p phase) group() Group           { return Group(p / phases) }

// appendPhases appends the parts of a launch that lie between two times.
func appendPhases(parts []part, l Launch, from, to tracing.Time) []part {
	edge := min(edgeLength, l.End.Sub(l.Start)/phases)
	starts := [...]tracing.Time{head: l.Start, body: l.Start.Add(edge), tail: l.End.Add(-edge), phases: l.End}
	for which := range phases {
		if d := min(starts[which+1], to).Sub(max(starts[which], from)); d > 0 {
			parts = append(parts, part{phaseOf(l.Group, which), float64(d)})
		}
	}
	return parts
}

// part is the time that one phase has in a sample or a row, in nanoseconds.
type part struct {
	phase phase
	time  float64
}

type row struct {
	fold   int
	parts  []part
	counts []float64
}

// tally is what has been given to one phase.
type tally struct {
	time   [folds]float64
	counts [folds][]float64
	// doubt is, for each counter, how much lay in samples that had to be divided.
	doubt []float64
}

func newTally(width int) *tally {
	t := &tally{doubt: make([]float64, width)}
	for f := range t.counts {
		t.counts[f] = make([]float64, width)
	}
	return t
}

// sums holds all the samples that have been used.
type sums struct {
	width   int // the number of counters
	samples int
	// A sample that lies within one phase goes straight to that phase's tally, and others to a row.
	tallies []*tally // by phase, and nil for one that was in no sample
	rows    []row
	rowOf   map[string]int
	key     []byte
}

func newSums(width int) sums { return sums{width: width, rowOf: map[string]int{}} }

func (s *sums) tally(g phase) *tally {
	if missing := int(g) + 1 - len(s.tallies); missing > 0 {
		s.tallies = append(s.tallies, make([]*tally, missing)...)
	}
	if s.tallies[g] == nil {
		s.tallies[g] = newTally(s.width)
	}
	return s.tallies[g]
}

func addTo(sums, values []float64) {
	for i, value := range values {
		sums[i] += value
	}
}

// add takes a sample of some length. It changes the parts.
func (s *sums) add(parts []part, length float64, counts []float64) {
	fold := s.samples / blockSamples % folds
	s.samples++
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.phase, b.phase) })
	merged := parts[:0]
	for _, p := range parts {
		s.tally(p.phase).time[fold] += p.time
		if n := len(merged); n > 0 && merged[n-1].phase == p.phase {
			merged[n-1].time += p.time
		} else {
			merged = append(merged, p)
		}
	}
	if len(merged) == 1 {
		addTo(s.tallies[merged[0].phase].counts[fold], counts)
		return
	}
	s.key = append(s.key[:0], byte(fold))
	for _, p := range merged {
		s.key = append(binary.LittleEndian.AppendUint32(s.key, uint32(p.phase)), byte(shareSteps*p.time/length))
	}
	if i, known := s.rowOf[string(s.key)]; known {
		addTo(s.rows[i].counts, counts)
		for n, p := range merged {
			s.rows[i].parts[n].time += p.time
		}
		return
	}
	s.rowOf[string(s.key)] = len(s.rows)
	s.rows = append(s.rows, row{fold, slices.Clone(merged), slices.Clone(counts)})
	if len(s.rows) == mostRows {
		s.divideRows()
	}
}

// rates holds a value for each counter of each phase.
type rates struct {
	width  int
	values []float64
}

func (s *sums) newRates() rates      { return rates{s.width, make([]float64, len(s.tallies)*s.width)} }
func (r rates) of(g phase) []float64 { return r.values[int(g)*r.width:][:r.width] }

// scales stores, for each counter, the factor by which a row exceeds what the rates expect of it.
func (r rates) scales(row *row, scales []float64) {
	clear(scales)
	for _, p := range row.parts {
		for c, rate := range r.of(p.phase) {
			scales[c] += rate * p.time
		}
	}
	for c, expected := range scales {
		if expected > 0 {
			scales[c] = row.counts[c] / expected
		}
	}
}

// fit returns the count per nanosecond of each phase.
func (s *sums) fit() rates {
	current, next, whole := s.newRates(), s.newRates(), s.newRates()
	times, scales := make([]float64, len(s.tallies)), make([]float64, s.width)
	for g, t := range s.tallies {
		for f := 0; t != nil && f < folds; f++ {
			times[g] += t.time[f]
			addTo(whole.of(phase(g)), t.counts[f])
		}
	}
	for i := range current.values {
		current.values[i] = 1
	}
	for range mostRounds {
		copy(next.values, whole.values)
		for i := range s.rows {
			current.scales(&s.rows[i], scales)
			for _, p := range s.rows[i].parts {
				given := next.of(p.phase)
				for c, rate := range current.of(p.phase) {
					given[c] += rate * p.time * scales[c]
				}
			}
		}
		// Rates that tend to zero never settle by themselves, so a change is compared with the
		// mean.
		means, largest := make([]float64, s.width), 0.0
		for i, count := range next.values {
			next.values[i] = count / max(times[i/s.width], 1)
			means[i%s.width] += next.values[i] / float64(len(times))
		}
		for i, rate := range next.values {
			largest = max(largest, math.Abs(rate-current.values[i])/(rate+means[i%s.width]/10+math.SmallestNonzeroFloat64))
		}
		current, next = next, current
		if largest < settled {
			break
		}
	}
	return current
}

// divideRows gives the counts of all rows to the tallies.
func (s *sums) divideRows() {
	fitted, scales := s.fit(), make([]float64, s.width)
	for i := range s.rows {
		row := &s.rows[i]
		fitted.scales(row, scales)
		length := 0.0
		for _, p := range row.parts {
			length += p.time
		}
		for _, p := range row.parts {
			t, others := s.tallies[p.phase], 0.0
			for _, other := range row.parts {
				if other.phase.group() != p.phase.group() {
					others += other.time
				}
			}
			for c, rate := range fitted.of(p.phase) {
				t.counts[row.fold][c] += rate * p.time * scales[c]
				t.doubt[c] += row.counts[c] * p.time * others / (length * length)
			}
		}
	}
	s.rows = s.rows[:0]
	clear(s.rowOf)
}

// Estimate is what is known of all the launches of one group.
type Estimate struct {
	Launches uint64
	// Time is how long they ran, and Overlapped for how much of that another kernel ran too.
	Time, Overlapped time.Duration
	// Sampled is how much of their time was in the samples that were used, and Shared how much was
	// in those that were set aside because the GPU also did work that the trace lacks.
	Sampled, Shared time.Duration
	// Counts has the estimate of each counter, and Errors how far from it the truth may be. Both
	// are nil if there were too few samples.
	Counts, Errors []float64
}

const (
	fewestSamples = 6

	// These make up the error. The first is Student's t for 95% and the number of folds.
	spreadFactor = 2.4
	// Counts are not spread evenly over a kernel, so this share of those that were divided is
	// doubted.
	doubtFactor = 0.3
	// The launches that were not sampled may differ from the others by this much.
	leastError = 0.01
)

func (j *Join) estimate() []Estimate {
	j.sums.divideRows()
	estimates := make([]Estimate, len(j.groups))
	for i, g := range j.groups {
		e := &estimates[i]
		*e = Estimate{Launches: g.launches, Time: g.time, Overlapped: g.overlapped, Sampled: g.sampled, Shared: g.shared}
		if g.samples < fewestSamples || g.blurred > g.sampled {
			continue
		}
		t := j.sums.ofGroup(Group(i))
		scale, unevenness := g.scale()
		// The ends of a launch that blurred samples hide may count nothing, or twice as fast.
		unseen := float64(g.blurred) / float64(g.blurred+g.sampled)
		for c := range j.counters.Count {
			count, spread := t.total(c)
			e.Counts = append(e.Counts, scale*count)
			bias := count * (max(leastError, unevenness) + unseen + float64(g.overlapped)/float64(g.time))
			e.Errors = append(e.Errors, scale*(math.Hypot(spreadFactor*spread, doubtFactor*t.doubt[c])+bias))
		}
	}
	return estimates
}

// total returns the sum of a counter over the folds, and its standard error.
func (t *tally) total(counter int) (count, spread float64) {
	var length, filled, squares float64
	for f, counts := range t.counts {
		count, length = count+counts[counter], length+t.time[f]
	}
	for f, counts := range t.counts {
		if t.time[f] > 0 {
			filled++
			deviation := counts[counter] - count*t.time[f]/length
			squares += deviation * deviation
		}
	}
	if filled < 2 {
		return count, 0
	}
	return count, math.Sqrt(squares * filled / (filled - 1))
}

// ofGroup returns the sum of the tallies of a group's phases.
func (s *sums) ofGroup(g Group) *tally {
	sum := newTally(s.width)
	for which := range phases {
		t := s.tally(phaseOf(g, which))
		addTo(sum.time[:], t.time[:])
		addTo(sum.doubt, t.doubt)
		for f, counts := range t.counts {
			addTo(sum.counts[f], counts)
		}
	}
	return sum
}
