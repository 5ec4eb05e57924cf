package worker

import "context"

// Turn is a lock whose wait takes a context. Send on it to take it in a select.
type Turn chan struct{}

// NewTurn returns a Turn that is free.
func NewTurn() Turn { return make(Turn, 1) }

// Take waits for the turn. A free turn is taken even if ctx has ended.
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

// Give frees the turn. Any goroutine may call it.
func (t Turn) Give() { <-t }
