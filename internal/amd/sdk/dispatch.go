//go:build linux && amd64

package sdk

import (
	"os"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// Observer is told of one GPU's dispatches. Its methods are called on any thread, hold up the GPU
// while they run, and must not call HIP.
type Observer interface {
	// Dispatched is called before the kernel reaches the GPU. It returns the config to count it
	// with, or 0 for none, and a token that the SDK passes to Recorded.
	Dispatched(d Dispatch) (Config, uint64)
	// Completed says that the dispatch with this ID has run.
	Completed(id uint64)
	// Recorded gives a dispatch's counter values, which are valid only during the call. It may be
	// called after [GPU.Release].
	Recorded(d Dispatch, records []Record, token uint64)
	// Failed is called with [Tool.Err] when that is set.
	Failed(err error)
}

func (t *Tool) setUpDispatch(c configurer) (err error) {
	if err := trace(c, t.tracing, tracingCodeObject, kernelSymbolRegister); err != nil {
		return err
	}
	t.counting, err = c.newContext()
	if err != nil {
		return err
	}
	if err := trace(c, t.counting, tracingKernelDispatch, kernelDispatchComplete); err != nil {
		return err
	}
	return c.configure("rocprofiler_configure_callback_dispatch_counting_service", t.counting,
		callback(callbacks.dispatch), callbackData(0), callback(callbacks.record), callbackData(0))
}

var errTaken = &driver.Error{
	Kind: driver.ErrBusy, Detail: "another open library in this process is counting on the device",
	Remedy: "stop its sets first, or make both sets from one library",
}

// startDispatch starts the context that counts dispatches, which is never stopped. It must be
// called before HSA has made any queue, because starting or stopping it later can hang the GPU.
//
// Each start and stop makes the GPU's queues wait for the kernels that the SDK believes are
// running. A kernel that is just being submitted is waited for, yet is itself queued behind that
// wait. One that is just finishing is waited for twice. No callback comes at a time that would let
// us avoid both.
func (t *Tool) startDispatch() {
	if err := t.start(t.counting); err != nil {
		t.dispatchErr.Store(&err)
	}
}

// Observe sends the GPU's dispatches to o until [GPU.Release].
func (g *GPU) Observe(o Observer) error {
	if err := g.tool.dispatchErr.Load(); err != nil {
		return *err
	}
	if !g.observer.CompareAndSwap(nil, &o) {
		return errTaken
	}
	// A later failure reaches o through Failed, so only an earlier one needs checking.
	err := g.tool.Err()
	if err != nil {
		g.Release()
	}
	return err
}

// Release stops sending dispatches to the observer. It does not wait for kernels.
func (g *GPU) Release() { g.observer.Store(nil) }

func (t *Tool) observer(agent uint64) Observer {
	for _, g := range t.GPUs {
		if o := g.observer.Load(); o != nil && g.id == agent {
			return *o
		}
	}
	return nil
}

func (t *Tool) dispatchCompleted(info *DispatchInfo) {
	if t.completionThread.Load() == 0 {
		t.completionThread.Store(int32(thread.ID()))
	}
	if o := t.observer(info.Agent); o != nil {
		o.Completed(info.ID)
	}
}

// DirectDispatch reports whether HIP submits a kernel to the GPU on the thread that launches it,
// rather than on a helper thread. It parses the variable in the same way as HIP.
var DirectDispatch = sync.OnceValue(func() bool {
	value, set := os.LookupEnv("AMD_DIRECT_DISPATCH")
	number, _ := strconv.Atoi(value)
	return !set || value == "true" || number != 0
})

// Launcher returns the thread that launched the kernel, when it is called from
// [Observer.Dispatched]. It returns 0 if the callback is known to be on another thread. That is so
// without [DirectDispatch], and when HSA's own thread submits kernels that did not fit into a full
// queue.
func (t *Tool) Launcher() driver.ThreadID {
	if id := thread.ID(); DirectDispatch() && int32(id) != t.completionThread.Load() {
		return id
	}
	return 0
}
