//go:build linux && amd64

package inject

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/amd/sdk"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/nvidia/cuda"
)

// Guest serves a Request inside the measured process. Its methods are called
// from C, so none panics. A nil Guest does nothing.
type Guest struct {
	request Request
	journal *journal
	host    Host

	mu       sync.Mutex // covers the rest
	lib      *counters.Library
	meter    *Meter
	finished bool
}

// Host is what only C can do for a Guest.
type Host struct {
	// Environ returns the environment as it is now.
	Environ func() []string
	// AtExit arranges for Finish to run before the exit handlers that exist so far.
	AtExit func()
	// FlagHandlers keeps the program's signal handlers off Go's stacks.
	FlagHandlers func()
}

// Enter reads the request in the host's environment.
func Enter(host Host) (g *Guest) {
	defer worker.Recover("entering the process", complain)
	env := host.Environ()
	request, err := parseRequest(lookup(env, requestVariable))
	if err != nil {
		complain(err)
		return nil
	}
	adopt(env)
	journal, err := newJournal(request.Journals)
	if err != nil {
		complain(fmt.Errorf("%w; either wavecount stat has ended, or it is on another node and should run under the launcher, not around it", err))
		return nil
	}
	host.AtExit()
	return &Guest{request: request, journal: journal, host: host}
}

// selfAssigned matches the variables that matter to us and that programs set
// for themselves.
var selfAssigned = regexp.MustCompile(`^(\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|RANK|WORLD_SIZE)$`)

// adopt shows Go the values that those variables have now.
func adopt(env []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if !selfAssigned.MatchString(name) {
			continue
		}
		if known, set := os.LookupEnv(name); !set || known != value {
			_ = os.Setenv(name, value) // it came from an environment, so it is valid
		}
	}
}

// AttachCUDA is called inside cuInit, and has counting begin at the first launch.
func (g *Guest) AttachCUDA() {
	if g == nil || g.request.Backend != cudaBackend {
		return
	}
	g.try(func() error { return cuda.BeforeFirstLaunch(g.begin) })
}

// ForkMark returns a path. A forked child that uses a GPU cannot be counted, and
// says so by making a file of that path and its process number.
func (g *Guest) ForkMark() string {
	if g == nil {
		return ""
	}
	return g.journal.path + forkMark
}

// AttachROCm is called by rocprofiler-sdk, and has counting begin once HIP is
// up. It returns what rocprofiler_configure must. The C function forked is called
// if HIP comes up in a forked child.
func (g *Guest) AttachROCm(forked uintptr) (result uintptr) {
	if g == nil || g.request.Backend != rocmBackend {
		return 0
	}
	g.try(func() (err error) {
		result, err = sdk.Host(counters.Intercept, func() {
			// The SDK may have loaded us before main.
			g.host.FlagHandlers()
			adopt(g.host.Environ())
			g.begin()
		}, forked)
		return err
	})
	return result
}

// try runs a step whose failure spoils the counts, and never the program.
func (g *Guest) try(step func() error) {
	if err := worker.Guard("libwavecount", step); err != nil {
		g.request.Refused(err, g.journal.add)
	}
}

// begin runs on the program's thread, ahead of its first launch.
func (g *Guest) begin() {
	// The runtime and the profiler have added exit handlers by the end of this,
	// and ours must run while they are still alive.
	defer g.host.AtExit()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.finished {
		return
	}
	g.journal.add(Entry{Began: true})
	g.try(func() (err error) {
		// A context that cannot end keeps the vendor's calls on this thread.
		ctx := context.Background()
		g.lib, err = counters.Open(ctx,
			counters.WithBackend(g.request.Backend), counters.WithMode(counters.Intercept), counters.WithKeepWarm(0),
			// One range may stay open for as long as the program runs, and the exit
			// has a deadline of its own. Every other failure reaches the result.
			counters.WithWatchdog(0), counters.WithErrorHandler(func(error) {}))
		if err == nil {
			g.meter, err = Start(ctx, g.lib, g.request, g.journal.add)
		}
		return err
	})
	if g.meter != nil && g.request.Backend == cudaBackend {
		g.catchUpAfter(minCatchUpPeriod)
	}
}

// minCatchUpPeriod is the least time between the Reads of catchUpAfter.
const minCatchUpPeriod = time.Second

// catchUpAfter gives the meter something to save on NVIDIA, where counts arrive
// only at a Read. It takes about a hundredth of the program's time at most.
func (g *Guest) catchUpAfter(wait time.Duration) {
	time.AfterFunc(wait, func() {
		defer worker.Recover("waiting for an idle GPU", complain)
		g.mu.Lock()
		defer g.mu.Unlock()
		if !g.finished {
			_ = cuda.WhenIdle(g.catchUp) // without it, only a killed program loses more
		}
	})
}

func (g *Guest) catchUp() {
	began := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.finished {
		g.meter.catchUp()
		g.catchUpAfter(max(100*time.Since(began), minCatchUpPeriod))
	}
}

// Finish waits for the kernels that still run, and writes the results.
func (g *Guest) Finish() {
	if g == nil {
		return
	}
	defer worker.Recover("the exit handler", complain)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.finished = true
	if g.meter != nil {
		g.meter.Stop()
	}
	g.journal.add(Entry{End: true})
	if g.lib != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = g.lib.Shutdown(ctx) // what cannot be released goes with the process
	}
}
