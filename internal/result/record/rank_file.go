package record

import (
	"context"
	"path/filepath"
	"sync"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
)

// RankFile counts regions alone, and writes them where PAPI would.
type RankFile struct {
	Regions *counters.Regions
	folder  string
	summary *Draft

	mu  sync.Mutex // Covers log.
	log format.CallLog
}

// NewRankFile makes PAPI's folder in dir at once, so that a folder which cannot be made is an
// error before the run and not after it.
func NewRankFile(ctx context.Context, set *counters.EventSet, dir string) (*RankFile, error) {
	folder, err := format.MakeFolder(filepath.Join(dir, format.PAPIFolder), &result.Summary{})
	if err != nil {
		return nil, err
	}
	f := &RankFile{folder: folder, summary: NewDraft(ctx, set)}
	f.Regions = set.NewRegions(counters.RegionOptions{Handle: func(call counters.RegionCall) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.log.Add(call)
	}})
	return f, nil
}

// Close closes the regions, waiting until ctx ends at most, and writes the file. It returns the
// file's path.
func (f *RankFile) Close(ctx context.Context) (string, error) {
	closing := f.Regions.Shutdown(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.summary
	s.finish(f.Regions, closing)
	path, err := format.WriteRankFile(f.folder, &s.Summary, &f.log)
	return path, multi.Join(closing, err)
}
