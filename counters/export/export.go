// Package export writes what package counters measures in formats that other
// tools read: pprof, Perfetto, rocprofv3's CSV and PAPI's region JSON.
//
// [Record] writes all four to a folder, which `wavecount report` reads.
// [Handler] serves profiles of a running program, and [OpenPAPI] counts regions
// as PAPI's environment variables say.
//
// In every file, control characters and invalid bytes in names appear as Go
// escapes, such as \n and \xff.
package export

import (
	"context"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/number"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/record"
)

// Options says what [Record] writes beside the totals and the regions.
type Options struct {
	// Kernels asks for a row for each launch, and needs intercept mode. Its
	// Handle may be nil. Set Stacks for a profile by call site.
	Kernels *counters.KernelOptions
	// Interval, if not 0, is the step of the trace's counter tracks.
	Interval time.Duration
	// Regions are the settings of [Recorder.Regions].
	Regions counters.RegionOptions
}

// Recorder is a recording in progress. It streams to the disk, so its memory
// does not grow with the launches. Every method is safe from any goroutine.
type Recorder struct {
	recorder *record.Recorder
}

// Record starts a stopped set and records it until [Recorder.Stop], which writes
// counters.pb.gz, trace.json, counter_collection.csv and regions.json in dir.
// Under a launcher such as mpirun, srun or torchrun, each rank writes to a subfolder
// of its own. The files of an earlier run of the same program are replaced. If other
// processes use dir too, the files of all but one of them end up in subfolders.
//
// The set may be read meanwhile. After a Reset or Accum, its totals no longer
// cover every row. Record replaces the options given to its
// [counters.EventSet.RecordKernels].
func Record(ctx context.Context, set *counters.EventSet, dir string, options Options) (*Recorder, error) {
	recorder, err := record.Start(ctx, set, record.Options{Dir: dir, Kernels: options.Kernels, Interval: options.Interval, Regions: options.Regions})
	if err != nil {
		return nil, err
	}
	return &Recorder{recorder}, nil
}

// Regions returns the regions that go into the files. [Recorder.Stop] closes them.
func (r *Recorder) Regions() *counters.Regions { return r.recorder.Regions() }

// Stop stops the set, returns its values, and puts the files in place. If
// counting failed, they hold what was counted and say what failed. If one
// cannot be written, as on a full disk, none replaces an earlier one.
//
// When ctx ends, Stop waits no longer for the GPU, but it still writes the files.
func (r *Recorder) Stop(ctx context.Context) ([]counters.Value, error) { return r.recorder.Stop(ctx) }

// Slice is a stretch of time that a program adds to the trace.
type Slice struct {
	// Group and Track name the track, which is made on first use. The slices of
	// one track must nest or be disjoint. Kernels are in groups such as
	// "cuda device 0".
	Group, Track string
	Name         string
	Start, End   time.Time
	// Args are shown when the slice is selected.
	Args map[string]string
}

// AddSlice adds a slice to the trace. After [Recorder.Stop] it does nothing.
func (r *Recorder) AddSlice(s Slice) { r.recorder.AddSlice(format.Slice(s)) }

// AddSample sets a counter track of the trace from a time on. After Stop, or
// with a value that is not finite, it does nothing.
func (r *Recorder) AddSample(group, track string, at time.Time, value float64) {
	r.recorder.AddSample(group, track, at, number.Real(value))
}
