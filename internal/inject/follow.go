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
	"github.com/wavecount/wavecount/internal/result"
)

// Follower reads the journals of a folder while they grow.
type Follower struct {
	dir string
	// offsets says how many bytes of each journal have been handled, or that it is done.
	offsets map[string]int64
	// processes are the writers of the journals.
	processes map[string]result.Process
}

// done is the offset of a journal that has ended or failed.
const done = -1

// A child that was forked without exec cannot run Go code, so it cannot write a journal. If it
// uses a GPU, C code makes an empty file that is named after the parent's journal, then forkMark,
// and then the child's process number.
const forkMark = ".forked-"

const forkedChild = "it was forked without exec and then started HIP, and such a child cannot be counted; use sampling mode, or in Python the spawn method"

// Follow returns a Follower of the folder that a Request names.
func Follow(dir string) *Follower {
	return &Follower{dir: dir, offsets: map[string]int64{}, processes: map[string]result.Process{}}
}

// Poll passes each new entry to handle, with the name of its journal. After an error, that journal is not read again.
func (f *Follower) Poll(handle func(journal string, e Entry)) error {
	files, err := os.ReadDir(f.dir)
	errs := []error{err}
	for _, file := range files {
		if name := file.Name(); f.offsets[name] != done {
			if err := f.read(name, handle); err != nil {
				f.offsets[name] = done
				errs = append(errs, fmt.Errorf("reading the journal %s: %w", name, err))
			}
		}
	}
	return multi.Join(errs...)
}

// readMark makes up the journal of a forked child, from the name of its empty file.
func (f *Follower) readMark(name, parent, pid string, handle func(string, Entry)) (err error) {
	child := f.processes[parent] // The parent's journal sorts first, so it has been read.
	child.ID = ""
	if child.PID, err = strconv.Atoi(pid); err != nil {
		return err
	}
	f.offsets[name] = done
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
	// Reading stops at the present size, or a busy writer could keep us here for ever.
	lines := bufio.NewReader(io.NewSectionReader(file, f.offsets[name], info.Size()-f.offsets[name]))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // Any part of a line that is left is read once it is whole.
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
		handle(name, e)
		if e.End {
			f.offsets[name] = done
			return nil
		}
		f.offsets[name] += int64(len(line))
	}
}
