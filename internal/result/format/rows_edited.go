package format

import (
	"maps"
	"math"
	"slices"

	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result"
)

// savedDigits is the share by which a sum may change when a spreadsheet saves its terms.
const savedDigits = 1e-9

// rereadRows is for a recording whose CSV has been saved again. If the CSV still has the same
// launches and counts, the summary stays, since it has raw sums and times that no spreadsheet has
// rounded. Otherwise the CSV's kernels take the place of the summary's.
func (l *loader) rereadRows(path string, s *result.Summary) error {
	processes, err := readRows(path, s)
	if err != nil {
		return err
	}
	now := &processes[0].Summary
	s.Gaps = append(s.Gaps, now.Gaps...)
	before, after := contentsOf(s), contentsOf(now)
	if maps.EqualFunc(before, after, func(a, b float64) bool { return math.Abs(a-b) <= savedDigits*math.Abs(a) }) {
		return nil
	}
	change := path + " has changed since it was written; the kernels are as it has them now"
	switch {
	case launchesOf(now) < launchesOf(s) || slices.ContainsFunc(now.Kernels, lacksRows):
		s.Gaps = append(s.Gaps, change+", and some rows are gone")
	case s.Version > 0:
		l.note(change)
	}
	s.Events, s.Kernels = now.Events, now.Kernels
	return nil
}

// contentsOf returns the launches and the counts of a summary's kernels, by the names of the kernel
// and of the counter. The launches are under the empty name.
func contentsOf(s *result.Summary) map[[2]string]float64 {
	contents := map[[2]string]float64{}
	for _, k := range s.Kernels {
		contents[[2]string{k.Name}] += float64(k.Launches)
		add := func(event int, value number.Number) {
			if e := s.Events[event]; e.Additive && value.Defined() {
				contents[[2]string{k.Name, e.Counter}] += value.Float64()
			}
		}
		for event, value := range k.Values {
			add(event, value)
		}
		for _, tally := range k.Tallies {
			add(tally.Event, tally.Sum)
		}
	}
	return contents
}

func launchesOf(s *result.Summary) (launches uint64) {
	for _, k := range s.Kernels {
		launches += k.Launches
	}
	return launches
}

func lacksRows(k result.Kernel) bool {
	return slices.ContainsFunc(k.Tallies, func(t result.Tally) bool { return t.Calls < k.Launches })
}
