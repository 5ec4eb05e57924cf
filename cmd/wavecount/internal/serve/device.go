package serve

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters"
)

const (
	// claimTimeout bounds a Start, which takes seconds on a cold GPU.
	claimTimeout = time.Minute
	// stopTimeout bounds the wait for a last sample, and so a shutdown.
	stopTimeout = 3 * time.Second
)

// device keeps one GPU counting. Only its own goroutine starts and stops sets,
// so a GPU that hangs delays no other.
type device struct {
	lib     *counters.Library
	config  *Config
	info    counters.Device
	name    string
	columns []column // nil if the device cannot count
	wanted  atomic.Bool
	wake    chan struct{}

	// The device's goroutine alone uses these.
	carried []float64 // the totals of the stints that have ended
	told    string

	mu       sync.Mutex // covers the rest
	stint    *stint     // nil while not counting
	released bool
	counted  time.Time // until when nothing is missing from the totals
	inGap    bool
	gaps     uint64
	gapTime  time.Duration // of the gaps that have ended
	errors   map[string]uint64
}

// stint is one claim on the counters. It never changes, so a scrape that
// overlaps its end cannot add its counts to totals that already have them.
type stint struct {
	set  *counters.EventSet
	base []float64
}

func (s *stint) totals(values []counters.Value) []float64 {
	totals := make([]float64, len(values))
	for i, value := range values {
		totals[i] = s.base[i] + value.Float64()
	}
	return totals
}

func newDevice(lib *counters.Library, info counters.Device, config *Config) *device {
	d := &device{
		lib: lib, config: config, info: info, name: fmt.Sprintf("%s device %d", info.Backend, info.Index),
		wake: make(chan struct{}, 1), counted: time.Now(), errors: map[string]uint64{},
	}
	d.wanted.Store(true)
	return d
}

func (d *device) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *device) current() *stint {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stint
}

func (d *device) tend(ctx context.Context) {
	ticker := time.NewTicker(d.config.CheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			d.end(ctx)
			return
		case <-d.wake:
		case <-ticker.C:
		}
		d.reconcile(ctx)
	}
}

// reconcile ends a stint that has failed or is not wanted, and begins one that is.
func (d *device) reconcile(ctx context.Context) {
	if !d.wanted.Load() {
		d.end(ctx)
		if d.setReleased(true) {
			d.config.Log.Printf("%s: released", d.name)
		}
		return
	}
	d.setReleased(false)
	if s := d.current(); s != nil {
		if _, err := d.read(ctx, s); err == nil || passing(err) {
			return
		}
		d.end(ctx)
	}
	if err := d.claim(ctx); ctx.Err() == nil {
		d.tell(err)
	}
}

// passing says that only the wait has ended. The set goes on and loses nothing,
// until the library's watchdog gives it up.
func passing(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func (d *device) setReleased(released bool) (changed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed, d.released = d.released != released, released
	return changed
}

func (d *device) read(ctx context.Context, s *stint) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, d.config.ReadTimeout)
	defer cancel()
	began := time.Now()
	values, err := s.set.Read(ctx)

	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		d.errors[kindOf(err)]++ // a lasting failure is counted once, when its stint ends
	} else if err == nil && d.stint == s && began.After(d.counted) {
		d.counted = began
	}
	return s.totals(values), err
}

func (d *device) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	set, err := d.lib.NewEventSet(eventsOf(d.columns)...)
	if err == nil {
		err = set.Start(ctx)
	}
	if d.carried == nil {
		d.carried = make([]float64, len(d.columns))
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.errors[kindOf(err)]++
		d.openGap()
		return err
	}
	if d.inGap {
		d.gapTime += time.Since(d.counted)
	}
	d.stint, d.inGap, d.counted = &stint{set, d.carried}, false, time.Now()
	return nil
}

// openGap needs the mutex.
func (d *device) openGap() {
	if !d.inGap {
		d.inGap = true
		d.gaps++
	}
}

// end stops the stint, if there is one, and carries its counts over. Even a
// failed Stop returns all that any Read did, so the totals never fall.
func (d *device) end(ctx context.Context) {
	s := d.current()
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	began := time.Now()
	values, err := s.set.Stop(ctx)
	if values != nil {
		d.carried = s.totals(values)
	}
	if err != nil {
		d.tell(err)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stint = nil; err == nil {
		d.counted = began
	} else {
		d.errors[kindOf(err)]++
	}
	d.openGap()
}
