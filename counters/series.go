package counters

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/sample"
)

// Point is what was counted in one interval of a time series.
type Point struct {
	Start, End time.Time
	// Values are those of the interval alone, ratios included.
	Values []Value
	// Sums is what the values are computed from. Use it to add intervals up.
	Sums Sums
}

// Series counts the set's events for as long as the caller's loop runs, and yields a point each
// interval. It keeps sums of its own, so the set may be stopped or running, and neither disturbs
// the other. A set with [ThreadScope] must be running, so that the series knows which thread to
// count.
//
// No work is lost between points. A slow loop body, or a graph capture that delays a read, makes
// one point longer. When ctx ends, a last point covers the remaining time. Any other failure is
// yielded and ends the series.
func (s *EventSet) Series(ctx context.Context, interval time.Duration) iter.Seq2[Point, error] {
	return func(yield func(Point, error) bool) {
		private, err := s.startCopy(ctx, interval)
		if err != nil {
			yield(Point{}, err)
			return
		}
		defer private.discard(ctx)

		var sums Sums
		cut := func(ctx context.Context) (err error) {
			sums, err = private.newEpoch(ctx, account.Accum)
			return err
		}
		for span, err := range sample.Series(ctx, interval, closeTimeout, cut) {
			point := Point{Start: span.Start, End: span.End}
			if err == nil {
				point.Values, point.Sums = sums.Values(), sums
			}
			if !yield(point, err) {
				return
			}
		}
	}
}

// startCopy starts a new set that counts the same events as s, on the same thread if s has one.
func (s *EventSet) startCopy(ctx context.Context, interval time.Duration) (*EventSet, error) {
	s.mu.Lock()
	err, private := s.usableLocked(), s.library.newSet(s.plan)
	var id driver.ThreadID
	if s.run != nil {
		id = s.run.thread
	} else if s.scope == ThreadScope {
		err = multi.Join(err, fmt.Errorf("a thread-scoped series has no thread: %w", ErrNotRunning))
	}
	s.mu.Unlock()
	if err == nil && interval <= 0 {
		err = invalid(fmt.Sprintf("the interval %v is not positive", interval), "")
	}
	if err != nil {
		return nil, err
	}
	return private, private.start(ctx, id)
}

// discard stops a set whose values nobody wants, without waiting for them.
func (s *EventSet) discard(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	// The error would only say that the values are missing. A failure to release the hardware goes
	// to the library's error handler.
	_ = s.stopIfRunning(ctx)
}
