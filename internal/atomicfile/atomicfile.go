// Package atomicfile writes files that appear whole or not at all.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const bufferSize = 64 << 10

// File is a file that is being written under a hidden name. After a failed write, every later one
// fails too and so does [Commit], so a writer may check only the error of Commit.
type File struct {
	*bufio.Writer
	path string
	temp *os.File // nil once committed or discarded
}

// Create begins a file that will replace whatever is at path.
func Create(path string) (*File, error) {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("writing %s: a folder has that name", path)
	}
	// Unlike os.CreateTemp, this leaves the permissions to the umask.
	hidden := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text()[:8])
	temp, err := os.OpenFile(hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, writeError(path, err)
	}
	return &File{Writer: bufio.NewWriterSize(temp, bufferSize), path: path, temp: temp}, nil
}

// Redirect has [Commit] put the file at another path, which must be on the same file system.
func (f *File) Redirect(path string) { f.path = path }

// writeError returns err with the path that the user knows, instead of the hidden one.
func writeError(path string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("writing %s: %w", path, err)
}

// Discard removes a file that has not been committed.
func (f *File) Discard() {
	if f.temp != nil {
		_ = f.temp.Close()
		_ = os.Remove(f.temp.Name())
		f.temp = nil
	}
}

func (f *File) writeToDisk() error {
	if f.temp == nil {
		return fs.ErrClosed
	}
	if err := f.Flush(); err != nil {
		return err
	}
	// Some file systems report that they are full only at this point.
	if err := f.temp.Sync(); err != nil {
		return err
	}
	return f.temp.Close()
}

// Commit puts the files in place, in order. It replaces none until all are on the disk, and leaves
// no hidden file behind.
func Commit(files ...*File) error {
	for _, f := range files {
		defer f.Discard()
	}
	for _, f := range files {
		if err := f.writeToDisk(); err != nil {
			return writeError(f.path, err)
		}
	}
	for _, f := range files {
		if err := os.Rename(f.temp.Name(), f.path); err != nil {
			return writeError(f.path, err)
		}
		f.temp = nil
	}
	return nil
}

// Write replaces the file at path with what fill writes, unless fill fails.
func Write(path string, fill func(io.Writer) error) error {
	f, err := Create(path)
	if err != nil {
		return err
	}
	defer f.Discard()
	if err := fill(f); err != nil {
		return writeError(path, err)
	}
	return Commit(f)
}
