// Package pmcfile reads the input files of AMD's profiler rocprofv3, which list the events to
// count. They are YAML, JSON, or text with lines such as "pmc: SQ_WAVES", where "pmc" stands for
// performance counters.
//
// It checks only a file's form. A device decides whether the events exist and fit in one pass.
package pmcfile

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/wavecount/wavecount/internal/limits"
)

// File is an input file that asks for at least one event.
type File struct {
	Jobs []Job
	// Warnings name whatever in the file has no effect. Show them to the user.
	Warnings []Problem
}

// Job is one "pmc:" line, or one entry of "jobs".
type Job struct {
	// Groups has at least one entry, and each takes a pass of its own.
	Groups []Group
	Filter Filter
}

// Group is a list of distinct events, never empty, to be counted together.
type Group struct {
	Events []string
	// Line is where the list begins, for messages about its events.
	Line int
}

// Problem is a warning about a file, or the error that refuses it.
type Problem struct {
	File string
	// Line counts from 1. It is 0 for the file as a whole.
	Line int
	Text string
}

// Error returns "file: line N: text".
func (p Problem) Error() string {
	if p.Line == 0 {
		return p.File + ": " + p.Text
	}
	return fmt.Sprintf("%s: line %d: %s", p.File, p.Line, p.Text)
}

// Load reads and parses a file, which may be a pipe. It never reads much more than the largest size
// allowed.
func Load(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limits.FileBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

var (
	looksLikeJSON = regexp.MustCompile(`^\s*(\{|\[\s*\{)`)
	looksLikeYAML = regexp.MustCompile(`(?im)^\s*["']?jobs["']?\s*:`)
)

// Parse parses the contents of a file. The name appears in messages, and its extension decides the
// format where the contents do not. An error is a [Problem].
func Parse(name string, data []byte) (*File, error) {
	r := &reader{name: name}
	if err := r.read(data); err != nil {
		return nil, err
	}
	if r.unlisted > 0 {
		r.file.Warnings = append(r.file.Warnings, r.problem(0, "%d more warnings are left out", r.unlisted))
	}
	return &r.file, nil
}

// maxWarnings keeps a file that was given by mistake, such as a log, from flooding the terminal.
const maxWarnings = 100

// reader holds the state of one Parse.
type reader struct {
	name         string
	file         File
	unlisted     int // warnings past maxWarnings
	patternSteps int // the size of the compiled kernel patterns
}

func (r *reader) problem(line int, format string, args ...any) Problem {
	return Problem{File: r.name, Line: line, Text: fmt.Sprintf(format, args...)}
}

func (r *reader) warn(line int, format string, args ...any) {
	if len(r.file.Warnings) == maxWarnings {
		r.unlisted++
		return
	}
	r.file.Warnings = append(r.file.Warnings, r.problem(line, format, args...))
}

func (r *reader) read(data []byte) error {
	if len(data) > limits.FileBytes {
		return r.problem(0, "the file is larger than the limit of %d MiB; split it, or check that it is an input file", limits.FileBytes>>20)
	}
	text, err := r.decode(data)
	if err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" {
		return r.problem(0, `the file is empty; write a line such as "pmc: SQ_WAVES"`)
	}
	extension := strings.ToLower(filepath.Ext(r.name))
	namedYAML := extension == ".yaml" || extension == ".yml"
	switch {
	case namedYAML && !json.Valid([]byte(text)): // YAML may begin with "{" too, so this case comes first
		return r.readYAML(text)
	case extension == ".json" || looksLikeJSON.MatchString(text):
		return r.readJSON(text)
	case namedYAML || looksLikeYAML.MatchString(text):
		return r.readYAML(text)
	}
	return r.readText(text)
}

// quote shows a piece of the file, which may be of any length, in a message.
func quote(text string) string {
	const most = 60
	if runes := []rune(text); len(runes) > most {
		text = string(runes[:most]) + "..."
	}
	return fmt.Sprintf("%q", text)
}
