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

// closeTimeout bounds how long Close waits for work in flight.
const closeTimeout = 5 * time.Second

var errLibraryClosed = fmt.Errorf("the library is %w", ErrClosed)

// Library holds the backends that a process has opened, all in one [Mode].
type Library struct {
	config   *config
	workers  *worker.Group
	backends []*backend
	closed   atomic.Bool   // written only while mu is held
	finished chan struct{} // closed when the first Shutdown returns

	mu     sync.Mutex // covers active
	active map[*run]struct{}
}

// Open loads the backends. On AMD it must come before the first call into HIP, AMD's GPU runtime.
//
// Open succeeds on a machine without a GPU, since CPU events work there, and adding a GPU event
// then gives [ErrNoDevice]. It fails if a GPU is there but cannot be used, unless another vendor's
// GPU can. Open never falls back to the software GPU.
func Open(ctx context.Context, options ...Option) (*Library, error) {
	cfg, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	drivers, required, err := cfg.driversToOpen()
	if err != nil {
		return nil, err
	}
	l := &Library{config: cfg, finished: make(chan struct{}), active: map[*run]struct{}{}}
	l.workers = worker.NewGroup(func(err error) {
		defer worker.Recover("the error handler", func(error) {}) // its panic has nowhere to be reported
		cfg.onError(err)
	})

	var broken []error
	usable := false
	for i, d := range drivers {
		b := &backend{library: l, name: d.Name(), kind: kindOf(d), turn: worker.NewTurn()}
		l.backends = append(l.backends, b)
		b.conn, b.err = l.connect(ctx, d)
		if b.err == nil {
			usable = usable || b.kind == GPU
			continue
		}
		b.err = fmt.Errorf("%s: %w", b.name, b.err)
		if ctx.Err() != nil || i < required {
			return nil, multi.Join(b.err, l.undoOpen(ctx))
		}
		if b.kind == GPU && !errors.Is(b.err, ErrNoDevice) {
			broken = append(broken, b.err)
		}
	}
	if !usable && broken != nil {
		return nil, multi.Join(append(broken, l.undoOpen(ctx))...)
	}
	return l, nil
}

// undoOpen closes a library that Open will not return. If ctx ends first, that goes on in the
// background. It needs a group of its own, because Close waits for the library's workers.
func (l *Library) undoOpen(ctx context.Context) error {
	return worker.NewGroup(l.workers.Report).Finish(ctx, "closing the library", l.Close)
}

// report passes a failure that no caller is waiting for to the error handler. It ignores nil.
func (l *Library) report(err error) {
	if err != nil {
		l.workers.Report(err)
	}
}

func (l *Library) connect(ctx context.Context, d driver.Driver) (driver.Conn, error) {
	var conn driver.Conn
	err := l.call(ctx, "opening the driver", func() (err error) {
		conn, err = d.Open(ctx, driver.Config{Mode: l.config.mode})
		return err
	}, func() { l.report(conn.Close(context.Background())) })
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// call runs the driver call f on another goroutine and gives up on it when ctx ends. If f then
// still succeeds, undo is called. If ctx can never end, f runs on the caller's thread instead,
// because the caller may be a vendor's callback, and the vendor expects calls on that thread.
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

// track registers a running set, so that Shutdown can stop it. Stopped sets are not tracked, so the
// garbage collector frees one that is dropped without Close.
func (l *Library) track(r *run) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return errLibraryClosed
	}
	l.active[r] = struct{}{}
	return nil
}

func (l *Library) untrack(r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.active, r)
}

// Close is [Library.Shutdown] with a deadline of five seconds.
func (l *Library) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return l.Shutdown(ctx)
}

// Shutdown refuses new work, stops the running sets, releases the counters and waits for the
// library's goroutines. If ctx ends first, it takes at most one more second to release what it can,
// and the error says what it had to abandon.
//
// It may be called again, and then only waits for the first call to end. On the nil Library that a
// failed [Open] returns, it does nothing.
func (l *Library) Shutdown(ctx context.Context) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	again := l.closed.Swap(true)
	runs := slices.Collect(maps.Keys(l.active))
	l.mu.Unlock()
	if again {
		return worker.Await(ctx, l.finished)
	}
	defer close(l.finished)

	grace, cancel := worker.WithGrace(ctx)
	defer cancel()
	stopping := multi.Each(len(runs), func(i int) error { return runs[i].set.stopIfRunning(ctx) })
	closing := multi.Each(len(l.backends), func(i int) error { return l.backends[i].close(ctx, grace) })
	return multi.Join(stopping, closing, l.workers.Join(grace))
}
