//go:build linux && amd64

package sdk

import (
	"context"
	"os"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/multi"
)

// Observer is told of one GPU's kernels, in batches and on any goroutine. Its methods must not call
// HIP or the methods of the GPU. Failed and Flags may be called at any time, and the others are
// called one at a time.
type Observer interface {
	// Launched is called once for each kernel, with all but the launch's Layout filled in. If it
	// returns a ticket, either Dispatched or Dropped follows.
	Launched(launch driver.Launch) driver.Ticket
	// Dispatched says that the SDK has given the kernel an ID, and counts it with a config, unless
	// that is 0. The config is one from [GPU.CountWith], but maybe not the newest.
	Dispatched(ticket driver.Ticket, id uint64, config Config)
	// Dropped says that the SDK will never see the kernel.
	Dropped(ticket driver.Ticket)
	// Completed says that the dispatch with this ID has run.
	Completed(id uint64)
	// Recorded gives a dispatch's counter values. Its arguments are valid only during the call.
	Recorded(d *Dispatch, records []Record)
	// Failed is called with [Tool.Err] when that is set.
	Failed(err error)

	// Flags says what must be known of each launch. A change takes effect at [GPU.CatchUp].
	Flags() driver.Flags
	// Awaited reports whether a reader is waiting, in which case nothing is left to collect in a
	// batch. Call [GPU.Hurry] when it becomes true.
	Awaited() bool
}

func (t *Tool) setUpDispatch(c configurer) (err error) {
	if err := trace(c, t.tracing, traceGuardEntry, tracingCodeObject, kernelSymbolRegister); err != nil {
		return err
	}
	if err := trace(c, t.tracing, stubs.complete, tracingKernelDispatch, kernelDispatchComplete); err != nil {
		return err
	}
	t.counting, err = c.newContext()
	if err != nil {
		return err
	}
	return c.configure("rocprofiler_configure_callback_dispatch_counting_service", t.counting,
		callback(stubs.dispatch), callbackData(0), callback(stubs.record), callbackData(0))
}

var errTaken = &driver.Error{
	Kind: driver.ErrBusy, Detail: "another open library in this process is counting on the device",
	Remedy: "stop its sets first, or make both sets from one library",
}

// Observe tells o of the GPU's kernels until [GPU.Release]. On ROCm 7, if no GPU is observed yet,
// it first waits until no kernel is running on any GPU.
func (g *GPU) Observe(ctx context.Context, o Observer) error {
	t := g.tool.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.addUserLocked(ctx)
	if err == nil {
		err = g.setObserverLocked(o)
	}
	if err != nil {
		return multi.Join(err, t.removeUserLocked())
	}
	return nil
}

func (g *GPU) setObserverLocked(o Observer) error {
	t := g.tool.tracker
	t.drainLocked() // what is in the log by now is not for o
	if !g.observer.CompareAndSwap(nil, &o) {
		return errTaken
	}
	// A later failure reaches o through Failed, so only an earlier one needs checking.
	err := g.tool.Err()
	if err == nil && !t.serializing {
		err = errExiting
	}
	if err != nil {
		g.observer.Store(nil)
	}
	return err
}

var errExiting = &driver.Error{Kind: driver.ErrClosed, Detail: "rocprofiler-sdk is shutting down, because the process is exiting"}

// CountWith sets the config that the GPU's kernels are counted with from now on, or none if it is
// 0.
func (g *GPU) CountWith(config Config) { g.counting.config.Store(uint64(config)) }

// CatchUp tells the observer of every kernel whose launch call has returned, and of all that the
// SDK has reported so far. It does not wait for the GPU.
func (g *GPU) CatchUp() {
	t := g.tool.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	defer worker.Recover("the handling of a launch", g.tool.fail)
	o := g.observerNow()
	if o == nil {
		return
	}
	// The queues come first. A kernel that has left one is then sure to be found in the log.
	t.found = t.found[:0]
	for _, q := range g.queues {
		t.found = q.examineLocked(t.found)
	}
	t.drainLocked()
	for i := range t.found {
		t.offerLocked(&t.found[i], o)
	}
}

// Hurry has the present batch passed on at once.
func (g *GPU) Hurry() { g.tool.tracker.wake() }

// Release stops telling the observer of kernels. On ROCm 7, if no other GPU is observed, it also
// ends the serializing of kernels. It waits only briefly for running kernels, and leaves that to
// the background if they go on.
func (g *GPU) Release() error {
	t := g.tool.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	g.CountWith(0)
	g.observer.Store(nil)
	for _, q := range g.queues {
		q.forgetTicketsLocked()
	}
	t.drainLocked() // which also chooses the launches' path anew
	return t.removeUserLocked()
}

// observerNow returns the GPU's observer, or nil.
func (g *GPU) observerNow() Observer {
	if o := g.observer.Load(); o != nil {
		return *o
	}
	return nil
}

func (t *Tool) observer(agent uint64) Observer {
	for _, g := range t.GPUs {
		if g.id == agent {
			return g.observerNow()
		}
	}
	return nil
}

// DirectDispatch reports whether HIP writes a kernel to its queue on the thread that launches it,
// rather than on a helper thread. It parses the variable in the same way as HIP.
var DirectDispatch = sync.OnceValue(func() bool {
	value, set := os.LookupEnv("AMD_DIRECT_DISPATCH")
	number, _ := strconv.Atoi(value)
	return !set || value == "true" || number != 0
})
