package account

import (
	"context"
	"sync"
	"time"
)

// KernelWait tells apart the two kinds of time that a barrier takes. While one of the caller's
// kernels runs, the caller is waiting for its own work. All the rest, such as collecting the counts
// or waiting for another thread's kernels, is wavecount's overhead.
//
// A caller that wants to know passes it in the context, with [WithKernelWait]. Several barriers may
// report to it, even at once, and time that they share is counted once.
type KernelWait struct {
	mu      sync.Mutex // covers the fields below
	waiting int
	total   time.Duration
	last    time.Time // when Add was last called
}

type kernelWaitKey struct{}

// WithKernelWait returns a context whose barriers report to the returned [KernelWait].
func WithKernelWait(ctx context.Context) (context.Context, *KernelWait) {
	k := new(KernelWait)
	return context.WithValue(ctx, kernelWaitKey{}, k), k
}

// KernelWaitOf returns the [KernelWait] of a context, or nil if it has none.
func KernelWaitOf(ctx context.Context) *KernelWait {
	k, _ := ctx.Value(kernelWaitKey{}).(*KernelWait)
	return k
}

// Add changes the number of barriers that are waiting for a running kernel of the caller's. Each
// barrier also adds 0 once it has looked for such kernels. On a nil KernelWait it does nothing.
func (k *KernelWait) Add(barriers int) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if k.waiting > 0 {
		k.total += now.Sub(k.last)
	}
	k.waiting += barriers
	k.last = now
}

// Result returns for how long the barriers waited for running kernels, and when they knew that the
// last had ended. That time is zero if no barrier has reported, as in sampling mode.
func (k *KernelWait) Result() (waited time.Duration, ended time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.total, k.last
}
