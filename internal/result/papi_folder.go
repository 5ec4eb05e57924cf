package result

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/multi"
)

// PAPIFolder is where PAPI puts its region files.
const PAPIFolder = "papi_hl_output"

// RankFile counts regions alone, and writes them where PAPI would.
type RankFile struct {
	Regions *counters.Regions
	folder  string
	summary Summary
	columns columns

	mu  sync.Mutex // covers log
	log callLog
}

// NewRankFile makes PAPI's folder in dir, so that a bad one is told before the run.
func NewRankFile(set *counters.EventSet, dir string) (*RankFile, error) {
	folder, err := makeFolder(filepath.Join(dir, PAPIFolder), &Summary{}, false)
	if err != nil {
		return nil, err
	}
	f := &RankFile{folder: folder, columns: newColumns(set)}
	f.summary = newSummary(f.columns)
	f.Regions = set.NewRegions(counters.RegionOptions{Handle: func(call counters.RegionCall) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.log.add(call)
	}})
	return f, nil
}

// Close closes the regions and writes the file. It returns the file's path.
func (f *RankFile) Close() (string, error) {
	closing := f.Regions.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.summary
	s.finish(f.Regions, f.columns, closing)
	rank, ranks := 0, 1
	if s.Rank != nil {
		rank, ranks = *s.Rank, s.Ranks
	}
	path := filepath.Join(f.folder, fmt.Sprintf("rank_%06d.json", rank))
	file, err := atomicfile.Create(path)
	if err != nil {
		return "", multi.Join(closing, err)
	}
	defer file.Discard()
	if err = writePAPI(file, s, &f.log, f.columns); err == nil {
		err = file.Flush()
	}
	if err == nil {
		err = f.setAside(rank, ranks)
	}
	if err == nil {
		err = atomicfile.Commit(file)
	}
	if err != nil {
		return "", multi.Join(closing, err)
	}
	return path, closing
}

// setAside moves an earlier run's files to a dated folder. PAPI renames the
// whole folder, which can take a quicker rank's new file along. Here each rank
// moves its own, and rank 0 those of ranks that this job lacks.
func (f *RankFile) setAside(rank, ranks int) error {
	entries, err := os.ReadDir(f.folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		m := rankFile.FindStringSubmatch(entry.Name())
		if m == nil {
			continue
		}
		n, _ := strconv.Atoi(m[1]) // too large a number is as good as the largest
		if n != rank && (rank != 0 || ranks == 0 || n < ranks) {
			continue
		}
		if err := f.moveAside(entry); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("setting an earlier run aside: %w", err)
		}
	}
	return nil
}

func (f *RankFile) moveAside(entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	dated := f.folder + info.ModTime().Format("-20060102-150405")
	folder := dated
	for n := 2; isFile(filepath.Join(folder, entry.Name())); n++ {
		folder = dated + "-" + strconv.Itoa(n)
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	return os.Rename(filepath.Join(f.folder, entry.Name()), filepath.Join(folder, entry.Name()))
}
