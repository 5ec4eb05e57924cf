package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/result"
)

// Entry is one line of a journal, the file in which a measured process says how it is getting on.
// Exactly one of its fields is set.
type Entry struct {
	// Hello is the first line, and says who writes the journal.
	Hello *result.Process `json:"hello,omitempty"`
	// Began says that the process is about to use a GPU.
	Began    bool      `json:"began,omitempty"`
	Interval *Interval `json:"interval,omitempty"`
	// Problem is a reason why counts are missing.
	Problem string `json:"problem,omitempty"`
	// End is the last line of a process that ran its exit handlers.
	End bool `json:"end,omitempty"`
}

// Interval is what was counted between two reads.
type Interval struct {
	Start  time.Time        `json:"start"`
	End    time.Time        `json:"end"`
	Values []result.Reading `json:"values"`
}

// Failure returns the entry that reports an error.
func Failure(err error) Entry {
	if errors.Is(err, counters.ErrBusy) {
		return Entry{Problem: err.Error() + " (only one process at a time can count on a GPU; this one runs on regardless)"}
	}
	return Entry{Problem: err.Error()}
}

// journal writes the journal of this process. It opens the file anew for each entry, because the
// measured program may close descriptors that it does not know and then reuse their numbers.
type journal struct {
	path string
	id   string // The ID under which this process records its counts.

	mu    sync.Mutex // Covers ended, and keeps the entries in order.
	ended bool
}

// newJournal begins the journal of this process.
func newJournal(dir string) (*journal, error) {
	hello := &result.Process{PID: os.Getpid()}
	if path, err := os.Executable(); err == nil {
		hello.Program = filepath.Base(path)
	}
	if rank, _, ok := result.Rank(); ok {
		hello.Rank = &rank
	}
	// A process number alone would not do, since exec keeps it. This does not use crypto/rand for
	// the reason that write does not use os.OpenFile.
	hello.ID = strconv.FormatUint(rand.Uint64(), 36)
	j := &journal{path: filepath.Join(dir, fmt.Sprintf("%d-%s", hello.PID, hello.ID)), id: hello.ID}
	return j, j.write(Entry{Hello: hello}, os.O_CREATE|os.O_EXCL)
}

// add appends an entry. After a failed write it adds no more, so the journal lacks its last line
// and the process is reported as incomplete.
func (j *journal) add(e Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended {
		return
	}
	err := j.write(e, 0)
	j.ended = err != nil || e.End
	if err != nil && !os.IsNotExist(err) { // A missing journal only means that stat has ended.
		complain(err)
	}
}

// write avoids os.OpenFile, because that makes the Go runtime open descriptors for its network
// poller. On AMD the first entry may be written before the program's main, and Go would crash if
// main then closed every descriptor that it does not know.
func (j *journal) write(e Entry, flags int) error {
	flags |= os.O_WRONLY | os.O_APPEND | syscall.O_CLOEXEC
	fd, err := syscall.Open(j.path, flags, 0o600)
	for errors.Is(err, syscall.EINTR) { // The program's signal handlers may interrupt the call.
		fd, err = syscall.Open(j.path, flags, 0o600)
	}
	if err != nil {
		return &os.PathError{Op: "open", Path: j.path, Err: err}
	}
	file := os.NewFile(uintptr(fd), j.path)
	err = json.NewEncoder(file).Encode(e)
	if closing := file.Close(); err == nil {
		err = closing
	}
	return err
}

// complain prints a failure that cannot be written to a journal.
func complain(err error) {
	fmt.Fprintf(os.Stderr, "wavecount: cannot measure process %d, which runs on: %v\n", os.Getpid(), err)
}
