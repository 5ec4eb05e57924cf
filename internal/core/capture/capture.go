// Package capture keeps the process-wide list of open graph captures.
//
// During a capture, a program's launches are recorded into a graph instead of being run, and many
// vendor calls from any thread would invalidate that graph. Asking whether a capture is open and
// then making such a call is a race. So the call is made between [Enter] and [Leave], and [Begin]
// waits for the calls that are in progress.
package capture

import (
	"context"
	"sync"
	"time"

	"github.com/wavecount/wavecount/internal/core/worker"
)

// ID identifies a capture by the stream (the GPU's queue of work) on which it began.
type ID struct {
	Backend string
	Stream  uint64
	// Scope tells apart streams that share a handle. Every thread's own default stream has the
	// same handle, so for those it is the thread's ID.
	Scope uint64
}

var (
	origin = time.Now() // the zero of Clock

	mu        sync.Mutex // covers everything below
	open      = map[ID]struct{}{}
	calls     int // the calls between Enter and Leave
	callsDone = sync.NewCond(&mu)
	pausedAt  time.Duration // when the list last ceased to be empty
	pausedFor time.Duration // for how long the list was not empty before that
	emptied   uint64        // how often the list has become empty
	onEmptied worker.Cond
)

// Begin adds a capture to the list, and waits for the calls between [Enter] and [Leave]. Call it
// before the vendor begins capturing, and never from within such a call.
//
// It returns false if the capture was listed already. If the vendor then refuses to begin, call
// [End] only if Begin returned true.
func Begin(id ID) bool {
	mu.Lock()
	defer mu.Unlock()
	_, known := open[id]
	if len(open) == 0 {
		pausedAt = time.Since(origin)
	}
	open[id] = struct{}{}
	for calls > 0 {
		callsDone.Wait()
	}
	return !known
}

// End takes a capture off the list once the vendor has ended it, successfully or not. It ignores a
// capture that is not listed.
func End(id ID) {
	mu.Lock()
	defer mu.Unlock()
	_, known := open[id]
	delete(open, id)
	if known && len(open) == 0 {
		pausedFor += time.Since(origin) - pausedAt
		emptied++
		onEmptied.BroadcastLocked()
	}
}

// Enter returns false if a capture is open. Otherwise no capture can begin until [Leave] is called.
func Enter() bool {
	mu.Lock()
	defer mu.Unlock()
	if len(open) > 0 {
		return false
	}
	calls++
	return true
}

// Leave lets captures begin again after an [Enter] that returned true.
func Leave() {
	mu.Lock()
	defer mu.Unlock()
	calls--
	if calls == 0 {
		callsDone.Broadcast()
	}
}

// Active reports whether a capture is open. The answer can be outdated at once, so it is no
// substitute for [Enter].
func Active() bool {
	mu.Lock()
	defer mu.Unlock()
	return len(open) > 0
}

// Generation returns a number that rises whenever the last open capture ends.
func Generation() uint64 {
	mu.Lock()
	defer mu.Unlock()
	return emptied
}

// WaitPast waits until [Generation] has risen past the given value, and reports whether it has. It
// returns false if ctx ends first, or if no capture is open whose end it could wait for.
func WaitPast(ctx context.Context, generation uint64) bool {
	mu.Lock()
	defer mu.Unlock()
	err := onEmptied.WaitLocked(ctx, &mu, func() bool { return emptied > generation || len(open) == 0 })
	return err == nil && emptied > generation
}

// Clock is a monotonic clock that stands still while a capture is open.
func Clock() time.Duration {
	mu.Lock()
	defer mu.Unlock()
	if len(open) > 0 {
		return pausedAt - pausedFor
	}
	return time.Since(origin) - pausedFor
}
