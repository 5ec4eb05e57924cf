package counters

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/sample"
)

var errNoThread = fmt.Errorf("a thread-scoped series has no thread: %w", ErrNotRunning)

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
// the other. A set with [ThreadScope] is the exception. It must be running, so that the series
// knows which thread to count, and the series ends when the set stops, because the thread then goes
// on to run other goroutines.
//
// No work is lost between points. A slow loop body, or a graph capture that delays a read, makes
// one point longer. When ctx ends, a last point covers the remaining time. The series waits at most
// one more second for that point's counts, and yields an error if they have not come by then. Any
// other failure is yielded and ends the series.
func (s *EventSet) Series(ctx context.Context, interval time.Duration) iter.Seq2[Point, error] {
	return func(yield func(Point, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		private, followed, err := s.startCopy(ctx, interval)
		if err != nil {
			yield(Point{}, err)
			return
		}
		if followed != nil {
			f := &follower{set: private, endSeries: cancel}
			defer followed.removeFollower(f)
			err = followed.addFollower(f)
		}
		defer private.discard(ctx)
		if err != nil {
			yield(Point{}, err)
			return
		}

		var sums Sums
		cut := func(ctx context.Context) (err error) {
			sums, err = private.newEpoch(ctx, account.Accum)
			return err
		}
		for span, err := range sample.Series(ctx, interval, worker.Grace, cut) {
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

// startCopy starts a new set that counts the same events as s. If s is counting one thread, the new
// set counts the same one, and startCopy also returns the run of s that keeps the thread locked.
func (s *EventSet) startCopy(ctx context.Context, interval time.Duration) (private *EventSet, followed *run, err error) {
	s.mu.Lock()
	err, private = s.usableLocked(), s.library.newSet(s.plan)
	var id driver.ThreadID
	if s.scope == ThreadScope && s.run == nil {
		err = multi.Join(err, errNoThread)
	} else if s.scope == ThreadScope {
		followed, id = s.run, s.run.thread
	}
	s.mu.Unlock()
	if err == nil && interval <= 0 {
		err = invalid(fmt.Sprintf("the interval %v is not positive", interval), "")
	}
	if err != nil {
		return nil, nil, err
	}
	return private, followed, private.start(ctx, id)
}

// follower is a series that counts the thread of a thread-scoped run. It must stop counting before
// that run lets the thread go.
type follower struct {
	set       *EventSet
	endSeries context.CancelFunc
}

// stop stops the series' set and has the series yield its last point. The set keeps the values or
// the error for that point.
func (f *follower) stop(ctx context.Context) {
	_ = f.set.stopIfRunning(ctx)
	f.endSeries()
}

// addFollower makes the run's Stop stop f too. It fails if that Stop has begun already.
func (r *run) addFollower(f *follower) error {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.stopping {
		return errNoThread
	}
	r.followers = append(r.followers, f)
	return nil
}

func (r *run) removeFollower(f *follower) {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	r.followers = slices.DeleteFunc(r.followers, func(other *follower) bool { return other == f })
}

// discard stops a set whose values nobody wants, without waiting for them.
func (s *EventSet) discard(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	// The error would only say that the values are missing. A failure to release the hardware goes
	// to the library's error handler.
	_ = s.stopIfRunning(ctx)
}
