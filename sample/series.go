package sample

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// Interval is the time between two cuts of a series.
type Interval struct {
	Start, End time.Time
}

// Series calls cut every interval, and yields the time since the last call that succeeded. It
// skips a call that fails because a graph capture is open. Any other failure is yielded and ends
// the series. When ctx ends, it calls cut one last time, with grace as the time limit.
func Series(ctx context.Context, interval, grace time.Duration, cut func(context.Context) error) iter.Seq2[Interval, error] {
	return func(yield func(Interval, error) bool) {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		start := time.Now()
		for ctx.Err() == nil {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				continue
			}
			err := cut(ctx)
			if err != nil && (ctx.Err() != nil || errors.Is(err, driver.ErrCaptureActive)) {
				continue
			}
			end := time.Now()
			if !yield(Interval{start, end}, err) || err != nil {
				return
			}
			start = end
		}
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
		err := cut(last)
		yield(Interval{start, time.Now()}, err)
	}
}
