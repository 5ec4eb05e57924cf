package collective

import (
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"
)

// precision is the number of leading bits that the durations in one bucket share. The middle of a
// bucket is then within 1/64 of every duration in it.
const precision = 6

// Histogram holds any number of durations in under 2,000 buckets.
type Histogram struct {
	Count uint64        `json:"count"`
	Sum   time.Duration `json:"sum_ns"`
	Min   time.Duration `json:"min_ns"`
	Max   time.Duration `json:"max_ns"`
	// Ties counts the durations after the first that equal Max.
	Ties uint64 `json:"max_ties,omitempty"`
	// Buckets counts the durations in each bucket. The key is the bucket's lower bound.
	Buckets map[time.Duration]uint64 `json:"buckets,omitempty"`
}

func bucketWidth(d time.Duration) time.Duration {
	return 1 << max(bits.Len64(uint64(d))-precision, 0)
}

// Add counts a duration, which is not negative.
func (h *Histogram) Add(d time.Duration) {
	if h.Count == 0 {
		h.Min, h.Buckets = d, map[time.Duration]uint64{}
	}
	if d > h.Max {
		h.Ties = 0
	} else if d == h.Max && h.Count > 0 {
		h.Ties++
	}
	h.Count++
	h.Sum += d
	h.Min, h.Max = min(h.Min, d), max(h.Max, d)
	h.Buckets[d&^(bucketWidth(d)-1)]++
}

// Percentile returns the shortest duration that p percent of the durations do not exceed. The
// histogram must not be empty.
func (h *Histogram) Percentile(p float64) time.Duration {
	wanted := uint64(math.Ceil(p * float64(h.Count) / 100))
	var seen uint64
	for _, lowest := range slices.Sorted(maps.Keys(h.Buckets)) {
		seen += h.Buckets[lowest]
		if seen >= wanted {
			return max(h.Min, min(lowest+bucketWidth(lowest)/2, h.Max))
		}
	}
	return h.Max
}
