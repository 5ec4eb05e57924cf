package result

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// Checkpoint writes the summary alone, with what has arrived so far, for a
// process that may never reach Stop. It does not wait for the GPU. The summary
// is marked incomplete for the given reason, and has no totals while all are zero.
//
// It returns the set's failure, if it has failed, or else that of the writing.
func (r *Recorder) Checkpoint(reason string) error {
	r.checkpoints.Lock()
	defer r.checkpoints.Unlock()
	if r.stopping.Load() {
		return nil
	}
	values, _, failure := r.set.Peek()
	if numbers := r.columns.numbers(values); anyCounted(numbers) {
		r.checkpoints.totals = numbers
	}

	r.mu.Lock()
	if known := multi.Join(failure, r.failure); known != nil {
		reason = known.Error() + "; also: " + reason
	}
	s := r.summary
	s.Kernels = r.kernelTotals()
	r.mu.Unlock()
	s.Totals, s.Error, s.DroppedRows = r.checkpoints.totals, safetext.Clean(reason), r.set.DroppedKernels()

	state, err := json.Marshal(s)
	if err == nil && !bytes.Equal(state, r.checkpoints.written) {
		if err = writeSummary(r.dir, &s); err == nil {
			r.checkpoints.written = state
		}
	}
	return cmp.Or(failure, err)
}

func anyCounted(numbers []Number) bool {
	return slices.ContainsFunc(numbers, func(n Number) bool { return n.Float64() > 0 })
}

// WriteFailure leaves a summary that says why a process counted nothing.
func WriteFailure(o Options, cause error) error {
	s := newSummary(columns{})
	s.identify(o)
	s.Error = safetext.Clean(cause.Error())
	dir, err := makeFolder(o.Dir, &s, o.Shared)
	if err != nil {
		return err
	}
	return writeSummary(dir, &s)
}

func writeSummary(dir string, s *Summary) error {
	s.End = time.Now()
	return atomicfile.Write(filepath.Join(dir, RegionsFile), func(w io.Writer) error {
		return writePAPI(w, s, &callLog{}, columns{})
	})
}
