package sample

import (
	"context"
	"fmt"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// streamAccount is the [account.Account] of sampling mode. Its cuts are the numbers of its stream's
// rounds. One epoch ends and the next begins at the same sample, so nothing falls between them.
type streamAccount struct {
	monitor *Monitor

	// The monitor's mutex covers the rest.
	account.Base
	stream *stream
}

// Current always returns false, because only a new sample can show that nothing has run.
func (*streamAccount) Current([]uint64) bool { return false }

func (a *streamAccount) Cut(account.Purpose) account.Cut {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	return a.stream.requestRoundLocked()
}

func (a *streamAccount) Reached(cut account.Cut) bool {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	return a.Err != nil || a.stream.done >= cut
}

func (a *streamAccount) Wait(ctx context.Context, cut account.Cut) error {
	m := a.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.changed.WaitLocked(ctx, &m.mu, func() bool { return a.Err != nil || a.stream.done >= cut }); err != nil {
		return fmt.Errorf("%s: waiting for a new sample: %w", m.claim.Name, err)
	}
	return a.Err
}

// Pending always returns 1, because the device may have run anything since the last sample.
func (*streamAccount) Pending() int { return 1 }

func (a *streamAccount) Close(ctx context.Context, warm bool) error {
	a.monitor.mu.Lock()
	// After a failure the counters are released at once, so that the next start takes them afresh.
	warm = warm && a.Err == nil
	a.FailLocked(driver.ErrClosed)
	if s := a.stream; s != nil {
		s.accounts = slices.DeleteFunc(s.accounts, func(other *streamAccount) bool { return other == a })
	}
	a.monitor.mu.Unlock()
	return a.monitor.claim.Leave(ctx, warm)
}
