package account

import (
	"context"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
)

// probe is the account on a device that can be read directly, such as the CPU. Every cut takes a
// reading, so there is never anything to wait for.
type probe struct {
	mu sync.Mutex // covers the fields below
	Base
	source driver.Probe
	totals *Tracker
}

// OpenProbe starts counting for one set on a device that can be read directly.
func OpenProbe(device driver.Prober, counters []driver.Counter, thread driver.ThreadID) (Account, error) {
	source, err := device.Probe(counters, thread)
	if err != nil {
		return nil, err
	}
	p := &probe{source: source, totals: NewTracker(counters, 64)}
	p.Base = NewBase(&p.mu, counters, func() {})
	p.Columns, _ = Columns(nil, counters, counters)
	if !p.Current(nil) {
		_ = source.Close() // the failed read is the error that matters
		return nil, p.Err
	}
	return p, nil
}

func (p *probe) Current(dst []uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Err == nil {
		p.Err = p.source.Read(p.totals.Reading)
	}
	if p.Err == nil {
		p.Err = p.totals.Update()
	}
	if !p.AddLocked(p.totals.Increases) {
		return false
	}
	p.CopyLocked(dst)
	return true
}

func (p *probe) Cut(Purpose) Cut {
	p.Current(nil)
	return 0
}

func (p *probe) Reached(Cut) bool { return true }

func (p *probe) Wait(context.Context, Cut) error { return p.Sums(nil) }

// Pending brings the sums up to date, since that needs no waiting, and so always returns 0.
func (p *probe) Pending() int {
	p.Current(nil)
	return 0
}

func (p *probe) Close(context.Context, bool) error {
	p.mu.Lock()
	p.FailLocked(driver.ErrClosed)
	p.mu.Unlock()
	// A probe that has failed is never read again, so readers need not wait for this call.
	return p.source.Close()
}
