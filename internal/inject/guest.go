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

	mu       sync.Mutex // Covers the rest.
	lib      *counters.Library
	meter    *Meter
	finished bool
}

// Host holds the services that a [Guest] needs from the C side of libwavecount.
type Host struct {
	// Environ returns libc's environment as it is now. Go's own is a copy from its start.
	Environ func() []string
	// AtExit arranges for Finish to run before the exit handlers that exist so far.
	AtExit func()
	// FlagHandlers adds SA_ONSTACK to the program's signal handlers, which keeps them off the
	// small stacks of goroutines.
	FlagHandlers func()
}

// Enter reads the request in the program's environment and begins the journal. If it cannot, it
// prints why and returns nil.
func Enter(host Host) (g *Guest) {
	defer worker.Recover("entering the process", complain)
	env := host.Environ()
	request, err := parseRequest(lookup(env, requestVariable))
	if err != nil {
		complain(err)
		return nil
	}
	copyVariables(env)
	journal, err := newJournal(request.Journals)
	if err != nil {
		complain(fmt.Errorf("%w; either wavecount stat has ended, or it is on another node and should run under the launcher, not around it", err))
		return nil
	}
	host.AtExit()
	request.ID = journal.id
	return &Guest{request: request, journal: journal, host: host}
}

// selfAssigned matches the variables that affect counting and that programs often set themselves.
var selfAssigned = regexp.MustCompile(`^(\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|RANK|WORLD_SIZE)$`)

// copyVariables brings Go's copy of the selfAssigned variables up to date.
func copyVariables(env []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if !selfAssigned.MatchString(name) {
			continue
		}
		if known, set := os.LookupEnv(name); !set || known != value {
			_ = os.Setenv(name, value) // It came from an environment, so it is valid.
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

// ForkMark returns the beginning of a path. A forked child that uses a GPU cannot be counted, and
// says so by making a file whose name is this path followed by its process number.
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
			// The SDK may have loaded us before main, which has since set its handlers and variables.
			g.host.FlagHandlers()
			copyVariables(g.host.Environ())
			g.begin()
		}, forked)
		return err
	})
	return result
}

// try runs a step, and writes its error or its panic to the journal so that the program goes on.
func (g *Guest) try(step func() error) {
	if err := worker.Guard("libwavecount", step); err != nil {
		g.journal.add(Failure(err))
	}
}

// begin starts counting. It runs on the program's thread, ahead of its first launch.
func (g *Guest) begin() {
	// Exit handlers run newest first. The vendor's libraries add theirs during this function, and
	// ours must run before those shut the libraries down, so it is added again afterwards.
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
			// The watchdog is off because one range of launches may stay open for as long as the
			// program runs. No error handler is needed, since every failure also reaches the meter.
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

// catchUpAfter arranges a Read for the first moment after the wait at which the GPU is idle. On
// NVIDIA counts arrive only at a Read, so without one the meter's checkpoints would stay empty.
// The waits are chosen so that these Reads take at most about a hundredth of the program's time.
func (g *Guest) catchUpAfter(wait time.Duration) {
	time.AfterFunc(wait, func() {
		defer worker.Recover("waiting for an idle GPU", complain)
		g.mu.Lock()
		defer g.mu.Unlock()
		if !g.finished {
			_ = cuda.WhenIdle(g.catchUp) // If this fails, only a program that is killed loses counts.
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
		_ = g.lib.Shutdown(ctx) // The process is ending, which releases whatever this cannot.
	}
}
