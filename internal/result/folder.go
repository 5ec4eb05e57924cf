package result

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// processFolder matches the subfolders that makeFolder makes.
	processFolder = regexp.MustCompile(`^(rank_\d+|(rank_\d+_)?pid_\d+_\w+)$`)
	rankFile      = regexp.MustCompile(`^rank_(\d+)\.json$`)
	// passFolder matches where rocprofv3 puts each pass.
	passFolder = regexp.MustCompile(`(?:^|/)(?:pmc|pass)_(\d+)/`)
	// setAside matches the folders of PAPI's earlier runs.
	setAside = regexp.MustCompile(`^` + PAPIFolder + `-\d`)
)

// NewJob returns a name that no other measurement has.
func NewJob() string { return strings.ToLower(rand.Text()[:12]) }

// makeFolder makes the folder for the files of one process.
func makeFolder(dir string, s *Summary, shared bool) (string, error) {
	if dir == "" {
		return "", errors.New("the result folder has no name")
	}
	var parts []string
	if s.Rank != nil {
		parts = append(parts, fmt.Sprintf("rank_%06d", *s.Rank))
	}
	if shared {
		// Process numbers repeat across runs, nodes and containers.
		parts = append(parts, fmt.Sprintf("pid_%d_%s", s.PID, NewJob()))
	}
	// The program may change its working directory before the files are written.
	dir, err := filepath.Abs(filepath.Join(dir, strings.Join(parts, "_")))
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return "", fmt.Errorf("making the result folder: %w", err)
	}
	return dir, nil
}

// Find returns what the processes of one job have written with Options.Shared.
func Find(dir, job string) ([]Summary, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	paths := []string{filepath.Join(dir, RegionsFile)}
	for _, entry := range entries {
		if processFolder.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name(), RegionsFile))
		}
	}
	var found []Summary
	for _, path := range paths {
		// A file that cannot be read is not this job's, whose files appear whole.
		if s, err := ReadSummary(path); err == nil && s.Job == job {
			found = append(found, s)
		}
	}
	return found, nil
}

// Hoist moves the files of a job up into dir, if it was one process without a
// rank, and that process wrote them all.
func Hoist(dir, job string) error {
	found, err := Find(dir, job)
	if err != nil || len(found) != 1 || found[0].Rank != nil {
		return err
	}
	from := filepath.Dir(found[0].Path)
	if from == filepath.Clean(dir) || !isFile(filepath.Join(from, RowsFile)) {
		return nil
	}
	for _, name := range fileNames {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return os.Remove(from)
}

// ErrNoResults is what Load wraps for a folder that has none.
var ErrNoResults = errors.New("no results")

// Load reads every result in a folder and below it: ours, rocprofv3's and
// PAPI's. The notes say what it left out or found amiss.
func Load(dir string) (summaries []Summary, notes []string, err error) {
	l := loader{root: dir}
	if info, err := os.Stat(dir); err != nil {
		return nil, nil, err
	} else if !info.IsDir() {
		return nil, nil, fmt.Errorf("%s is not a folder; name the one that holds the results", dir)
	}
	if err := fs.WalkDir(os.DirFS(dir), ".", l.visit); err != nil {
		return nil, nil, err
	}
	if len(l.found) == 0 && l.notes != nil {
		return nil, nil, fmt.Errorf("%s holds %w: %s", dir, ErrNoResults, l.notes[0])
	}
	if len(l.found) == 0 {
		return nil, nil, fmt.Errorf("%s holds %w: no %s, *%s or rank_*.json; `wavecount stat -o DIR` writes some", dir, ErrNoResults, RegionsFile, RowsFile)
	}
	all := len(l.found)
	if l.found = latest(l.found); len(l.found) < all {
		l.notes = append(l.notes, fmt.Sprintf("left out %d results of earlier measurements in the same folder", all-len(l.found)))
	}
	if gap := gapBetweenRanks(l.found); gap > time.Minute {
		l.notes = append(l.notes, fmt.Sprintf("one rank began %v after another had ended, so they may be of different measurements", gap.Round(time.Second)))
	}
	return l.found, l.notes, nil
}

// gapBetweenRanks shows up a rank that wrote nothing this time, and so left its
// earlier files standing.
func gapBetweenRanks(all []Summary) time.Duration {
	var last, first *Summary // the last to begin, and the first to end
	for _, s := range all {
		if s.Rank == nil || s.Version == 0 || s.Run != 1 || s.Pass != 1 || s.Origin != all[0].Origin {
			continue
		}
		if last == nil || s.Start.After(last.Start) {
			last = &s
		}
		if first == nil || s.End.Before(first.End) {
			first = &s
		}
	}
	if last == nil || last.Job == first.Job {
		return 0
	}
	return last.Start.Sub(first.End)
}

type loader struct {
	root  string
	found []Summary
	notes []string
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func (l *loader) visit(relative string, entry fs.DirEntry, err error) error {
	path := filepath.Join(l.root, relative)
	if err != nil {
		return fmt.Errorf("in %s: %w", l.root, err)
	}
	name, folder := entry.Name(), filepath.Dir(path)
	switch {
	case entry.IsDir():
		if relative != "." && (name[0] == '.' || setAside.MatchString(name)) {
			return fs.SkipDir
		}
		if unfinished, _ := fs.Glob(os.DirFS(path), "."+RowsFile+".*"); unfinished != nil {
			l.notes = append(l.notes, path+" has unfinished files, of a process that is still running or was killed")
		}
		return nil
	case name[0] == '.':
		return nil
	case !isFile(path):
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			l.notes = append(l.notes, path+" is a link to a folder, and is not followed")
		}
		return nil
	case name == RegionsFile || rankFile.MatchString(name):
		return l.regions(path, relative)
	case name == RowsFile && isFile(filepath.Join(folder, RegionsFile)):
		return nil // read with its summary
	case strings.HasSuffix(name, RowsFile):
		s := Summary{Run: 1, Pass: 1, Path: path, Origin: relative}
		if m := passFolder.FindStringSubmatch(relative); m != nil {
			s.Pass, _ = strconv.Atoi(m[1]) // too large a number is as good as the largest
		}
		err := l.rows(path, &s)
		l.found = append(l.found, s)
		return err
	default:
		return nil
	}
}

func (l *loader) regions(path, relative string) error {
	s, err := ReadSummary(path)
	if err != nil {
		return err
	}
	if s.Origin = filepath.Dir(relative); processFolder.MatchString(filepath.Base(s.Origin)) {
		s.Origin = filepath.Dir(s.Origin)
	}
	if m := rankFile.FindStringSubmatch(filepath.Base(path)); m != nil {
		if rank, err := strconv.Atoi(m[1]); err == nil && (s.Version == 0 || s.Rank != nil) {
			s.Rank = &rank
		}
	} else if rows := filepath.Join(filepath.Dir(path), RowsFile); isFile(rows) {
		// The summary saves reading the rows, unless someone has edited them.
		if info, err := os.Stat(rows); err != nil || info.Size() != s.RowBytes {
			if s.Version > 0 {
				l.notes = append(l.notes, rows+" has changed since it was written; the kernels are as it has them now")
			}
			if err := l.rows(rows, &s); err != nil {
				return err
			}
		}
	}
	l.found = append(l.found, s)
	return nil
}

// latest drops what earlier measurements left in a folder that was used again.
// Each rank may have a job of its own, so it goes by rank.
func latest(all []Summary) []Summary {
	type place struct {
		origin string
		rank   int
	}
	placeOf := func(s Summary) place {
		if s.Rank == nil {
			return place{s.Origin, -1}
		}
		return place{s.Origin, *s.Rank}
	}
	ofOrigin, ofPlace := map[string]Summary{}, map[place]Summary{}
	for _, s := range all {
		if s.Start.After(ofOrigin[s.Origin].Start) {
			ofOrigin[s.Origin] = s
		}
		if s.Start.After(ofPlace[placeOf(s)].Start) {
			ofPlace[placeOf(s)] = s
		}
	}
	return slices.DeleteFunc(all, func(s Summary) bool {
		newest := ofOrigin[s.Origin]
		if s.Job == "" || s.Job == newest.Job {
			return false
		}
		return s.Rank == nil || newest.Rank == nil || s.Ranks != newest.Ranks || s.Job != ofPlace[placeOf(s)].Job
	})
}
