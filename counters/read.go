package counters

import (
	"context"
	"slices"

	"github.com/wavecount/wavecount/internal/core/account"
)

// Read returns what has been counted since Start, Reset or Accum, in the order
// of the events. It includes every kernel that finished before the call, and no
// kernel launched after it returns. With an error it returns no values.
//
// In intercept mode it waits for the kernels launched before the call. In
// sampling mode it waits for a new sample, and not for running kernels. If ctx
// ends first, nothing is lost and the set goes on.
//
// A stopped set returns what Stop did: its values, or its error.
func (s *EventSet) Read(ctx context.Context) ([]Value, error) {
	return s.ReadInto(ctx, nil)
}

// ReadInto is Read into dst, whose contents it overwrites, and returns the slice
// that holds the values. If dst has the capacity and there is nothing to wait
// for, it does not allocate. After an error, dst is unchanged.
func (s *EventSet) ReadInto(ctx context.Context, dst []Value) ([]Value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The common case is here, and not in read, because each frame above a CPU
	// event's system call adds measurably to its cost.
	if r := s.run; r != nil && len(r.accounts) == 1 && s.usable() == nil && r.accounts[0].Current(s.sums) {
		return r.plan.evaluate(dst, s.sums, s.inputs), nil
	}
	p, sums, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	return s.evaluate(dst, p, sums), nil
}

// ReadSums is Read, but returns the raw sums, for arithmetic between readings.
func (s *EventSet) ReadSums(ctx context.Context) (Sums, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, sums, err := s.read(ctx)
	if err != nil {
		return Sums{}, err
	}
	return Sums{p, slices.Clone(sums)}, nil
}

// read passes the barrier. It needs the mutex, which it lets go while it waits,
// and the sums that it returns last only as long as the mutex is held.
func (s *EventSet) read(ctx context.Context) (*plan, []uint64, error) {
	if err := s.usable(); err != nil {
		return nil, nil, err
	}
	r := s.run
	if r == nil {
		return s.plan, s.saved.sums, s.saved.err
	}
	err := s.unlocked(func() error { return r.barrier(ctx, account.Read) })
	if r.result != nil { // stopped meanwhile
		return r.plan, r.result.sums, r.result.err
	}
	if err == nil {
		err = r.gather(s.sums)
	}
	return r.plan, s.sums, err
}

// unlocked runs f without the mutex, which the caller holds.
func (s *EventSet) unlocked(f func() error) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	return f()
}

// evaluate needs the mutex.
func (s *EventSet) evaluate(dst []Value, p *plan, sums []uint64) []Value {
	if len(s.inputs) < p.widest {
		s.inputs = make([]uint64, p.widest)
	}
	return p.evaluate(dst, sums, s.inputs)
}

// Peek returns what has arrived so far, without the barrier and without waiting,
// so it may lack kernels that have finished.
//
// Pending is how many dispatches are not yet included. On NVIDIA a range of
// launches counts as one, and so does each device in sampling mode, which may
// have run anything since its last sample. If pending is 0, the values are what
// Read would have returned.
func (s *EventSet) Peek() (values []Value, pending int, err error) {
	sums, pending, err := s.PeekSums()
	return sums.Values(), pending, err
}

// PeekSums is [EventSet.Peek], but returns the raw sums.
func (s *EventSet) PeekSums() (sums Sums, pending int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return Sums{}, 0, err
	}
	result := s.saved
	if r := s.run; r != nil {
		// Counting first can overstate what the sums lack, but never hide it.
		for _, a := range r.accounts {
			pending += a.Pending()
		}
		result = reading{s.sums, r.gather(s.sums)}
	}
	if result.err != nil {
		return Sums{}, 0, result.err
	}
	return Sums{s.plan, slices.Clone(result.sums)}, pending, nil
}

// Accum reads and resets at one cut, so that every kernel is in exactly one
// result. It waits as Read does. After an error nothing has been reset.
//
// On a stopped set it returns the saved values, and zeroes them.
func (s *EventSet) Accum(ctx context.Context) ([]Value, error) {
	sums, err := s.newEpoch(ctx, account.Accum)
	return sums.Values(), err
}

// Reset zeroes the values. Kernels that finished before the call never appear
// in a later result, and those launched after it all do. It does not clear a
// running set's sticky error.
func (s *EventSet) Reset(ctx context.Context) error {
	_, err := s.newEpoch(ctx, account.Reset)
	return err
}

func (s *EventSet) newEpoch(ctx context.Context, why account.Purpose) (Sums, error) {
	ctx, release, err := s.takeTurn(ctx)
	if err != nil {
		return Sums{}, err
	}
	defer release()

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return Sums{}, err
	}
	ended := Sums{s.plan, make([]uint64, s.plan.width)}
	r := s.run
	if r == nil {
		if s.saved.err != nil && why == account.Accum {
			return Sums{}, s.saved.err
		}
		copy(ended.raw, s.saved.sums)
		s.saved = reading{sums: make([]uint64, s.plan.width)}
		return ended, nil
	}

	// The mutex makes the change of epoch on all devices one step for readers.
	err = s.unlocked(func() error { return r.barrier(ctx, why) })
	for i, a := range r.accounts {
		if err == nil {
			a.Commit(r.plan.parts[i].of(ended.raw))
		} else {
			a.Abort()
		}
	}
	if err != nil {
		return Sums{}, err
	}
	return ended, nil
}
