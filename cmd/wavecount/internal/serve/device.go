package serve

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
)

const (
	// claimTimeout bounds the start of a set, which can take seconds the first time.
	claimTimeout = time.Minute
	// stopTimeout bounds the wait for a last sample, and with it the time that a shutdown takes.
	stopTimeout = 3 * time.Second
)

// device keeps one GPU counting. Each device starts and stops its sets on a goroutine of its own,
// so a GPU that hangs delays no other. The time from a set's start to its stop is a period, and the
// time between two periods is a gap.
type device struct {
	lib     *counters.Library
	config  *Config
	info    counters.Device
	name    string
	columns []column // nil if the device cannot count
	wake    chan struct{}

	// The device's goroutine alone uses these.
	carried    []float64 // the totals of the periods that have ended
	lastLogged string    // the failure that was logged last

	mu            sync.Mutex // covers the rest
	wanted        bool       // false from Release until Reclaim
	released      bool       // true from when the counters have been given up until Reclaim
	period        *period    // nil while not counting
	completeUntil time.Time  // the totals include all work up to this time
	inGap         bool
	gaps          uint64
	gapTime       time.Duration // the total length of the gaps that have ended
	errors        map[string]uint64
}

// period is a running set and the totals from before it started. It never changes, so a scrape that
// overlaps the end of a period cannot add its counts to totals that already include them.
type period struct {
	set  *counters.EventSet
	base []float64
}

func (s *period) totals(values []counters.Value) []float64 {
	totals := make([]float64, len(values))
	for i, value := range values {
		totals[i] = s.base[i] + value.Float64()
	}
	return totals
}

func newDevice(lib *counters.Library, info counters.Device, config *Config) *device {
	return &device{
		lib: lib, config: config, info: info, name: fmt.Sprintf("%s device %d", info.Backend, info.Index),
		wake: make(chan struct{}, 1), completeUntil: time.Now(), errors: map[string]uint64{}, wanted: true,
	}
}

// want says whether the device should be counting. Once it should, it no longer shows as released,
// because its goroutine may then claim the counters at any moment.
func (d *device) want(counting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wanted, d.released = counting, d.released && !counting
	d.wakeUp()
}

func (d *device) isWanted() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wanted
}

// markReleased shows the device as released unless it is wanted again, and reports whether that is
// a change.
func (d *device) markReleased() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.released
	d.released = !d.wanted
	return d.released && !before
}

func (d *device) wakeUp() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *device) current() *period {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.period
}

// run is the device's goroutine. It reconciles at every tick and whenever it is woken.
func (d *device) run(ctx context.Context) {
	ticker := time.NewTicker(d.config.CheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			d.endPeriod(ctx)
			return
		case <-d.wake:
		case <-ticker.C:
		}
		d.reconcile(ctx)
	}
}

// reconcile ends a period that has failed or is not wanted, and begins a new one if it is wanted.
func (d *device) reconcile(ctx context.Context) {
	if !d.isWanted() {
		d.endPeriod(ctx)
		if d.markReleased() {
			d.config.Log.Printf("%s: released", d.name)
		}
		return
	}
	if s := d.current(); s != nil {
		if _, err := d.read(ctx, s); err == nil || onlyWaitEnded(err) {
			return
		}
		d.endPeriod(ctx)
	}
	if err := d.claim(ctx); ctx.Err() == nil {
		d.logOutcome(err)
	}
}

// onlyWaitEnded reports whether a read failed only because its context ended. The set then goes on
// counting and loses nothing. If the GPU stays silent, the library's watchdog fails the set later.
func onlyWaitEnded(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func (d *device) read(ctx context.Context, s *period) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, d.config.ReadTimeout)
	defer cancel()
	began := time.Now()
	values, err := s.set.Read(ctx)

	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		d.errors[kindOf(err)]++ // any other failure is counted once, in endPeriod
	} else if err == nil && d.period == s && began.After(d.completeUntil) {
		d.completeUntil = began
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
		d.openGapLocked()
		return err
	}
	if d.inGap {
		d.gapTime += time.Since(d.completeUntil)
	}
	d.period, d.inGap, d.completeUntil = &period{set, d.carried}, false, time.Now()
	return nil
}

func (d *device) openGapLocked() {
	if !d.inGap {
		d.inGap = true
		d.gaps++
	}
}

// endPeriod stops the set, if one is running, and adds its counts to the carried totals. Even a
// failed Stop returns at least what any Read returned, so the totals never fall.
func (d *device) endPeriod(ctx context.Context) {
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
		d.logOutcome(err)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.period = nil
	if err == nil {
		d.completeUntil = began
	} else {
		d.errors[kindOf(err)]++
	}
	d.openGapLocked()
}
