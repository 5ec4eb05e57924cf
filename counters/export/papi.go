package export

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result/record"
)

// PAPI is regions that are set up as PAPI's high-level API sets up its own.
type PAPI struct {
	*counters.Regions
	lib  *counters.Library
	file *record.RankFile

	closing atomic.Bool
	closed  chan struct{} // It is closed when the first Shutdown has set err.
	err     error
}

// OpenPAPI opens the library with the given options, and returns regions that
// count the comma-separated PAPI_EVENTS. Without that variable they count
// gpu:::waves or, on a machine without a GPU, perf:::task-clock.
//
// Close writes papi_hl_output/rank_NNNNNN.json in PAPI_OUTPUT_DIRECTORY, or in
// the working directory, and prints it too if PAPI_REPORT is set. An earlier
// run's file moves to a dated folder beside it.
func OpenPAPI(ctx context.Context, options ...counters.Option) (*PAPI, error) {
	lib, err := counters.Open(ctx, options...)
	if err != nil {
		return nil, err
	}
	// Looking events up takes no context, so it is done on a goroutine that can be abandoned.
	p := &PAPI{lib: lib, closed: make(chan struct{})}
	err = worker.Call(ctx, "setting up the regions", func() error {
		if err := p.setUp(ctx); err != nil {
			return multi.Join(err, lib.Close())
		}
		return nil
	}, func() { _ = lib.Close() }) // No caller is left to hear of a failure.
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *PAPI) setUp(ctx context.Context) error {
	set, err := papiEvents(p.lib)
	if err != nil {
		return err
	}
	p.file, err = record.NewRankFile(ctx, set, os.Getenv("PAPI_OUTPUT_DIRECTORY"))
	if err != nil {
		return fmt.Errorf("PAPI_OUTPUT_DIRECTORY: %w", err)
	}
	p.Regions = p.file.Regions
	return nil
}

// Close is [PAPI.Shutdown] with a deadline of five seconds. A program must call
// one of the two, since Go runs nothing at exit.
func (p *PAPI) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), record.CloseTimeout)
	defer cancel()
	return p.Shutdown(ctx)
}

// Shutdown stops counting, writes the file and closes the library. If ctx ends
// first, it still writes the file, and takes at most one more second to release
// the counters. Later calls wait for the first, and return the same error.
func (p *PAPI) Shutdown(ctx context.Context) error {
	if !p.closing.Swap(true) {
		defer close(p.closed)
		path, err := p.file.Close(ctx)
		if path != "" && os.Getenv("PAPI_REPORT") != "" {
			err = multi.Join(err, printFile(path))
		}
		p.err = multi.Join(err, p.lib.Shutdown(ctx))
		return p.err
	}
	if err := worker.Await(ctx, p.closed); err != nil {
		return err
	}
	return p.err
}

func papiEvents(lib *counters.Library) (*counters.EventSet, error) {
	names := splitEvents(os.Getenv("PAPI_EVENTS"))
	if names == nil {
		for _, b := range lib.Backends() {
			if b.Err == nil && b.Kind == counters.GPU {
				return lib.NewEventSet("gpu:::waves")
			}
		}
		return lib.NewEventSet("perf:::task-clock")
	}
	instant := map[int]bool{}
	for i, name := range names {
		name, instant[i] = strings.CutSuffix(name, "=instant")
		names[i] = strings.TrimSuffix(name, "=delta")
	}
	set, err := lib.NewEventSet(names...)
	if err != nil {
		return nil, fmt.Errorf("PAPI_EVENTS: %w", err)
	}
	// PAPI's users add =instant to a ratio, to keep PAPI from subtracting two readings of it. Our
	// ratios are right without that, but a count has no instant value to give.
	for i, e := range set.Events() {
		if instant[i] && e.Additive {
			return nil, fmt.Errorf("PAPI_EVENTS: %w: %s is a count, which has no instant value; remove =instant", counters.ErrUnsupported, e.Name)
		}
	}
	return set, nil
}

func printFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(os.Stdout, f)
	return err
}
