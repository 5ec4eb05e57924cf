package format

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/wavecount/wavecount/internal/result"
)

// output is a regular file that keeps what it holds until there is something to put in its place.
type output struct {
	file *os.File
	// earlier describes the file that is to be replaced. It is nil if there is none to replace.
	earlier fs.FileInfo
	created bool
}

// OpenOutput opens the file to which a command prints its result. The first write replaces what the
// file held, so a run that fails before it has a result leaves the file as it was. The result is
// appended instead if others write to the file too: the other ranks of a job, a standard stream, a
// command that already has it open, or any process that changes it after this call.
func OpenOutput(path string) (io.WriteCloser, error) {
	info, err := os.Stat(path)
	_, _, isRank := result.Rank()
	if isRank || err == nil && (!info.Mode().IsRegular() || isStandardStream(info)) {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	}
	o := &output{created: errors.Is(err, fs.ErrNotExist)}
	// A shared lock can be taken only on a file that is open for reading.
	if o.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
		return nil, err
	}
	defer takeTurn(o.file)()
	if !othersPresent(o.file) {
		o.earlier, _ = o.file.Stat() // Without it the result is appended, and nothing is lost.
	}
	announce(o.file)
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

func (o *output) Write(data []byte) (int, error) {
	defer takeTurn(o.file)()
	if o.earlier != nil {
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

// Close removes a file that was made for a result that never came.
func (o *output) Close() error {
	if info, err := o.file.Stat(); err == nil && o.created && info.Size() == 0 && !othersPresent(o.file) {
		_ = os.Remove(o.file.Name()) // An empty file that stays behind does no harm.
	}
	return o.file.Close()
}
