package worker

import (
	"context"
	"time"
)

// Grace is how long a call may go on after its context has ended, if it has something left to do
// that must not be skipped, such as releasing the counters or taking a series' last point. The
// public packages promise this figure in their documentation.
const Grace = time.Second

// WithGrace returns a context that ends [Grace] after ctx does. If ctx has ended already, the time
// counts from now.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(Grace, func() { cancel(context.Cause(ctx)) })
	})
	return grace, func() { stop(); cancel(nil) }
}

// Call is [Group.Call] for a caller that has no group, so nothing will wait for an f that was
// abandoned. If ctx can never end, f runs on the caller's goroutine.
func Call(ctx context.Context, name string, f func() error, undo func()) error {
	if ctx.Done() == nil {
		return Guard(name, f)
	}
	return NewGroup(func(error) {}).Call(ctx, name, f, undo)
}

// Await waits until done is closed or ctx ends. If both have happened, it succeeds.
func Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return Why(ctx)
	}
}
