package worker

import (
	"context"
	"sync"
)

// Cond is a condition variable whose wait takes a context. One mutex covers the Cond and the state
// that its waiters look at. The zero value is ready to use.
type Cond struct {
	changed chan struct{} // nil unless somebody has waited since the last broadcast
}

// BroadcastLocked makes every waiter look at the state again. It is nearly free if nobody waits.
func (c *Cond) BroadcastLocked() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// WaitLocked returns nil as soon as done returns true, or else the error of ctx when that ends. It
// calls done with mu held, and unlocks mu while it waits.
func (c *Cond) WaitLocked(ctx context.Context, mu *sync.Mutex, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return Why(ctx)
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	return nil
}
