package account

import (
	"context"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
)

// probe is the account on a device that can be read at once, so that its
// barrier is the read itself.
type probe struct {
	mu        sync.Mutex // covers the fields below
	source    driver.Probe
	now, base []uint64
	scratch   []uint64
	err       error
}

// OpenProbe starts counting for one set on a driver.Prober.
func OpenProbe(device driver.Prober, counters []driver.Counter, thread driver.ThreadID) (Account, error) {
	source, err := device.Probe(counters, thread)
	if err != nil {
		return nil, err
	}
	n := len(counters)
	p := &probe{source: source, now: make([]uint64, n), base: make([]uint64, n), scratch: make([]uint64, n)}
	if p.Cut(Reset); p.err != nil {
		_ = source.Close() // the failed read is the news
		return nil, p.err
	}
	p.Commit(nil)
	return p, nil
}

func (p *probe) Current(dst []uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return false
	}
	if p.err = p.source.Read(p.scratch); p.err != nil {
		return false
	}
	p.now, p.scratch = p.scratch, p.now
	p.since(dst)
	return true
}

func (p *probe) Cut(Purpose) Cut {
	p.Current(nil)
	return 0
}

func (p *probe) Reached(Cut) bool { return true }

func (p *probe) Wait(context.Context, Cut) error { return p.Sums(nil) }

func (p *probe) Sums(dst []uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since(dst)
	return p.err
}

func (p *probe) since(dst []uint64) {
	for i := range dst {
		dst[i] = p.now[i] - p.base[i]
	}
}

// Pending takes a reading, since that needs no waiting, and so is always 0.
func (p *probe) Pending() int {
	p.Cut(Read)
	return 0
}

func (p *probe) Commit(dst []uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since(dst)
	copy(p.base, p.now)
}

func (p *probe) Abort() {}

func (p *probe) Close(context.Context, bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = driver.ErrClosed
	}
	return p.source.Close()
}
