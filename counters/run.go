package counters

import (
	"context"
	"errors"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/multi"
)

// run is a set from one Start to its Stop: an account on each of its devices.
type run struct {
	set      *EventSet
	plan     *plan
	thread   driver.ThreadID
	accounts []account.Account // one for each part of the plan
	rows     *rowQueue         // nil unless kernels are recorded

	// result is set, under the set's mutex, when the run has stopped.
	result *reading
}

// reading is sums, and the error that says if they are incomplete.
type reading struct {
	sums []uint64
	err  error
}

// open starts every device or none. Directly read devices go last, so that CPU
// events do not count the time it takes to start a GPU.
func (r *run) open(ctx context.Context) error {
	parts := r.plan.parts
	r.accounts = make([]account.Account, len(parts))
	for _, direct := range []bool{false, true} {
		err := multi.Each(len(parts), func(i int) (err error) {
			if d := parts[i].device; direct == (d.prober != nil) {
				r.accounts[i], err = d.open(ctx, parts[i].counters, r.thread, r.rows.on(r.plan, d))
			}
			return err
		})
		if err != nil {
			return multi.Join(err, r.close(ctx, false), r.rows.close(ctx))
		}
	}
	return nil
}

// barrier takes a cut on every device, and only then waits, so that waiting for
// one device cannot let later launches on another prolong it.
func (r *run) barrier(ctx context.Context, why account.Purpose) error {
	var few [8]account.Cut
	cuts := few[:0]
	for _, a := range r.accounts {
		cuts = append(cuts, a.Cut(why))
	}
	var slow []awaited
	var errs []error
	for i, a := range r.accounts {
		if len(r.accounts) > 1 && !a.Reached(cuts[i]) {
			slow = append(slow, awaited{a, cuts[i]})
		} else if err := a.Wait(ctx, cuts[i]); err != nil {
			errs = append(errs, err)
		}
	}
	// Stop drains the sound devices even when another has failed.
	if slow != nil && (errs == nil || why == account.Stop) {
		errs = append(errs, awaitAll(ctx, slow, why != account.Stop))
	}
	if errs == nil {
		return nil
	}
	return multi.Join(errs...)
}

type awaited struct {
	account account.Account
	cut     account.Cut
}

var errOtherDevice = errors.New("another device failed")

func awaitAll(ctx context.Context, all []awaited, failFast bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return multi.Each(len(all), func(i int) error {
		err := all[i].account.Wait(ctx, all[i].cut)
		if errors.Is(err, errOtherDevice) {
			return nil
		}
		if err != nil && failFast {
			cancel(errOtherDevice)
		}
		return err
	})
}

// gather copies the sums of every device, and returns their sticky errors.
func (r *run) gather(sums []uint64) error {
	var failed error
	for i, a := range r.accounts {
		if err := a.Sums(r.plan.parts[i].of(sums)); err != nil {
			failed = multi.Join(failed, err)
		}
	}
	return failed
}

// close gives up the accounts. If warm, the counters may stay claimed a while.
func (r *run) close(ctx context.Context, warm bool) error {
	return multi.Each(len(r.accounts), func(i int) error {
		if r.accounts[i] == nil {
			return nil
		}
		return r.accounts[i].Close(ctx, warm)
	})
}
