package report

import (
	"math"

	"github.com/wavecount/wavecount/internal/result"
)

// Number is a result.Number that is a plain number in JSON, or null.
type Number struct{ result.Number }

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.Defined() {
		return []byte("null"), nil
	}
	return []byte(n.Digits()), nil
}

// Figure is one quantity over all the processes of a measurement.
type Figure struct {
	// Value is the sum over the ranks, of the mean over the runs. A ratio has a
	// value only if it is the same wherever it was read.
	Value     Number `json:"value"`
	Estimated bool   `json:"estimated,omitempty"`
	// Spread is the standard deviation over the runs, as a share of Value.
	Spread float64 `json:"spread,omitempty"`

	// These are over the ranks that have the quantity, if there are several. For
	// a ratio, Min and Max are over every reading, and there is no Mean.
	Min     Number `json:"min,omitzero"`
	Mean    Number `json:"mean,omitzero"`
	Max     Number `json:"max,omitzero"`
	MaxRank string `json:"max_rank,omitempty"`
}

// Counted says whether there was any reading.
func (f Figure) Counted() bool { return f.Value.Defined() || f.Max.Defined() }

// place is where readings come from: the processes of one rank in one run and pass.
type place struct {
	pass, run int
	rank      string
	// runs is how many runs the rank has in this pass.
	runs int
	// ranks is how many ranks the pass has.
	ranks int
}

type reading struct {
	at    *place
	value result.Number
}

// readings are those of one quantity, ordered by pass, rank and run.
type readings []reading

// add keeps to the first pass that has the quantity, since the others repeat
// the same work.
func (r *readings) add(at *place, value result.Number) {
	if value.Defined() && (len(*r) == 0 || (*r)[0].at.pass == at.pass) {
		*r = append(*r, reading{at, value})
	}
}

func (f *Figure) widen(value result.Number, rank string) {
	if !f.Min.Defined() || value.Minus(f.Min.Number) < 0 {
		f.Min = Number{value}
	}
	if !f.Max.Defined() || value.Minus(f.Max.Number) > 0 {
		f.Max, f.MaxRank = Number{value}, rank
	}
	f.Estimated = f.Estimated || value.Estimated()
}

// figure sums a count up. Of a ratio it gives only the range, since a sum or a
// mean of ratios is not the ratio of the whole.
func (r readings) figure(additive bool) (f Figure) {
	if len(r) == 0 {
		return f
	}
	if !additive {
		for _, one := range r {
			f.widen(one.value, one.at.rank)
		}
		if f.Min.Minus(f.Max.Number) == 0 {
			return Figure{Value: f.Min, Estimated: f.Estimated}
		}
		return f
	}

	var ofRank result.Number
	ranks := 0
	for i, one := range r {
		if ofRank = ofRank.Add(one.value); i+1 < len(r) && r[i+1].at.rank == one.at.rank {
			continue
		}
		mean := ofRank.Div(one.at.runs)
		f.widen(mean, one.at.rank)
		f.Value, ofRank = Number{f.Value.Add(mean)}, result.Number{}
		ranks++
	}
	if r[0].at.ranks == 1 {
		f = Figure{Value: f.Value, Estimated: f.Estimated}
	} else {
		f.Mean = Number{f.Value.Div(ranks)}
	}
	f.Spread = r.spread()
	return f
}

func (r readings) spread() float64 {
	runs := r[0].at.runs
	if runs == 1 {
		return 0
	}
	ofRun, total := map[int]float64{}, 0.0
	for _, one := range r {
		ofRun[one.at.run] += one.value.Float64()
		total += one.value.Float64()
	}
	runs = max(runs, len(ofRun))
	mean := total / float64(runs)
	squares := float64(runs-len(ofRun)) * mean * mean // the runs without it had none
	for _, sum := range ofRun {
		squares += (sum - mean) * (sum - mean)
	}
	spread := math.Sqrt(squares/float64(runs-1)) / math.Abs(mean)
	if math.IsNaN(spread) || math.IsInf(spread, 0) {
		return 0
	}
	return spread
}
