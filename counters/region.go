package counters

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/regiontree"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/multi"
)

// ErrMisnested means that regions were not ended innermost first, each by the goroutine that began
// it.
var ErrMisnested = errors.New("misnested regions")

var errRegionsClosed = fmt.Errorf("the regions are %w", ErrClosed)

// RegionOptions are the settings of [EventSet.NewRegions].
type RegionOptions struct {
	// AllThreads makes a region count what the whole process does while it is open, for regions
	// that hand their work to other goroutines. By default it counts its own goroutine. In sampling
	// mode it always counts the device.
	AllThreads bool
	// Handle, if not nil, receives each call as it ends, on the goroutine that ends it.
	Handle func(RegionCall)
}

// RegionCall is one execution of a region, from [Regions.Begin] to [Regions.End].
type RegionCall struct {
	Name string
	// ID numbers the calls from 1 as they begin. Parent is the ID of the call around this one, or
	// 0.
	ID, Parent uint64
	Thread     int
	Start, End time.Time
	// Sums includes the calls nested within this one. It has no events if Err is not nil.
	Sums Sums
	Err  error
}

// Regions counts events in named, nested stretches of code, like PAPI's high-level API. A goroutine
// is locked to its OS thread while it has a region open, and each goroutine nests its own. Every
// method is safe from any goroutine. Memory grows with the number of regions, not of calls.
type Regions struct {
	options RegionOptions
	library *Library
	plan    *plan
	// perThread says that each goroutine counts in a set of its own.
	perThread bool
	// shared runs from the first Begin until Close. Without perThread, all regions read it. With
	// perThread nothing reads it: it keeps the GPUs' counters claimed while the goroutines' own
	// sets start and stop, and is nil if there are no GPU events.
	shared   *EventSet
	starting worker.Turn // a lock that is held while shared starts

	mu       sync.Mutex // covers everything below, and the frames of every regionStack
	closed   bool
	tree     *regionNode
	treeSize int
	calls    uint64
	threads  map[driver.ThreadID]*regionStack
}

// regionStack holds the open regions of one thread, outermost first.
type regionStack struct {
	thread driver.ThreadID
	set    *EventSet
	frames []frame
}

// frame is one call of a region that is still open.
type frame struct {
	node       *regionNode
	id         uint64
	outerLabel string // the thread's region label before this call, which End restores
	start      time.Time
	before     Sums // the reading at Begin
	inner      Sums // the total of the calls nested directly within this one
	innerTime  time.Duration
}

// Library returns the library that made the set.
func (s *EventSet) Library() *Library { return s.library }

// NewRegions returns regions that count the events that the set has now. They keep sums of their
// own, so the set may be stopped or running, and neither disturbs the other. Counting begins with
// the first region and lasts until [Regions.Close].
func (s *EventSet) NewRegions(options RegionOptions) *Regions {
	s.mu.Lock()
	p := s.plan
	s.mu.Unlock()
	r := &Regions{options: options, library: s.library, plan: p, starting: worker.NewTurn(), threads: map[driver.ThreadID]*regionStack{}}
	r.tree = regiontree.New[Region](maxLabel)
	onGPUs := slices.DeleteFunc(slices.Clone(p.events), func(e *event) bool { return e.DeviceKind != GPU })
	r.perThread = !options.AllThreads && (s.library.Mode() == Intercept || len(onGPUs) == 0)
	if !r.perThread {
		r.shared = s.library.newSet(p)
	} else if len(onGPUs) > 0 {
		r.shared = s.library.newSet(newPlan(onGPUs))
	}
	return r
}

// Begin opens a region within the one that the goroutine has open, if any. It waits as
// [EventSet.Read] does. After an error no region has been opened.
//
// A name is any text of up to 1 KiB. Regions nest 1,024 deep, and there may be 65,536 of them.
func (r *Regions) Begin(ctx context.Context, name string) error {
	_, err := r.begin(ctx, name)
	return err
}

func (r *Regions) begin(ctx context.Context, name string) (call uint64, err error) {
	runtime.LockOSThread()
	defer func() {
		if err != nil {
			runtime.UnlockOSThread()
			err = fmt.Errorf("beginning region %.80q: %w", name, err)
		}
	}()
	n, err := r.stackFor(name)
	if err != nil {
		return 0, err
	}
	var before Sums
	if n.set == nil {
		n.set, err = r.open(ctx, n.thread)
		if err != nil {
			return 0, err
		}
	}
	// A thread's own set starts with its outermost region, so it is still at zero.
	justStarted := r.perThread && len(n.frames) == 0
	if !justStarted {
		before, err = n.set.ReadSums(ctx)
	}
	if err == nil {
		call, err = r.push(n, name, before)
	}
	if err != nil && justStarted {
		n.set.discard(ctx)
	}
	return call, err
}

// stackFor checks that the caller may begin a region of this name, and returns its stack of open
// regions, which may be new.
func (r *Regions) stackFor(name string) (*regionStack, error) {
	id := thread.ID()
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.threads[id]
	switch {
	case r.closed:
		return nil, errRegionsClosed
	case id == 0:
		return nil, &driver.Error{Kind: ErrUnsupported, Detail: "regions need Linux"}
	case name == "" || len(name) > limits.NameBytes:
		return nil, invalid(fmt.Sprintf("the name has %d bytes", len(name)), fmt.Sprintf("use 1 to %d", limits.NameBytes))
	case n == nil:
		return &regionStack{thread: id}, nil
	case len(n.frames) == limits.RegionDepth:
		return nil, invalid(fmt.Sprintf("regions nest %d deep at most", limits.RegionDepth), "look for a Begin without its End")
	default:
		return n, nil
	}
}

// open returns the running set in which a thread's regions count.
func (r *Regions) open(ctx context.Context, id driver.ThreadID) (*EventSet, error) {
	if r.shared != nil && r.shared.State() != Running {
		if err := r.starting.Take(ctx); err != nil {
			return nil, err
		}
		err := r.shared.Start(ctx)
		r.starting.Give()
		if err != nil && !errors.Is(err, ErrRunning) {
			return nil, err
		}
	}
	if !r.perThread {
		return r.shared, nil
	}
	own := r.library.newSet(r.plan)
	return own, own.start(ctx, id)
}

func (r *Regions) push(n *regionStack, name string, before Sums) (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return 0, errRegionsClosed
	}
	parent := r.tree
	if len(n.frames) > 0 {
		parent = n.top().node
	}
	node, err := r.childLocked(parent, name)
	if err != nil {
		return 0, err
	}
	r.calls++
	r.threads[n.thread] = n
	n.frames = append(n.frames, frame{node: node, id: r.calls, outerLabel: thread.Region(n.thread), before: before, start: time.Now()})
	thread.SetRegion(n.thread, node.Path)
	return r.calls, nil
}

func (n *regionStack) top() *frame { return &n.frames[len(n.frames)-1] }

// End closes the goroutine's innermost region, which must have the given name. It waits as
// [EventSet.Read] does, so in intercept mode the region's time includes its kernels'. In sampling
// mode, wait for the kernels before calling it.
//
// After [ErrMisnested] nothing has changed. After any other error the region is closed all the
// same, and the call counts as failed.
func (r *Regions) End(ctx context.Context, name string) error {
	n := r.ownStack()
	if n == nil {
		return &driver.Error{
			Kind: ErrMisnested, Detail: fmt.Sprintf("cannot end %.80q, since this goroutine has no region open", name),
			Remedy: "end a region once, on the goroutine that began it",
		}
	}
	if inner := n.top().node.Name; inner != name {
		return &driver.Error{
			Kind: ErrMisnested, Detail: fmt.Sprintf("cannot end %.80q, since the innermost open region is %.80q", name, inner),
			Remedy: "end that first",
		}
	}
	return r.end(ctx, n)
}

// ownStack returns the caller's open regions, or nil. Only the calling goroutine changes them, so
// it may go on reading them without the mutex.
func (r *Regions) ownStack() *regionStack {
	// An unlocked goroutine could move after reading its thread ID, and find another's regions.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.threads[thread.ID()]
}

func (r *Regions) end(ctx context.Context, n *regionStack) error {
	defer runtime.UnlockOSThread()
	read := n.set.ReadSums
	if len(n.frames) == 1 && r.perThread {
		read = n.set.stop
	}
	after, err := read(ctx)
	call, wanted := r.pop(n, after, err)
	if wanted && r.options.Handle != nil {
		defer worker.Recover("the region handler", r.library.workers.Report)
		r.options.Handle(call)
	}
	return call.Err
}

// pop removes the innermost call and adds it to the totals. It returns false after Close.
func (r *Regions) pop(n *regionStack, after Sums, err error) (RegionCall, bool) {
	f := *n.top()
	call := RegionCall{Name: f.node.Name, ID: f.id, Thread: int(n.thread), Start: f.start, End: time.Now()}
	thread.SetRegion(n.thread, f.outerLabel)

	r.mu.Lock()
	defer r.mu.Unlock()
	var outer *frame
	n.frames = n.frames[:len(n.frames)-1]
	if len(n.frames) > 0 {
		outer = n.top()
		call.Parent = outer.id
	} else {
		delete(r.threads, n.thread)
	}
	if r.closed {
		err = errRegionsClosed
	}
	if err == nil {
		call.Sums, err = f.addToTotalsLocked(after, call.End.Sub(call.Start), outer)
	}
	if err != nil {
		f.node.Value.Failed++
		call.Err = fmt.Errorf("ending region %.80q: %w", call.Name, err)
	}
	return call, !r.closed
}

// addToTotalsLocked adds a call to the totals of its region and of the call around it. After an
// error it has changed neither.
func (f *frame) addToTotalsLocked(after Sums, elapsed time.Duration, outer *frame) (Sums, error) {
	var failed error
	keep := func(s Sums, err error) Sums {
		if failed == nil {
			failed = err
		}
		return s
	}
	if outer == nil {
		outer = new(frame)
	}
	region := &f.node.Value
	own := keep(after.Sub(f.before))
	inclusive := keep(region.Inclusive.Add(own))
	exclusive := keep(region.Exclusive.Add(keep(own.Sub(f.inner))))
	inner := keep(outer.inner.Add(own))
	if failed != nil {
		return Sums{}, failed
	}
	region.Calls++
	region.Time += elapsed
	region.ExclusiveTime += elapsed - f.innerTime
	region.Inclusive, region.Exclusive = inclusive, exclusive
	outer.inner, outer.innerTime = inner, outer.innerTime+elapsed
	return own, nil
}

// Do runs f as a region, and returns its error with those of the region. It runs f even if the
// region cannot begin, and ends the region even if f panics. Regions that f leaves open are ended
// too, with [ErrMisnested].
func (r *Regions) Do(ctx context.Context, name string, f func() error) (err error) {
	call, err := r.begin(ctx, name)
	if err != nil {
		return multi.Join(f(), err)
	}
	defer func() { err = multi.Join(err, r.unwind(ctx, call, name)) }()
	return f()
}

// unwind ends a call and whatever began after it.
func (r *Regions) unwind(ctx context.Context, call uint64, name string) error {
	var errs []error
	for n := r.ownStack(); n != nil && n.top().id >= call; n = r.ownStack() {
		if n.top().id == call {
			return multi.Join(append(errs, r.end(ctx, n))...)
		}
		errs = append(errs, fmt.Errorf("%w: %.80q was left open within %.80q", ErrMisnested, n.top().node.Name, name), r.end(ctx, n))
	}
	return multi.Join(append(errs, fmt.Errorf("%w: %.80q was ended within its own Do", ErrMisnested, name))...)
}

// Close stops counting, waiting five seconds at most. Regions that are still open make it return
// [ErrMisnested] and are left out of the totals. Their goroutines stay locked until they call
// [Regions.End].
func (r *Regions) Close() error {
	r.mu.Lock()
	var errs []error
	var sets []*EventSet
	if !r.closed {
		for _, id := range slices.Sorted(maps.Keys(r.threads)) {
			n := r.threads[id]
			errs = append(errs, fmt.Errorf("%w: %.200q is still open on thread %d", ErrMisnested, n.top().node.Path, id))
			sets = append(sets, n.set)
		}
	}
	r.closed = true
	r.mu.Unlock()

	if r.shared != nil {
		sets = append(sets, r.shared)
	}
	return multi.Join(append(errs, multi.Each(len(sets), func(i int) error { return sets[i].Close() }))...)
}
