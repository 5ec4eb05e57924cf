package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/wavecount/wavecount/internal/result"
)

// Entry is one line of a journal. One of its fields is set.
type Entry struct {
	// Hello is the first line.
	Hello *Process `json:"hello,omitempty"`
	// Began says that the process is about to use a GPU.
	Began    bool      `json:"began,omitempty"`
	Interval *Interval `json:"interval,omitempty"`
	// Problem is a reason why counts are missing.
	Problem string `json:"problem,omitempty"`
	// End is the last line of a process that ran its exit handlers.
	End bool `json:"end,omitempty"`
}

// Process names a process that has started a GPU runtime.
type Process struct {
	PID     int    `json:"pid"`
	Program string `json:"program"`
	Rank    *int   `json:"rank,omitempty"`
}

// Interval is what was counted between two reads.
type Interval struct {
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Values []Reading `json:"values"`
}

// Reading is the value of one event.
type Reading struct {
	Event string        `json:"event"`
	Value result.Number `json:"value"`
}

// journal is the writing end. It keeps no file open, since the host may close
// descriptors that it does not know, and reuse their numbers.
type journal struct {
	path string

	mu   sync.Mutex // covers over, and the order of writes
	over bool
}

// newJournal begins the journal of this process.
func newJournal(dir string) (*journal, error) {
	hello := &Process{PID: os.Getpid()}
	if path, err := os.Executable(); err == nil {
		hello.Program = filepath.Base(path)
	}
	if rank, _, ok := result.Rank(); ok {
		hello.Rank = &rank
	}
	// Process numbers repeat, as after exec. Package crypto/rand would start the poller.
	j := &journal{path: filepath.Join(dir, fmt.Sprintf("%d-%x", hello.PID, rand.Uint64()))}
	return j, j.write(Entry{Hello: hello}, os.O_CREATE|os.O_EXCL)
}

// add appends an entry. After a failure the journal has no end, which marks it
// as incomplete.
func (j *journal) add(e Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.over {
		return
	}
	err := j.write(e, 0)
	j.over = err != nil || e.End
	if err != nil && !os.IsNotExist(err) { // else the process has outlived the measurement
		complain(err)
	}
}

// write avoids os.OpenFile, which starts Go's poller, as any timer does. That
// cannot survive the closing of its descriptors, and on AMD the first entry may
// come before main.
func (j *journal) write(e Entry, flags int) error {
	flags |= os.O_WRONLY | os.O_APPEND | syscall.O_CLOEXEC
	fd, err := syscall.Open(j.path, flags, 0o600)
	for errors.Is(err, syscall.EINTR) { // the host's handlers need not restart calls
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

// complain is for what cannot go in a journal.
func complain(err error) {
	fmt.Fprintf(os.Stderr, "wavecount: cannot measure process %d, which runs on: %v\n", os.Getpid(), err)
}
