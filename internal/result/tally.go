package result

import "github.com/wavecount/wavecount/internal/core/number"

// Tally is what another tool's file has of one event, for one kernel or region. Such a file may
// have other events for each kernel, so only those that it has get a tally. A list with a place for
// every event would take memory in the square of the file's size.
type Tally struct {
	// Event is an index into [Summary.Events].
	Event int
	// Calls is how many launches of the kernel, or calls of the region, have a value.
	Calls uint64
	// Sum is the value of an event that adds up. For any other only Min and Max mean something,
	// because the raw sums that would combine its values are not in the file.
	Sum, Min, Max number.Number
	// Partial says that the true sum may be larger.
	Partial bool
}

// Add takes in the value of some more calls.
func (t *Tally) Add(value number.Number, calls uint64) {
	t.Merge(Tally{Calls: calls, Sum: value, Min: value, Max: value})
}

// Merge takes in another tally of the same event.
func (t *Tally) Merge(other Tally) {
	t.Calls, t.Sum, t.Partial = t.Calls+other.Calls, t.Sum.Add(other.Sum), t.Partial || other.Partial
	if !t.Min.Defined() || other.Min.Minus(t.Min) < 0 {
		t.Min = other.Min
	}
	if !t.Max.Defined() || other.Max.Minus(t.Max) > 0 {
		t.Max = other.Max
	}
}

// Precision says how well another tool's file gives a time.
type Precision uint8

// The precisions, from the best to the worst.
const (
	Exact Precision = iota
	Estimated
	Unknown
)
