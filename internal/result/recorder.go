package result

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/text/safetext"
	"github.com/wavecount/wavecount/sample"
)

// RowBuffer is how many rows may wait for the disk.
const RowBuffer = 1 << 14

// Options says what a Recorder writes, and where.
type Options struct {
	// Dir is made if need be. A rank of a parallel job writes to a subfolder.
	Dir string
	// Kernels asks for per-kernel rows. Its Handle may be nil.
	Kernels *counters.KernelOptions
	// Interval, if not 0, is the step of the trace's counter tracks.
	Interval time.Duration
	// Regions are the settings of Recorder.Regions.
	Regions counters.RegionOptions

	// Shared gives the process a new subfolder, so that any number can write to
	// one Dir. They should then have the same Job, from NewJob.
	Shared bool
	Job    string
	// Run and Pass count from 1, and 0 means 1.
	Run, Pass int
	// Program names what is measured, if that is not this process.
	Program string
	// Missing is what the set is known to lack. It makes the results incomplete.
	Missing error
}

// Recorder counts with a set and writes a result folder. Rows and slices stream
// to hidden files, which Stop puts in place. Every method is safe from any goroutine.
type Recorder struct {
	set     *counters.EventSet
	dir     string
	events  []counters.Event
	columns columns
	regions *counters.Regions
	rowsOn  bool
	// endSeries returns once the counter tracks are complete.
	endSeries func() error
	stopping  atomic.Bool

	checkpoints struct {
		sync.Mutex // covers these, and is held while one is written; it comes before mu
		totals     []Number
		written    []byte
	}

	mu      sync.Mutex // covers everything below
	stopped bool
	summary Summary
	files   [4]*atomicfile.File // in the order of fileNames
	trace   *trace
	rows    *rowWriter
	profile Profile
	calls   callLog
	kernels map[kernelKey]*kernelSums
	failure error
}

// fileNames ends with the summary, by which readers know that the rest is there.
var fileNames = [...]string{ProfileFile, TraceFile, RowsFile, RegionsFile}

type kernelKey struct {
	name, backend string
	device        int
}

type kernelSums struct {
	Kernel
	order int
	sums  counters.Sums
}

func newSummary(c columns) Summary {
	host, _ := os.Hostname() // it only labels the files
	s := Summary{
		Version: Version, Job: NewJob(), Host: safetext.Clean(host), PID: os.Getpid(), Program: safetext.Clean(filepath.Base(programPath())),
		Run: 1, Pass: 1, Start: time.Now(), Mode: c.mode, Events: c.events,
	}
	if rank, size, ok := Rank(); ok {
		s.Rank, s.Ranks = &rank, size
	}
	return s
}

func (s *Summary) identify(o Options) {
	s.Job, s.Run, s.Pass = cmp.Or(o.Job, s.Job), max(o.Run, 1), max(o.Pass, 1)
	s.Program = cmp.Or(safetext.Clean(o.Program), s.Program)
}

// finish fills in what is known only at the end.
func (s *Summary) finish(regions *counters.Regions, c columns, failure error) {
	s.End = time.Now()
	if failure != nil {
		s.Error = safetext.Clean(failure.Error())
	}
	for _, r := range regions.Totals() {
		s.Regions = append(s.Regions, Region{
			Name: safetext.Clean(r.Name), Depth: r.Depth, Calls: r.Calls, Failed: r.Failed, Time: r.Time, ExclusiveTime: r.ExclusiveTime,
			Inclusive: c.numbers(r.Inclusive.Values()), Exclusive: c.numbers(r.Exclusive.Values()),
		})
	}
}

// Start starts a stopped set and records it. It replaces the set's kernel
// options, and Stop clears them. After an error the set is stopped.
func Start(ctx context.Context, set *counters.EventSet, o Options) (*Recorder, error) {
	if o.Interval < 0 {
		return nil, fmt.Errorf("%w: the interval %v is negative", counters.ErrInvalidArgument, o.Interval)
	}
	r := &Recorder{set: set, events: set.Events(), kernels: map[kernelKey]*kernelSums{}, rowsOn: o.Kernels != nil, failure: o.Missing}
	r.columns = newColumns(set)
	r.summary = newSummary(r.columns)
	r.summary.identify(o)

	if err := set.RecordKernels(r.kernelOptions(o.Kernels)); err != nil {
		return nil, err
	}
	err := r.create(o)
	if err == nil {
		err = set.Start(ctx)
	}
	if err != nil {
		r.release()
		if o.Shared && r.dir != "" {
			_ = os.Remove(r.dir)
		}
		return nil, err
	}
	handle := o.Regions.Handle
	o.Regions.Handle = func(call counters.RegionCall) {
		r.record(func() {
			r.trace.region(call)
			r.calls.add(call)
		})
		if handle != nil {
			handle(call)
		}
	}
	r.regions, r.endSeries = set.NewRegions(o.Regions), r.startSeries(o.Interval)
	return r, nil
}

func (r *Recorder) kernelOptions(given *counters.KernelOptions) *counters.KernelOptions {
	if given == nil {
		return nil
	}
	o, handle := *given, given.Handle
	r.summary.Filtered = o.Include != nil || o.Exclude != nil || len(o.Iterations) > 0
	o.Buffer = cmp.Or(o.Buffer, RowBuffer)
	o.Handle = func(k counters.Kernel) {
		// First, so that a row that its panic drops is in no file.
		if handle != nil {
			handle(k)
		}
		r.record(func() { r.addKernel(&k) })
	}
	return &o
}

func (r *Recorder) create(o Options) (err error) {
	if r.dir, err = makeFolder(o.Dir, &r.summary, o.Shared); err != nil {
		return err
	}
	for i, name := range fileNames {
		if r.files[i], err = atomicfile.Create(filepath.Join(r.dir, name)); err != nil {
			return err
		}
	}
	r.trace, r.rows = newTrace(r.files[1].Writer, &r.summary), newRowWriter(r.files[2].Writer, r.summary.PID)
	return nil
}

// release gives the set back, and removes the files that are not in place.
func (r *Recorder) release() {
	_ = r.set.RecordKernels(nil) // it fails only if the set was closed or started again
	for _, f := range r.files {
		if f != nil {
			f.Discard()
		}
	}
}

// record runs f under the mutex, unless the files are finished.
func (r *Recorder) record(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		f()
	}
}

func (r *Recorder) addKernel(k *counters.Kernel) {
	name, values := KernelName(k), k.Sums.Values()
	r.rows.add(k, name, values, r.columns)
	r.trace.kernel(k, name, values, r.columns)
	r.profile.add(k, name)

	key := kernelKey{name, k.Backend, k.Device}
	total := r.kernels[key]
	if total == nil {
		total = &kernelSums{Kernel: Kernel{Name: key.name, Graph: k.Graph}, order: len(r.kernels)}
		r.kernels[key] = total
	}
	total.Launches++
	if !k.Start.IsZero() {
		total.Time += max(k.End.Sub(k.Start), 0)
	}
	total.HostTimed = total.HostTimed || k.HostTimed
	if sums, err := total.sums.Add(k.Sums); err != nil {
		r.failure = err
	} else {
		total.sums = sums
	}
}

// startSeries feeds the counter tracks from the set itself, so that their steps
// add up to its totals.
func (r *Recorder) startSeries(interval time.Duration) (end func() error) {
	if interval == 0 {
		return func() error { return nil }
	}
	var last, step counters.Sums
	cut := func(ctx context.Context) error {
		now, err := r.set.ReadSums(ctx)
		if err != nil {
			return err
		}
		if step, err = now.Sub(last); err != nil {
			step = now // the program has reset the set
		}
		last = now
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		defer close(done)
		for span, err := range sample.Series(ctx, interval, time.Second, cut) {
			if err != nil {
				done <- fmt.Errorf("the counter tracks end early: %w", err)
				return
			}
			r.record(func() {
				for _, v := range step.Values() {
					r.trace.sample(deviceName(v.Event().Backend, v.Event().Device), r.columns.counter(v), span.Start, NumberOf(v))
				}
			})
		}
	}()
	return func() error {
		cancel()
		return <-done
	}
}

// Regions returns the regions that go into the files. Stop closes them.
func (r *Recorder) Regions() *counters.Regions { return r.regions }

// AddSlice adds a slice to the trace. After Stop it does nothing.
func (r *Recorder) AddSlice(s Slice) { r.record(func() { r.trace.slice(s) }) }

// AddSample sets a counter track of the trace from a time on.
func (r *Recorder) AddSample(group, track string, at time.Time, value float64) {
	r.record(func() { r.trace.sample(group, track, at, Real(value)) })
}

var errStopped = fmt.Errorf("the recorder has stopped: %w", counters.ErrNotRunning)

// Stop stops the set, returns what its Stop does, and puts the four files in
// place. If counting failed, they hold what was counted and say what failed. If
// any cannot be written, none replaces an earlier one.
func (r *Recorder) Stop(ctx context.Context) ([]counters.Value, error) {
	if r.stopping.Swap(true) {
		return nil, errStopped
	}
	defer r.release()
	values, err := r.set.Stop(ctx)
	if errors.Is(err, counters.ErrNotRunning) {
		values, err = r.set.Read(ctx) // the program stopped the set itself
	}
	// A failure of the set is also the series', and is told once.
	err = multi.Join(cmp.Or(err, r.endSeries()), r.regions.Close())

	r.checkpoints.Lock() // none may land on top of the final summary
	defer r.checkpoints.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	err = multi.Join(err, r.failure)
	s := &r.summary
	s.finish(r.regions, r.columns, err)
	if values != nil {
		s.Totals = r.columns.numbers(values)
	}
	if err != nil && !anyCounted(s.Totals) {
		s.Totals = r.checkpoints.totals // zeros would pass for a measurement
	}
	s.Kernels = r.kernelTotals()
	if s.RowBytes = r.rows.written; r.rowsOn {
		s.DroppedRows = r.set.DroppedKernels()
	}
	return values, multi.Join(err, r.write())
}

// kernelTotals needs the mutex.
func (r *Recorder) kernelTotals() []Kernel {
	kernels := make([]Kernel, len(r.kernels))
	for _, k := range r.kernels {
		k.Values = r.columns.numbers(k.sums.Values())
		kernels[k.order] = k.Kernel
	}
	return kernels
}

func (r *Recorder) write() error {
	s := &r.summary
	var comments []string
	if s.DroppedRows > 0 {
		comments = append(comments, fmt.Sprintf("%d launches were dropped", s.DroppedRows))
	}
	if s.Error != "" {
		comments = append(comments, "incomplete: "+s.Error)
	}
	r.trace.finish()
	err := r.profile.Write(r.files[0], r.events, s.Start, s.End, comments...)
	if err == nil {
		err = writePAPI(r.files[3], s, &r.calls, r.columns)
	}
	if err != nil {
		return fmt.Errorf("writing the results in %s: %w", r.dir, err)
	}
	return atomicfile.Commit(r.files[:]...)
}
