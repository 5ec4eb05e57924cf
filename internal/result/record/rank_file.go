package record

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
func NewRankFile(set *counters.EventSet, dir string) (*RankFile, error) {
	folder, err := format.MakeFolder(filepath.Join(dir, format.PAPIFolder), &result.Summary{})
	if err != nil {
		return nil, err
	}
	f := &RankFile{folder: folder, summary: NewDraft(set)}
	f.Regions = set.NewRegions(counters.RegionOptions{Handle: func(call counters.RegionCall) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.log.Add(call)
	}})
	return f, nil
}

// Close closes the regions and writes the file. It returns the file's path.
func (f *RankFile) Close() (string, error) {
	closing := f.Regions.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.summary
	s.finish(f.Regions, closing)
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
	if err = format.WriteSummary(file, &s.Summary, &f.log); err == nil {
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

// setAside moves an earlier run's files to a dated folder. PAPI renames the whole folder, which
// can take along the new file of a quicker rank. Here each rank moves only its own file, and rank
// 0 also moves the files of ranks that this job does not have.
func (f *RankFile) setAside(rank, ranks int) error {
	entries, err := os.ReadDir(f.folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		m := format.RankFile.FindStringSubmatch(entry.Name())
		if m == nil {
			continue
		}
		n, _ := strconv.Atoi(m[1]) // A number that is too large becomes the largest int.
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
	for n := 2; format.IsFile(filepath.Join(folder, entry.Name())); n++ {
		folder = dated + "-" + strconv.Itoa(n)
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	return os.Rename(filepath.Join(f.folder, entry.Name()), filepath.Join(folder, entry.Name()))
}
