//go:build linux && amd64

package sdk

import (
	"os"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// Observer hears of one GPU's dispatches, from any thread. Its methods hold up
// the GPU while they run, and must not call HIP.
type Observer interface {
	// Dispatched comes before the kernel reaches the GPU. It returns the config
	// to count it with, or 0, and a token for Recorded.
	Dispatched(d Dispatch) (Config, uint64)
	// Completed says that the dispatch with this ID has run.
	Completed(id uint64)
	// Recorded may come after Release. The records last only for the call.
	Recorded(d Dispatch, records []Record, token uint64)
	// Failed passes on the Tool's Err.
	Failed(err error)
}

func (t *Tool) setUpDispatch(tracing uintptr) (err error) {
	if err := t.trace(tracing, tracingCodeObject, kernelSymbolRegister); err != nil {
		return err
	}
	if t.counting, err = t.Get("rocprofiler_create_context"); err != nil {
		return err
	}
	if err := t.trace(t.counting, tracingKernelDispatch, kernelDispatchComplete); err != nil {
		return err
	}
	return t.Call("rocprofiler_configure_callback_dispatch_counting_service", t.counting, callbacks.dispatch, 0, callbacks.record, 0)
}

var errTaken = &driver.Error{
	Kind: driver.ErrBusy, Detail: "another open library in this process is counting on the device",
	Remedy: "stop its sets first, or make both sets from one library",
}

// startDispatch starts the dispatch context for good. It must come before the
// runtime has any queue.
//
// The context's every start and stop puts a barrier in the queues, which waits for
// the kernels that the SDK counts as being in flight. A kernel that is just being
// submitted is among those and also goes behind the barrier, and one that is just
// being retired is waited for twice. Either hangs the GPU, and no callback comes
// early or late enough to keep them out of the way.
func (t *Tool) startDispatch() {
	if err := t.start(t.counting); err != nil {
		t.dispatchErr.Store(&err)
	}
}

// Observe sends the GPU's dispatches to o until Release.
func (g *GPU) Observe(o Observer) error {
	if err := g.tool.dispatchErr.Load(); err != nil {
		return *err
	}
	if !g.observer.CompareAndSwap(nil, &o) {
		return errTaken
	}
	// A failure from here on reaches o by itself.
	err := g.tool.Err()
	if err != nil {
		g.Release()
	}
	return err
}

// Release ends what Observe began. It does not wait for kernels.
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
	if t.eventThread.Load() == 0 {
		t.eventThread.Store(int32(thread.ID()))
	}
	if o := t.observer(info.Agent); o != nil {
		o.Completed(info.ID)
	}
}

// DirectDispatch reports whether HIP submits a kernel from the thread that
// launches it. It reads the setting as HIP does.
var DirectDispatch = sync.OnceValue(func() bool {
	value, set := os.LookupEnv("AMD_DIRECT_DISPATCH")
	number, _ := strconv.Atoi(value)
	return !set || value == "true" || number != 0
})

// Launcher returns the thread that launched the kernel, when called from
// Observer.Dispatched. It returns 0 where the calling thread is known to be
// another: without direct dispatch, and when the runtime's event thread submits
// the overflow of a full queue.
func (t *Tool) Launcher() driver.ThreadID {
	if id := thread.ID(); DirectDispatch() && int32(id) != t.eventThread.Load() {
		return id
	}
	return 0
}
