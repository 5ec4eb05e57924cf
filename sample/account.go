package sample

import (
	"context"
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// streamAccount is the sums of one running set on one device. An epoch ends at a
// sample, so Commit alone divides two epochs and nothing falls between them.
type streamAccount struct {
	monitor  *Monitor
	counters []driver.Counter
	gone     chan struct{} // closed by fail

	// The monitor's mutex covers the rest.
	stream  *stream
	columns []int
	sums    []uint64
	err     error
}

func (a *streamAccount) fail(err error) {
	if a.err == nil {
		a.err = err
		close(a.gone)
	}
}

// remove takes the account out, and says whether it was still sound.
func (a *streamAccount) remove() (sound bool) {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	sound = a.err == nil
	a.fail(driver.ErrClosed)
	if s := a.stream; s != nil {
		s.accounts = slices.DeleteFunc(s.accounts, func(other *streamAccount) bool { return other == a })
	}
	return sound
}

// Current is never true: only a new sample can show that nothing has run.
func (*streamAccount) Current([]uint64) bool { return false }

func (a *streamAccount) Cut(account.Purpose) account.Cut {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	return a.stream.request()
}

func (a *streamAccount) Reached(cut account.Cut) bool {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	return a.err != nil || a.stream.done >= cut
}

func (a *streamAccount) Wait(ctx context.Context, cut account.Cut) error {
	for {
		a.monitor.mu.Lock()
		err, reached, progress := a.err, a.stream.done >= cut, a.stream.progress
		a.monitor.mu.Unlock()
		if err != nil || reached {
			return err
		}
		select {
		case <-progress:
		case <-a.gone:
		case <-ctx.Done():
			return fmt.Errorf("%s: waiting for a new sample: %w", a.monitor.hold.Name, worker.Why(ctx))
		}
	}
}

func (a *streamAccount) Sums(dst []uint64) error {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	copy(dst, a.sums)
	return a.err
}

// Pending is always 1: the device may have run anything since the last sample.
func (a *streamAccount) Pending() int { return 1 }

func (a *streamAccount) Commit(dst []uint64) {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	copy(dst, a.sums)
	clear(a.sums)
}

func (a *streamAccount) Abort() {}

func (a *streamAccount) Close(ctx context.Context, warm bool) error {
	return a.monitor.hold.Leave(ctx, a.remove() && warm)
}
