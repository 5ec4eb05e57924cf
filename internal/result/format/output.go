package format

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/result"
)

// output is a file that keeps what it holds until there is something to put in its place.
type output struct {
	path string
	// earlier describes the file that is to be replaced. It is nil if there is none to replace.
	earlier fs.FileInfo
	file    *os.File // It is nil until the first write, if the file did not exist.
}

// OpenOutput opens the file to which a command prints its result. The first write replaces what the
// file held, so a run that fails before it has a result leaves the file as it was. The result is
// appended instead if others write to the file too: the other ranks of a job, a standard stream, or
// any process that has changed the file since this call.
func OpenOutput(path string) (io.WriteCloser, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		// This shows before a long run that the file can be made, and leaves no empty one behind.
		probe, err := atomicfile.Create(path)
		if err != nil {
			return nil, err
		}
		probe.Discard()
		return &output{path: path}, nil
	}
	if err != nil {
		return nil, err
	}
	o := &output{path: path, file: file}
	_, _, isRank := result.Rank()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && !isRank && !isStandardStream(info) {
		o.earlier = info
	}
	return o, nil
}

func isStandardStream(info fs.FileInfo) bool {
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if other, err := stream.Stat(); err == nil && os.SameFile(info, other) {
			return true
		}
	}
	return false
}

func (o *output) Write(data []byte) (n int, err error) {
	if o.file == nil {
		if o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
			return 0, err
		}
	}
	if o.earlier != nil {
		defer lockFile(o.file)()
		if err := o.emptyFor(data); err != nil {
			return 0, err
		}
		o.earlier = nil
	}
	return o.file.Write(data)
}

// emptyFor empties the file, unless another process has changed it or the disk has no room for
// data. The file is rewritten in place, so that it keeps its links and its permissions.
func (o *output) emptyFor(data []byte) error {
	now, err := o.file.Stat()
	if err != nil || now.Size() != o.earlier.Size() || !now.ModTime().Equal(o.earlier.ModTime()) {
		return err
	}
	// The only sure test for room is to write the data once behind the earlier result.
	if _, err = o.file.Write(data); err == nil {
		err = o.file.Sync()
	}
	if err != nil {
		_ = o.file.Truncate(now.Size()) // The error to report is the first one.
		o.earlier, _ = o.file.Stat()
		return err
	}
	return o.file.Truncate(0)
}

func (o *output) Close() error {
	if o.file == nil {
		return nil
	}
	return o.file.Close()
}
