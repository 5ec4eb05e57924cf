package counters

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

const (
	// closeTimeout bounds how long Close waits for work in flight.
	closeTimeout = 5 * time.Second
	// closeGrace is the further time to release what is left and join workers.
	closeGrace = time.Second
)

var errLibraryClosed = fmt.Errorf("the library is %w", ErrClosed)

// Library is the opened backends of a process, in one mode.
type Library struct {
	config   *config
	workers  *worker.Group
	backends []*backend
	closed   atomic.Bool // written under mu
	finished chan struct{}

	mu     sync.Mutex // covers active
	active map[*run]struct{}
}

// Open loads the backends. On AMD it must come before the first HIP call.
//
// A machine without a GPU is no error, since CPU events work there: adding a
// GPU event then gives ErrNoDevice. A GPU that is there but cannot be used is
// an error, unless another vendor's can. Open never falls back to package emu.
func Open(ctx context.Context, options ...Option) (*Library, error) {
	cfg, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	candidates, err := cfg.candidates()
	if err != nil {
		return nil, err
	}
	l := &Library{config: cfg, finished: make(chan struct{}), active: map[*run]struct{}{}}
	l.workers = worker.NewGroup(func(err error) {
		defer worker.Recover("the error handler", func(error) {}) // there is nobody left to tell
		cfg.onError(err)
	})

	var broken []error
	usable := false
	for _, c := range candidates {
		b := &backend{library: l, name: c.driver.Name(), kind: kindOf(c.driver), turn: worker.NewTurn()}
		l.backends = append(l.backends, b)
		if b.conn, b.err = l.connect(ctx, c.driver); b.err == nil {
			usable = usable || b.kind == GPU
			continue
		}
		b.err = fmt.Errorf("%s: %w", b.name, b.err)
		if ctx.Err() != nil {
			// Closing would wait for the very call that has run out of time.
			go l.closeUnattended()
			return nil, b.err
		}
		if c.required {
			return nil, multi.Join(b.err, l.Close())
		}
		if b.kind == GPU && !errors.Is(b.err, ErrNoDevice) {
			broken = append(broken, b.err)
		}
	}
	if !usable && broken != nil {
		return nil, multi.Join(append(broken, l.Close())...)
	}
	return l, nil
}

func (l *Library) closeUnattended() {
	if err := l.Close(); err != nil {
		l.workers.Report(err)
	}
}

func (l *Library) connect(ctx context.Context, d driver.Driver) (driver.Conn, error) {
	var conn driver.Conn
	err := l.call(ctx, "opening the driver", func() (err error) {
		conn, err = d.Open(ctx, driver.Config{Mode: l.config.mode})
		return err
	}, func() {
		if err := conn.Close(context.Background()); err != nil {
			l.workers.Report(err)
		}
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// call makes a driver call that ctx can abandon. One that nothing can cancel
// stays on the caller's thread, where a vendor that is calling us expects it.
func (l *Library) call(ctx context.Context, name string, f func() error, undo func()) error {
	switch {
	case ctx.Done() == nil:
		return worker.Guard(name, f)
	case ctx.Err() != nil:
		return worker.Why(ctx)
	default:
		return l.workers.Call(ctx, name, f, undo)
	}
}

// Mode returns the mode in which the library was opened.
func (l *Library) Mode() Mode { return l.config.mode }

// enrol notes a run that Shutdown must end. Stopped sets are not tracked, so
// one that is dropped without Close costs nothing.
func (l *Library) enrol(r *run) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return errLibraryClosed
	}
	l.active[r] = struct{}{}
	return nil
}

func (l *Library) forget(r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.active, r)
}

// Close is Shutdown with a deadline of five seconds.
func (l *Library) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return l.Shutdown(ctx)
}

// Shutdown refuses new work, stops the running sets, releases the counters and
// joins every worker. If ctx ends first, it takes at most one more second to
// let go of what it can, and the error says what it had to abandon.
//
// It may be called again, and then only waits for the first call to end. On the
// nil Library of a failed Open it does nothing.
func (l *Library) Shutdown(ctx context.Context) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	again := l.closed.Swap(true)
	runs := slices.Collect(maps.Keys(l.active))
	l.mu.Unlock()
	if again {
		return l.awaitShutdown(ctx)
	}
	defer close(l.finished)

	grace, cancel := withGrace(ctx)
	defer cancel()
	stopping := multi.Each(len(runs), func(i int) error { return runs[i].set.halt(ctx) })
	closing := multi.Each(len(l.backends), func(i int) error { return l.backends[i].close(ctx, grace) })
	return multi.Join(stopping, closing, l.workers.Join(grace))
}

func (l *Library) awaitShutdown(ctx context.Context) error {
	select {
	case <-l.finished:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-l.finished:
		return nil
	default:
		return worker.Why(ctx)
	}
}

// withGrace returns a context that ends closeGrace after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		timer := time.NewTimer(closeGrace)
		defer timer.Stop()
		select {
		case <-timer.C:
			cancel(context.Cause(ctx))
		case <-grace.Done():
		}
	})
	return grace, func() { stop(); cancel(nil) }
}
