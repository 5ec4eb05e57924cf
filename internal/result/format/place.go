package format

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/result"
)

// This file decides what happens when two recordings want the same place, which is the result
// folder itself or a rank's subfolder. A new run of a program replaces its earlier run. Any other
// recording is kept, in a subfolder, because we cannot know every launcher that might start several
// processes at once.

// Commit puts the files of a recording in place. They are in the order of [Files], and were begun
// in dir, which [MakeFolder] returned.
func Commit(dir string, s *result.Summary, files []*atomicfile.File) error {
	if s.ID != "" {
		return atomicfile.Commit(files...)
	}
	if unlock, locked := tryLock(filepath.Join(dir, RegionsFile)); locked {
		defer unlock()
		if err := makeRoom(dir, s); err != nil {
			return err
		}
		return atomicfile.Commit(files...)
	}
	own := filepath.Join(dir, ownFolder(s))
	if err := os.MkdirAll(own, 0o777); err != nil {
		return err
	}
	for i, f := range files {
		f.Redirect(filepath.Join(own, Files[i]))
	}
	return atomicfile.Commit(files...)
}

// Flatten moves the files of a job from their subfolder up into dir, if the job was one process
// without a rank and that process wrote them all.
func Flatten(dir string, job *result.Folder) error {
	if len(job.Summaries) != 1 || job.Summaries[0].Rank != nil {
		return nil
	}
	s := job.Summaries[0]
	from := filepath.Dir(s.Path)
	if !IsFile(filepath.Join(from, RowsFile)) {
		return nil
	}
	unlock, locked := tryLock(filepath.Join(dir, RegionsFile))
	if !locked {
		return nil
	}
	defer unlock()
	s.Start = job.Manifests[0].Start
	if err := makeRoom(dir, &s); err != nil {
		return err
	}
	if err := moveFiles(from, dir); err != nil {
		return err
	}
	if err := os.Rename(manifestPath(dir, s.Job), manifestPath(dir, "")); err != nil {
		return err
	}
	return os.Remove(from)
}

// makeRoom moves the recording that lies in dir to a subfolder, unless s may replace it.
func makeRoom(dir string, s *result.Summary) error {
	old, unreadable := ReadSummary(filepath.Join(dir, RegionsFile))
	if unreadable != nil || old.Version == 0 {
		return nil //nolint:nilerr // There is no recording of ours to keep.
	}
	m, _ := readManifest(manifestPath(dir, "")) // Without one, its job is empty.
	hasManifest := m.Job != "" && m.Job == old.Job
	if hasManifest {
		old.End = m.End
	}
	isRerun := old.End.Before(s.Start) && old.Host == s.Host && old.Program == s.Program && old.BatchJob == s.BatchJob
	if isRerun && !usedByOthers(dir, s) {
		return nil
	}
	// The names come from a file, so they must not be able to lead out of the folder.
	if !processFolder.MatchString(ownFolder(&old)) {
		old.ID = result.NewName()
	}
	aside := filepath.Join(dir, ownFolder(&old))
	if err := os.MkdirAll(aside, 0o777); err != nil {
		return err
	}
	if hasManifest && manifestFile.MatchString("stat_manifest_"+m.Job+".json") {
		if err := os.Rename(m.Path, manifestPath(dir, m.Job)); err != nil {
			return err
		}
	}
	return moveFiles(dir, aside)
}

// usedByOthers reports whether dir shows signs of a third recording. That one may have begun before
// the old one ended and ended after s began, and then all three are one measurement.
func usedByOthers(dir string, s *result.Summary) bool {
	entries, _ := os.ReadDir(dir) // If it cannot be read, writing to it fails with a better message.
	inProgress := 0
	if s.ID == "" {
		inProgress-- // One set of hidden files is that of s itself.
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "."+RowsFile+"."):
			inProgress++
		case strings.HasPrefix(name, "pid_") && name != ownFolder(s),
			strings.HasPrefix(name, "stat_manifest_") && name != filepath.Base(manifestPath(dir, s.Job)):
			return true
		}
	}
	return inProgress > 0
}

// moveFiles moves those of a recording's files that exist.
func moveFiles(from, to string) error {
	for _, name := range Files {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// abandonedLock is the age at which a lock is taken to be that of a process that was killed.
const abandonedLock = time.Hour

// tryLock takes the right to replace the file at path. It never waits, since a caller that is
// refused can write elsewhere. The lock is a hidden folder, because making a folder is atomic on
// every file system, including those of clusters that are mounted without file locks.
func tryLock(path string) (unlock func(), locked bool) {
	lock := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock")
	unlock = func() { _ = os.Remove(lock) } // A lock that stays only sends later files elsewhere.
	if os.Mkdir(lock, 0o777) == nil {
		return unlock, true
	}
	// The lock is cleared for the next run and not taken, since two processes may both find it old.
	if info, err := os.Stat(lock); err == nil && time.Since(info.ModTime()) > abandonedLock {
		unlock()
	}
	return nil, false
}
