package result

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/wavecount/wavecount/internal/atomicfile"
)

// WriteTrace writes a trace of the slices that fill adds, and nothing else.
func WriteTrace(path, program string, origin time.Time, fill func(add func(Slice)) error) error {
	return writeSlices(path, fill, func(w *bufio.Writer) (*trace, error) {
		return newTrace(w, &Summary{Program: program, PID: os.Getpid(), Start: origin}), nil
	})
}

// ExtendTrace adds slices to a trace that a Recorder or WriteTrace has written.
func ExtendTrace(path string, fill func(add func(Slice)) error) error {
	return writeSlices(path, fill, func(w *bufio.Writer) (*trace, error) { return resumeTrace(w, path) })
}

func writeSlices(path string, fill func(add func(Slice)) error, begin func(*bufio.Writer) (*trace, error)) error {
	file, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	defer file.Discard()
	t, err := begin(file.Writer)
	if err != nil {
		return err
	}
	if err := fill(t.slice); err != nil {
		return err
	}
	t.finish()
	return atomicfile.Commit(file)
}

// resumeTrace copies a trace but for its end, and learns its origin and tracks.
func resumeTrace(w *bufio.Writer, path string) (*trace, error) {
	old, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer old.Close()
	foreign := fmt.Errorf("%s is not a trace as wavecount writes them", path)
	lines := bufio.NewReader(old)
	line, err := lines.ReadBytes('\n')
	var head struct {
		OtherData struct {
			Origin int64 `json:"origin_unix_ns,string"`
		}
	}
	if err != nil || json.Unmarshal([]byte(string(line)+"]}"), &head) != nil || head.OtherData.Origin == 0 {
		return nil, foreign
	}
	t := &trace{w: w, origin: time.Unix(0, head.OtherData.Origin), groups: map[string]int{}, tracks: map[[2]string]int{}}
	groupNames := map[int]string{}
	for separator := ""; string(line) != "]}\n"; separator = "\n" {
		_, _ = w.WriteString(separator)
		_, _ = w.Write(line[:len(line)-1])
		var meta struct {
			Name     string
			PID, TID int
			Args     struct{ Name string }
		}
		if bytes.HasPrefix(line, []byte(`{"ph":"M"`)) && json.Unmarshal(bytes.TrimRight(line, ",\n"), &meta) == nil && meta.PID >= firstMadeUpID {
			if meta.Name == "process_name" {
				t.groups[meta.Args.Name], groupNames[meta.PID] = meta.PID, meta.Args.Name
			} else {
				t.tracks[[2]string{groupNames[meta.PID], meta.Args.Name}] = meta.TID
			}
		}
		if line, err = lines.ReadBytes('\n'); err != nil {
			return nil, foreign
		}
	}
	return t, nil
}
