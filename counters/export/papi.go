package export

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result/record"
)

// PAPI is regions that are set up as PAPI's high-level API sets up its own.
type PAPI struct {
	*counters.Regions
	close func() error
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
	set, err := papiEvents(lib)
	if err != nil {
		return nil, multi.Join(err, lib.Close())
	}
	file, err := record.NewRankFile(set, os.Getenv("PAPI_OUTPUT_DIRECTORY"))
	if err != nil {
		return nil, multi.Join(fmt.Errorf("PAPI_OUTPUT_DIRECTORY: %w", err), lib.Close())
	}
	return &PAPI{file.Regions, sync.OnceValue(func() error {
		path, err := file.Close()
		if path != "" && os.Getenv("PAPI_REPORT") != "" {
			err = multi.Join(err, printFile(path))
		}
		return multi.Join(err, lib.Close())
	})}, nil
}

// Close stops counting, writes the file and closes the library. A program must
// call it, since Go runs nothing at exit. Later calls return the same error.
func (p *PAPI) Close() error { return p.close() }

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
