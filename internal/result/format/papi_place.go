package format

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/result"
)

// firstSpareNumber begins the numbers of the files whose own name was taken. No job has so many
// ranks, and PAPI's random numbers for processes without a rank stay below it.
const firstSpareNumber = 1_000_000

func rankPath(folder string, rank int) string {
	return filepath.Join(folder, fmt.Sprintf("rank_%06d.json", rank))
}

// WriteRankFile writes a summary into PAPI's folder under the name of its rank, and returns the
// path. An earlier run's file moves to a dated folder. If a process that ran at the same time has
// the name, the summary gets a spare number instead.
func WriteRankFile(folder string, s *result.Summary, log *CallLog) (string, error) {
	rank, ranks := 0, 1
	if s.Rank != nil {
		rank, ranks = *s.Rank, s.Ranks
	}
	path := rankPath(folder, rank)
	file, err := atomicfile.Create(path)
	if err != nil {
		return "", err
	}
	defer file.Discard()
	if err := WriteSummary(file, s, log); err != nil {
		return "", err
	}
	if err := file.Flush(); err != nil {
		return "", err
	}
	if unlock, locked := tryLock(path); locked {
		defer unlock()
		if err := setEarlierRunAside(folder, s, rank, ranks); err != nil {
			return "", fmt.Errorf("setting an earlier run aside: %w", err)
		}
		if !IsFile(path) {
			return commitAs(file, path)
		}
	}
	// Among so many numbers, the chance that two processes draw the same one can be neglected.
	return commitAs(file, rankPath(folder, firstSpareNumber+rand.IntN(math.MaxInt-firstSpareNumber)))
}

func commitAs(file *atomicfile.File, path string) (string, error) {
	file.Redirect(path)
	if err := atomicfile.Commit(file); err != nil {
		return "", err
	}
	return path, nil
}

// setEarlierRunAside moves the files that were finished before s began to a dated folder. PAPI
// renames the whole folder, which can take along the new file of a quicker rank. Here each rank
// moves only its own file, and rank 0 also moves the files of ranks that this job does not have.
func setEarlierRunAside(folder string, s *result.Summary, rank, ranks int) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		m := RankFile.FindStringSubmatch(entry.Name())
		if m == nil {
			continue
		}
		n, _ := strconv.Atoi(m[1]) // A number that is too large becomes the largest int.
		if unused := n >= firstSpareNumber || ranks > 0 && n >= ranks; n != rank && (rank != 0 || !unused) {
			continue
		}
		if old, err := ReadSummary(filepath.Join(folder, entry.Name())); err == nil && old.End.After(s.Start) {
			continue
		}
		if err := moveToDatedFolder(folder, entry); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func moveToDatedFolder(folder string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	dated := folder + info.ModTime().Format("-20060102-150405")
	to := dated
	for n := 2; IsFile(filepath.Join(to, entry.Name())); n++ {
		to = dated + "-" + strconv.Itoa(n)
	}
	if err := os.MkdirAll(to, 0o777); err != nil {
		return err
	}
	return os.Rename(filepath.Join(folder, entry.Name()), filepath.Join(to, entry.Name()))
}
