//go:build linux && amd64

package sdk

import (
	"context"
	"errors"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// While the context that counts dispatches is started, the SDK runs the kernels of each GPU one at
// a time, even those that are not counted. Starting or stopping it makes the queues wait for the
// kernels that the SDK believes to be running, and that can hang the GPU. A kernel that is just
// being submitted is waited for, yet is itself queued behind the wait. One that is just finishing
// is waited for twice. And the SDK may free the signal of such a wait while a queue still has to
// look at it.
//
// So the context is switched only while the tracker is settled: every kernel has completed, and
// HSA's event thread has returned from the last one's handler. To get there, new launches are held
// back. ROCm 6 can hang even then, so there the context is started before the first queue, and
// stays on.

// A running kernel may be waiting for a launch that we hold back, and we cannot tell that from a
// slow kernel. So launches are let through whenever no kernel has completed for a while. The next
// attempt comes once those kernels have ended, and is more patient.
const (
	patienceToStart = 100 * time.Millisecond
	// The launches that are let through here are still serialized, so this gives in later.
	patienceToStop = 2 * time.Second
	patienceFactor = 4
	// Rather than become more patient than this, the switch waits for a moment when no kernel runs.
	mostPatience = 10 * time.Second
	// stopWait is how long the release of the last GPU waits for the switch. It must be less than the
	// time that the core allows a release once the caller's context has ended.
	stopWait = worker.Grace / 2
)

// SerializesForGood reports whether kernels run one at a time until the process ends, in intercept
// mode, and not only while a GPU is observed.
func (l *library) SerializesForGood() bool { return l.version.major == 0 }

var errNeverIdle = &driver.Error{
	Kind: driver.ErrStalled, Detail: "counting can begin only when no kernel is running on any GPU, and one does not end",
	Remedy: "start the set before that kernel is launched, or count in sampling mode",
}

// addUserLocked starts the context, unless it is started. It may release the mutex meanwhile.
// removeUserLocked must follow, even after an error.
func (t *tracker) addUserLocked(ctx context.Context) error {
	t.users++
	t.adjustReaderLocked()
	t.changed.BroadcastLocked()
	if t.serializing || t.tool.SerializesForGood() {
		return t.startErr
	}
	ctx, cancel := context.WithTimeoutCause(ctx, watchdog.DefaultTimeout, errNeverIdle)
	defer cancel()
	t.beginSwitchLocked()
	return t.switchLocked(ctx, true, patienceToStart)
}

// removeUserLocked stops the context after its last user. If a kernel keeps that from happening
// soon, it happens in the background. It may release the mutex meanwhile.
func (t *tracker) removeUserLocked() (err error) {
	t.users--
	defer t.adjustReaderLocked()
	if t.users > 0 || !t.serializing || t.tool.SerializesForGood() {
		return nil
	}
	// From here on, a new launch is not serialized unless the switch runs out of patience.
	t.beginSwitchLocked()
	stopped := make(chan error, 1)
	go func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		stopped <- t.switchLocked(context.Background(), false, patienceToStop)
	}()

	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case err = <-stopped:
	case <-time.After(stopWait):
	}
	return err
}

// beginSwitchLocked holds launches back. switchLocked must follow.
func (t *tracker) beginSwitchLocked() {
	t.switches++
	t.holdLocked()
}

// holdLocked makes new launches wait until letGoLocked is called.
func (t *tracker) holdLocked() {
	t.holds++
	if t.holds == 1 {
		t.resume = make(chan struct{})
	}
	t.chooseLaunchPathLocked()
	t.wake()
}

func (t *tracker) letGoLocked() {
	t.holds--
	if t.holds == 0 {
		close(t.resume)
		t.resume = nil
	}
	t.chooseLaunchPathLocked()
}

// errNoProgress ends one attempt to switch.
var errNoProgress = errors.New("no kernel has completed for a while")

// switchLocked starts or stops the context, unless that ceases to be needed first. It releases
// the mutex while it waits.
func (t *tracker) switchLocked(ctx context.Context, on bool, patience time.Duration) error {
	defer func() {
		t.switches--
		t.adjustReaderLocked()
	}()
	// After a fault or during exit, kernels may never complete.
	needless := func() bool {
		return t.serializing == on || on != (t.users > 0) || t.tool.Err() != nil || shared.exiting.Load() != 0
	}
	for waitsForPause := false; ; {
		err := t.attemptLocked(ctx, on, patience, needless)
		t.letGoLocked()
		if !errors.Is(err, errNoProgress) {
			return err
		}

		ready := t.runningKernelsEndedLocked()
		patience *= patienceFactor
		waitsForPause = waitsForPause || patience > mostPatience
		if waitsForPause {
			ready, patience = t.idleLocked, patienceToStart
		}
		if err := t.changed.WaitLocked(ctx, &t.mu, func() bool { return needless() || ready() }); err != nil {
			return err
		}
		t.holdLocked()
	}
}

// attemptLocked waits for the tracker to settle, and then switches. It has to begin again if a
// launch that was already under way when the hold began is submitted in between.
func (t *tracker) attemptLocked(ctx context.Context, on bool, patience time.Duration, needless func() bool) (err error) {
	t.drainLocked()
	for err == nil && !needless() {
		switch fences := t.fences; {
		case !t.idleLocked():
			completions := t.completions
			err = t.awaitLocked(ctx, patience, func() bool { return needless() || t.completions != completions || t.idleLocked() })
		case !t.settled:
			if err = t.sendFence(); err == nil {
				err = t.awaitLocked(ctx, patience, func() bool { return needless() || t.fences != fences })
			}
		case len(t.queues) == 0: // nothing can be submitted before addQueue gets the mutex
			err = t.setContextLocked(on)
		default:
			// With this mutex held, every kernel that has reached the SDK is in the log, and no other can
			// reach it.
			shared.submitMutex.hold(func() {
				t.drainLocked()
				shared.exitMutex.hold(func() {
					if t.settled && !needless() {
						err = t.setContextLocked(on)
					}
				})
			})
		}
	}
	return err
}

// awaitLocked waits until done returns true. It returns errNoProgress if that takes too long.
func (t *tracker) awaitLocked(ctx context.Context, patience time.Duration, done func() bool) error {
	limited, cancel := context.WithTimeoutCause(ctx, patience, errNoProgress)
	defer cancel()
	err := t.changed.WaitLocked(limited, &t.mu, done)
	if err == nil {
		return nil
	}
	// It may be the reader of the log that was slow, and not the GPU.
	t.drainLocked()
	if ctx.Err() == nil && done() {
		return nil
	}
	return err
}

func (t *tracker) setContextLocked(on bool) error {
	change := t.tool.stop
	if on {
		change = t.tool.start
	}
	if err := change(t.tool.counting); err != nil {
		return err
	}
	t.serializing = on
	t.changed.BroadcastLocked()
	return nil
}

// idleLocked reports whether every kernel that has reached the SDK has completed.
func (t *tracker) idleLocked() bool {
	for _, q := range t.queues {
		if q.completed < q.submitted {
			return false
		}
	}
	return true
}

func (t *tracker) fencedLocked() {
	t.fences++
	t.settled = t.idleLocked()
}

// runningKernelsEndedLocked returns a function that reports whether the kernels which are running
// now have all completed.
func (t *tracker) runningKernelsEndedLocked() func() bool {
	submitted := map[*queue]uint64{}
	for _, q := range t.queues {
		submitted[q] = q.submitted
	}
	return func() bool {
		for q, count := range submitted {
			if q.completed < count {
				return false
			}
		}
		return true
	}
}
