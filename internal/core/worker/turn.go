package worker

import "context"

// Turn is a lock whose wait takes a context. To lock it in a select statement, send on it.
type Turn chan struct{}

// NewTurn returns a [Turn] that is unlocked.
func NewTurn() Turn { return make(Turn, 1) }

// Take locks t, waiting until ctx ends at most. If t is unlocked, it succeeds even after that.
func (t Turn) Take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	default:
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return Why(ctx)
	}
}

// Give unlocks t. It need not be called by the goroutine that locked it.
func (t Turn) Give() { <-t }
