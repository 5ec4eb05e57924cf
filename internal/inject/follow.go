package inject

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/multi"
)

// Follower reads the journals of a folder while they grow.
type Follower struct {
	dir string
	// offsets says how much of each journal has been handled, or is over.
	offsets map[string]int64
	// processes are the writers of the journals.
	processes map[string]Process
}

// over is the offset of a journal that has ended or failed.
const over = -1

// forkMark stands between the name of a journal and the number of a forked child.
const forkMark = ".forked-"

const forkedChild = "it was forked without exec and then started HIP, and such a child cannot be counted; use sampling mode, or in Python the spawn method"

// Follow returns a Follower of the folder that a Request names.
func Follow(dir string) *Follower {
	return &Follower{dir: dir, offsets: map[string]int64{}, processes: map[string]Process{}}
}

// Poll hands over the entries that are new, with a name that is the same for
// all of one process. After an error, that journal is not read again.
func (f *Follower) Poll(handle func(journal string, e Entry)) error {
	files, err := os.ReadDir(f.dir)
	errs := []error{err}
	for _, file := range files {
		if name := file.Name(); f.offsets[name] != over {
			if err := f.read(name, handle); err != nil {
				f.offsets[name] = over
				errs = append(errs, fmt.Errorf("reading the journal %s: %w", name, err))
			}
		}
	}
	return multi.Join(errs...)
}

// readMark tells what the child would have, had it been able to write a journal.
func (f *Follower) readMark(name, parent, pid string, handle func(string, Entry)) (err error) {
	child := f.processes[parent] // whose name sorts first
	if child.PID, err = strconv.Atoi(pid); err != nil {
		return err
	}
	f.offsets[name] = over
	for _, e := range []Entry{{Hello: &child}, {Problem: forkedChild}, {End: true}} {
		handle(name, e)
	}
	return nil
}

func (f *Follower) read(name string, handle func(string, Entry)) error {
	if parent, pid, marked := strings.Cut(name, forkMark); marked {
		return f.readMark(name, parent, pid, handle)
	}
	file, err := os.Open(filepath.Join(f.dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// The present size is the limit, or a busy writer could keep us here for ever.
	lines := bufio.NewReader(io.NewSectionReader(file, f.offsets[name], info.Size()-f.offsets[name]))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // half a line is still being written, or never will be
		} else if err != nil {
			return err
		}
		var e Entry
		if err := json.Unmarshal(line, &e); err != nil {
			return err
		}
		if e.Hello != nil {
			f.processes[name] = *e.Hello
		}
		if handle(name, e); e.End {
			f.offsets[name] = over
			return nil
		}
		f.offsets[name] += int64(len(line))
	}
}
