package activity

import (
	"runtime"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// Owner identifies the code that an [Activity] belongs to. A goroutine that is locked to its OS
// thread is known by that thread. Any other can move between threads, and is known by its own
// number. A field that is 0 has not been looked up.
type Owner struct {
	Thread    driver.ThreadID
	Goroutine uint64
}

// Goroutine returns the calling goroutine as an [Owner]. It takes some microseconds, because Go
// gives a goroutine's number only in the first line of a stack trace: "goroutine 7 [running]".
func Goroutine() Owner {
	var trace [32]byte
	runtime.Stack(trace[:], false)
	var number uint64
	for _, c := range trace[len("goroutine "):] {
		if c < '0' || c > '9' {
			break
		}
		number = number*10 + uint64(c-'0')
	}
	return Owner{Goroutine: number}
}

// eachActivity calls f, with the registry's mutex held, for every open activity of the caller. The
// owner o holds what is known of the caller so far. The rest is looked up only if some activity
// could match it.
func (o Owner) eachActivity(f func(*Activity)) {
	if o.Goroutine == 0 && ofGoroutines.Load() > 0 {
		o.Goroutine = Goroutine().Goroutine
	}
	if o.Thread == 0 && ofThreads.Load() > 0 {
		// Without the lock the caller could move, and the thread could pass to an activity's owner.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		o.Thread = thread.ID()
	}
	mu.Lock()
	defer mu.Unlock()
	for _, key := range [...]Owner{{Thread: o.Thread}, {Goroutine: o.Goroutine}} {
		for _, a := range open[key] {
			f(a)
		}
	}
}
