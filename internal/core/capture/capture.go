// Package capture is the process-wide record of open graph captures.
//
// While a capture is open, many vendor calls from any thread invalidate it.
// Asking whether one is open and then calling is a race, so such a call is made
// between Enter and Leave, and Begin waits for the calls in progress.
package capture

import (
	"context"
	"sync"
	"time"
)

// ID names a capture by the stream that began it.
type ID struct {
	Backend string
	Stream  uint64
	// Scope tells apart streams that share a handle: the thread, for a
	// per-thread default stream.
	Scope uint64
}

var (
	epoch = time.Now()

	mu      sync.Mutex // covers everything below
	quiet   = sync.NewCond(&mu)
	open    = map[ID]struct{}{}
	calls   int           // calls between Enter and Leave
	ended   chan struct{} // closed when the last open capture ends
	since   time.Duration // when the first of the open captures began
	stopped time.Duration // time spent in captures that have ended
	spells  uint64        // times that the last open capture has ended
)

// Begin records a capture and waits for the guarded calls in progress. Call it
// before the vendor begins capturing, and never between Enter and Leave.
//
// It returns false if the capture was already on record. If the vendor then
// refuses to begin, call End only when Begin returned true.
func Begin(id ID) bool {
	mu.Lock()
	defer mu.Unlock()
	_, known := open[id]
	if len(open) == 0 {
		ended = make(chan struct{})
		since = time.Since(epoch)
	}
	open[id] = struct{}{}
	for calls > 0 {
		quiet.Wait()
	}
	return !known
}

// End clears a capture once the vendor has ended it, in success or in failure.
// It ignores a capture that is not on record.
func End(id ID) {
	mu.Lock()
	defer mu.Unlock()
	if _, known := open[id]; !known {
		return
	}
	delete(open, id)
	if len(open) == 0 {
		stopped += time.Since(epoch) - since
		spells++
		close(ended)
	}
}

// Enter returns false if a capture is open. Otherwise none can begin until
// Leave is called.
func Enter() bool {
	mu.Lock()
	defer mu.Unlock()
	if len(open) > 0 {
		return false
	}
	calls++
	return true
}

// Leave ends what a successful Enter began.
func Leave() {
	mu.Lock()
	defer mu.Unlock()
	if calls--; calls == 0 {
		quiet.Broadcast()
	}
}

// Active reports whether a capture is open. The answer can be outdated at once,
// so it is no substitute for Enter.
func Active() bool {
	mu.Lock()
	defer mu.Unlock()
	return len(open) > 0
}

// Wait returns when the captures that are open have ended, or ctx has. Another
// may have begun by then.
func Wait(ctx context.Context) error {
	mu.Lock()
	done, active := ended, len(open) > 0
	mu.Unlock()
	if !active {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Spells counts the times that the last open capture has ended.
func Spells() uint64 {
	mu.Lock()
	defer mu.Unlock()
	return spells
}

// Clock is a monotonic clock that stands still while a capture is open.
func Clock() time.Duration {
	mu.Lock()
	defer mu.Unlock()
	if len(open) > 0 {
		return since - stopped
	}
	return time.Since(epoch) - stopped
}
