// Package claim decides when a device's counters are claimed and released, for
// both modes. The first set to start claims them, later ones share the claim,
// and it ends some time after the last has stopped.
package claim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// patience bounds Leave's wait for a release, which may be queued behind the
// very vendor call that the watchdog has given up on.
const patience = 5 * time.Second

// ErrUnsettled is how Release says that work must drain first.
var ErrUnsettled = errors.New("work is still in flight")

// Settings are what a library decides for each of its devices.
type Settings struct {
	// Name names the device in errors, as in "cuda device 0".
	Name    string
	Workers *worker.Group
	// KeepWarm is how long the claim outlives the last set.
	KeepWarm time.Duration
	// Watchdog is how long work may make no progress. Zero means for ever.
	Watchdog time.Duration
	// LostAfter is how long a record may trail a synchronize and flush.
	LostAfter time.Duration
}

// Claim is the mode's side of a Hold.
type Claim struct {
	// Release lets the counters go, if they are claimed. It has the turn.
	Release func(ctx context.Context) error
	// Settle waits for what made Release return ErrUnsettled.
	Settle func(ctx context.Context) error
}

// Hold counts the users of one device and lets one driver call run at a time.
type Hold struct {
	Settings
	claim Claim
	turn  worker.Turn

	mu     sync.Mutex // covers the fields below
	users  int
	closed bool
	cancel context.CancelFunc // calls off the release that is planned
}

// New returns the hold on a device that is not yet claimed.
func New(settings Settings, claim Claim) *Hold {
	return &Hold{Settings: settings, claim: claim, turn: worker.NewTurn(), cancel: func() {}}
}

// Do runs a driver call on a worker, with the turn, and returns its error. It
// gives up with an error when ctx ends, or with nil when enough is closed. A
// call that has begun then goes on, and keeps the turn until it returns.
func (h *Hold) Do(ctx context.Context, enough <-chan struct{}, what string, call func(context.Context) error) error {
	select {
	case h.turn <- struct{}{}:
	case <-enough:
		return nil
	case <-ctx.Done():
		return worker.Why(ctx)
	}
	name := what + " on " + h.Name
	result := make(chan error, 1)
	h.Workers.Go(name, func(ctx context.Context) {
		defer h.turn.Give()
		result <- worker.Guard(name, func() error { return call(ctx) })
	})
	select {
	case err := <-result:
		return err
	case <-enough:
		return nil
	case <-ctx.Done():
		return worker.Why(ctx)
	}
}

// Join adds a user and runs admit as a driver call. Leave must follow, whatever
// Join returns.
func (h *Hold) Join(ctx context.Context, admit func(context.Context) error) error {
	h.mu.Lock()
	h.users++
	closed := h.closed
	if !closed {
		h.cancel()
	}
	h.mu.Unlock()
	if closed {
		return driver.ErrClosed
	}
	return h.Do(ctx, nil, "start", admit)
}

// Leave removes a user. After the last, it releases the counters: in a while
// if warm, or else now. A release that has to wait for work in flight, for a
// graph capture, or longer than ctx or patience allow goes on in the
// background, and is no error.
func (h *Hold) Leave(ctx context.Context, warm bool) error {
	h.mu.Lock()
	if h.users--; h.users > 0 || h.closed {
		h.mu.Unlock()
		return nil
	}
	var delay time.Duration
	if warm {
		delay = h.KeepWarm
	}
	called, cancel := context.WithCancel(context.Background())
	h.cancel = cancel
	first, left := make(chan error), make(chan struct{})
	h.Workers.Go("release of "+h.Name, func(context.Context) {
		defer cancel()
		tell := func(err error) {
			select {
			case first <- err:
			case <-left:
				if err != nil {
					h.Workers.Report(err)
				}
			}
		}
		tell(h.releaseAfter(called, delay, func() { tell(nil) }))
	})
	h.mu.Unlock()

	defer close(left)
	if delay > 0 {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return nil
	}
}

// releaseAfter is the planned release. Being called off is no error.
func (h *Hold) releaseAfter(called context.Context, delay time.Duration, deferred func()) error {
	if delay > 0 {
		timer := time.NewTimer(delay)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-called.Done():
		}
	}
	var err error
	if called.Err() == nil {
		err = h.release(called, deferred)
	}
	if called.Err() != nil {
		err = nil
	}
	return err
}

// release lets the counters go as soon as that is safe, unless a user joins.
func (h *Hold) release(ctx context.Context, deferred func()) error {
	for {
		spells := capture.Spells()
		err := h.Do(ctx, nil, "release", func(ctx context.Context) error {
			h.mu.Lock()
			wanted := h.users > 0 && !h.closed
			h.mu.Unlock()
			if wanted {
				return nil
			}
			// A release that is abandoned must still go through.
			return h.claim.Release(context.WithoutCancel(ctx))
		})
		if errors.Is(err, ErrUnsettled) {
			deferred()
			if err = h.claim.Settle(ctx); err == nil {
				continue
			}
		}
		if errors.Is(err, driver.ErrCaptureActive) {
			deferred()
			// A capture that is not on record gives nothing to wait for.
			if capture.Wait(ctx) == nil && capture.Spells() != spells {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("releasing %s: %w", h.Name, err)
		}
		return nil
	}
}

// Close refuses new users and releases the counters, whoever still uses them.
// CloseAgain must follow an error.
func (h *Hold) Close(ctx context.Context) error {
	h.mu.Lock()
	h.closed = true
	h.cancel()
	h.mu.Unlock()
	return h.release(ctx, func() {})
}

// CloseAgain is the last attempt after a Close that returned first. If a graph
// capture or a vendor call is still in the way, it leaves behind a goroutine
// that releases the counters afterwards, or nobody could ever claim them again.
func (h *Hold) CloseAgain(ctx context.Context, first error) error {
	if !heldUp(first) {
		return first
	}
	err := h.release(ctx, func() {})
	if heldUp(err) {
		orphan := &Hold{Settings: h.Settings, claim: h.claim, turn: h.turn}
		orphan.Workers = worker.NewGroup(h.Workers.Report)
		go func() {
			if err := orphan.release(context.Background(), func() {}); err != nil {
				h.Workers.Report(err)
			}
		}()
	}
	return err
}

// heldUp tells a release that could not be made yet from one that failed.
func heldUp(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, driver.ErrCaptureActive)
}
