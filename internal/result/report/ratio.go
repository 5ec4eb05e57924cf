package report

import (
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
)

// definition says how a ratio is computed. Two readings can be combined only if they have the
// same one, which GPUs of different models often do not.
type definition struct {
	formula *formula.Formula
}

// definitions holds one definition for each formula and list of inputs that the files have.
type definitions map[string]*definition

// of returns the definition of an event, or nil if the event adds up or has no formula.
func (all definitions) of(e result.Event) *definition {
	if e.Additive || e.Formula == "" {
		return nil
	}
	key := fmt.Sprintf("%s of %q", e.Formula, e.Inputs)
	if f, err := formula.Parse(e.Formula, len(e.Inputs)); err == nil && all[key] == nil {
		all[key] = &definition{f}
	}
	return all[key]
}

// rawSums are the sums of a ratio's inputs. They are fractions once runs have been averaged.
type rawSums struct {
	*definition
	values []float64
}

// sumsOf returns the stored sums of the event at an index, or nil if the file has none.
func (d *definition) sumsOf(stored result.Sums, event int) *rawSums {
	if d == nil || stored == nil || len(stored[event]) == 0 {
		return nil
	}
	sums := &rawSums{definition: d}
	for _, n := range stored[event] {
		sums.values = append(sums.values, n.Float64())
	}
	return sums
}

// zero returns sums of the same ratio that add nothing. It returns nil for nil.
func (s *rawSums) zero() *rawSums {
	if s == nil {
		return nil
	}
	return &rawSums{s.definition, make([]float64, len(s.values))}
}

// value applies the formula. It reports false if the formula is not a true ratio, which would stay
// the same if all the work were done twice. A maximum over a chip's units is an example: it does
// not add up, and yet it has no meaning for the sums of several processes.
func (s *rawSums) value() (number.Number, bool) {
	doubled := make([]float64, len(s.values))
	for i, x := range s.values {
		doubled[i] = 2 * x // Doubling never rounds, so a true ratio stays equal to the last bit.
	}
	value := number.Real(formula.Evaluate(s.formula, s.values))
	return value, value == number.Real(formula.Evaluate(s.formula, doubled))
}

// ratio returns the figure of a quantity that does not add up. Neither the sum nor the mean of
// ratios is the ratio of the whole, so without raw sums there is only the range of the readings.
func (r readings) ratio() (f Figure) {
	for _, one := range r {
		f.include(one.value, one.at.rank)
	}
	// A counter of another tool's may be a count that we do not know, and then equal readings of
	// several launches are not the value of them all.
	if f.Min.Minus(f.Max) == 0 && !slices.ContainsFunc(r, func(one reading) bool { return one.bound }) {
		f = Figure{Value: f.Min, Estimated: f.Estimated}
	}
	if slices.ContainsFunc(r, func(one reading) bool { return one.sums == nil || one.sums.definition != r[0].sums.definition }) {
		return f
	}

	whole := r[0].sums.zero()
	for _, rank := range r.byRank() {
		for i, sum := range rank.addSums().values {
			whole.values[i] += sum / float64(rank[0].at.runs)
		}
	}
	value, isRatio := whole.value()
	if !isRatio {
		return f
	}
	// If every reading is the same and defined, the division must not add a rounding error to it.
	if !f.Value.Defined() || slices.ContainsFunc(r, func(one reading) bool { return !one.value.Defined() }) {
		f.Value = value.EstimatedIf(f.Estimated)
	}
	f.sums = whole
	var ofRuns []float64
	for _, run := range r.byRun() {
		if value, _ := run.addSums().value(); value.Defined() {
			ofRuns = append(ofRuns, value.Float64())
		}
	}
	f.Spread = Spread(ofRuns)
	return f
}

// addSums adds the raw sums of readings that all have the same definition.
func (r readings) addSums() *rawSums {
	total := r[0].sums.zero()
	for _, one := range r {
		for i, sum := range one.sums.values {
			total.values[i] += sum
		}
	}
	return total
}
