//go:build linux && amd64

package rocsdk

import (
	"os"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/thread"
)

// Observer hears of one GPU's dispatches, from any thread. Its methods hold up
// the GPU while they run, and must not call HIP, Observe or Release.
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
	if t.counting, err = t.createContext(); err != nil {
		return err
	}
	// Completions are traced in the counting context, to cost nothing while it is off.
	if err := t.trace(t.counting, tracingKernelDispatch, kernelDispatchComplete); err != nil {
		return err
	}
	return t.call("configure_callback_dispatch_counting_service", t.counting, callbacks().dispatch, 0, callbacks().record, 0)
}

var errTaken = &driver.Error{
	Kind: driver.ErrBusy, Detail: "another open library in this process is counting on the device",
	Remedy: "stop its sets first, or make both sets from one library",
}

// Observe sends the GPU's dispatches to o until Release. While any GPU is
// observed, the SDK runs the kernels of every GPU one at a time.
func (g *GPU) Observe(o Observer) error {
	t := g.tool
	t.switching.Lock()
	defer t.switching.Unlock()
	if !g.observer.CompareAndSwap(nil, &o) {
		return errTaken
	}
	// A failure from here on reaches o by itself.
	err := t.Err()
	if err == nil && !t.active {
		err = t.call("start_context", t.counting)
		t.active = err == nil
	}
	if err != nil {
		g.observer.Store(nil)
		return err
	}
	t.observed++
	return nil
}

// Release ends what Observe began. It does not wait for kernels. Stopping the
// context under a counted kernel can hang its queue, so the stop is then put
// off until the last such kernel has ended.
func (g *GPU) Release() error {
	t := g.tool
	t.switching.Lock()
	defer t.switching.Unlock()
	if g.observer.Swap(nil) == nil {
		return nil
	}
	t.observed--
	return t.stopIfIdle()
}

// stopIfIdle needs the switching lock.
func (t *Tool) stopIfIdle() error {
	if !t.active || t.observed > 0 || !t.running.emptyOrWatch() {
		return nil
	}
	t.active = false
	return t.stop(t.counting)
}

// ended takes a dispatch out of the running set.
func (t *Tool) ended(id uint64) {
	if !t.running.remove(id) {
		return
	}
	// The context cannot be stopped from one of its callbacks.
	go func() {
		t.switching.Lock()
		defer t.switching.Unlock()
		if err := t.stopIfIdle(); err != nil {
			t.fail(err)
		}
	}()
}

// runningSet holds the dispatches that were given a config and have not ended.
type runningSet struct {
	mu      sync.Mutex // covers the rest
	ids     map[uint64]struct{}
	watched bool
}

func (r *runningSet) add(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ids == nil {
		r.ids = map[uint64]struct{}{}
	}
	r.ids[id] = struct{}{}
}

// emptyOrWatch reports whether the set is empty. If it is not, the remove that
// empties it will return true.
func (r *runningSet) emptyOrWatch() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched = len(r.ids) > 0
	return !r.watched
}

func (r *runningSet) remove(id uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.ids, id)
	emptied := r.watched && len(r.ids) == 0
	r.watched = r.watched && !emptied
	return emptied
}

// stop stops a context, which the SDK may have done already on its way out.
func (t *Tool) stop(context uintptr) error {
	if code := status(t.raw("stop_context", context)); code != statusContextNotFound {
		return t.check("stop_context", code)
	}
	return nil
}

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
	t.ended(info.ID)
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
