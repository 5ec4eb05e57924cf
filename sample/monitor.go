// Package sample is the core of sampling mode: device-wide totals, their
// barrier, wraparound, baselines and time series. It knows no vendor.
//
// Programs use package counters. Only that package can set up a Monitor,
// because its settings are internal.
//
// A device's newest sample may be older than a kernel that has finished. So a
// barrier reads the device's clock, and waits for a sample from that time or
// later. It never waits for a running kernel.
package sample

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/claim"
	"github.com/wavecount/wavecount/internal/multi"
)

// Monitor shares the samples of one device among the running sets.
type Monitor struct {
	device driver.Device
	info   driver.DeviceInfo
	hold   *claim.Hold

	stream *stream // covered by the hold's turn

	mu    sync.Mutex // covers fault, and the state of the streams and accounts
	fault error
}

// New returns the monitor of a device that implements driver.Sampler.
func New(device driver.Device, settings claim.Settings) *Monitor {
	m := &Monitor{device: device, info: device.Info()}
	m.hold = claim.New(settings, claim.Claim{Release: m.release})
	return m
}

// Open starts counting for one set, from a sample taken during the call. A
// failure leaves nothing behind and disturbs no other set.
func (m *Monitor) Open(ctx context.Context, counters []driver.Counter) (account.Account, error) {
	a := &streamAccount{monitor: m, counters: counters, sums: make([]uint64, len(counters)), gone: make(chan struct{})}
	err := m.hold.Join(ctx, func(ctx context.Context) error { return m.admit(ctx, a) })
	if err != nil {
		err = fmt.Errorf("%s: %w", m.hold.Name, err)
	} else if err = a.Wait(ctx, a.Cut(account.Reset)); err == nil {
		a.Commit(nil)
		return a, nil
	}
	a.remove()
	err = multi.Join(err, m.hold.Leave(ctx, false))
	return nil, err
}

// admit joins an account to the running stream, or to a new one if no set
// depends on the old. Restarting under a set would lose the work in between.
func (m *Monitor) admit(ctx context.Context, a *streamAccount) error {
	if joined, err := m.join(a); joined || err != nil {
		return err
	}
	if err := m.release(ctx); err != nil {
		return err
	}
	sampler, ok := m.device.(driver.Sampler)
	if !ok {
		return &driver.Error{Kind: driver.ErrUnsupported, Detail: "the driver has no sampling mode", Remedy: "use intercept mode"}
	}
	source, err := sampler.Sample(ctx, a.counters)
	if err != nil {
		return err
	}
	m.stream = newStream(m, source, a.counters)
	_, err = m.join(a)
	m.stream.start()
	return err
}

// join adds the account to the present stream if that is sound and covers it.
func (m *Monitor) join(a *streamAccount) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.stream
	switch {
	case m.fault != nil:
		return false, m.fault
	case a.err != nil:
		return false, a.err // the caller gave up meanwhile
	case s == nil || s.err != nil:
		return false, nil
	}
	columns, missing := account.Columns(nil, a.counters, s.counters)
	if missing == "" {
		a.stream, a.columns = s, columns
		s.accounts = append(s.accounts, a)
		return true, nil
	}
	if len(s.accounts) == 0 {
		return false, nil
	}
	return false, &driver.Error{
		Kind:   driver.ErrConflict,
		Detail: fmt.Sprintf("the device is sampling %v for another set, and cannot add %s without a gap", s.counters, missing),
		Remedy: "start the set with the most events first, or stop the others",
	}
}

func (m *Monitor) release(ctx context.Context) error {
	if m.stream == nil {
		return nil
	}
	err := m.stream.close(ctx)
	if !errors.Is(err, driver.ErrCaptureActive) {
		m.stream = nil
	}
	return err
}

// Close releases the counters. If ctx ends first, it goes on until grace ends.
func (m *Monitor) Close(ctx, grace context.Context) error {
	err := m.hold.Close(ctx)
	if err != nil {
		err = m.hold.CloseAgain(grace, err)
	}
	return err
}
