// Package worker runs the goroutines of a library, so that closing it can join
// every one and name those that it has to abandon.
package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Group is a set of goroutines with one context.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	report func(error)

	mu      sync.Mutex // covers the fields below
	next    uint64
	running map[uint64]string
	idle    chan struct{} // closed when running becomes empty
}

// NewGroup returns a group that tells report of a worker's panic.
func NewGroup(report func(error)) *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, report: report, running: map[uint64]string{}}
}

// Report passes on a failure that no caller is waiting for.
func (g *Group) Report(err error) { g.report(err) }

// Go runs f on a new goroutine. Its context ends when Join is called.
func (g *Group) Go(name string, f func(ctx context.Context)) {
	g.mu.Lock()
	if len(g.running) == 0 {
		g.idle = make(chan struct{})
	}
	g.next++
	id := g.next
	g.running[id] = name
	g.mu.Unlock()

	go func() {
		defer g.done(id)
		defer Recover(name, g.report)
		f(g.ctx)
	}()
}

func (g *Group) done(id uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.running, id)
	if len(g.running) == 0 {
		close(g.idle)
	}
}

// Call runs f on a worker and returns its error or its panic. If ctx ends first
// it returns at once, and f goes on. If f then succeeds, undo is called, unless
// it is nil.
func (g *Group) Call(ctx context.Context, name string, f func() error, undo func()) error {
	result, left := make(chan error), make(chan struct{})
	g.Go(name, func(context.Context) {
		err := Guard(name, f)
		select {
		case result <- err:
		case <-left:
			if err == nil && undo != nil {
				undo()
			}
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		close(left)
		return fmt.Errorf("%s: %w", name, Why(ctx))
	}
}

// Join tells the workers to end and waits for them. If ctx ends first, the
// error names those that are left.
func (g *Group) Join(ctx context.Context) error {
	g.cancel()
	g.mu.Lock()
	idle := g.idle
	g.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.running) == 0 || ctx.Err() == nil {
		return nil
	}
	names := slices.Compact(slices.Sorted(maps.Values(g.running)))
	return fmt.Errorf("abandoned workers that did not return (%s): %w", strings.Join(names, "; "), Why(ctx))
}

// Why is the error of an ended context. It matches both ctx.Err and the cause.
func Why(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if err == cause { //nolint:errorlint // identity is the question: was a separate cause given?
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}
