package diff

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchunit"

	"github.com/wavecount/wavecount/internal/text/decode"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const (
	// maxBytes is far more than benchmarks print, and stops a wrong file early.
	maxBytes = 64 << 20
	// maxLine is the longest line that benchfmt can read. A longer one must be a log message.
	maxLine = bufio.MaxScanTokenSize - 2
)

// Results are the measurements in one output of `go test -bench`.
type Results struct {
	// Warnings name lines that were skipped.
	Warnings []string

	name    string
	samples []sample
	units   benchfmt.UnitMetadataMap
	failure string // The first line that shows that the run failed.
	// opened says that the file has the lines with which go test begins, and closed that it has the
	// line with which go test ends after the last result.
	opened, closed bool
}

// key names a row of a comparison. The target is the backend, GPU and mode that were measured.
type key struct{ pkg, benchmark, unit, target string }

type sample struct {
	key
	value float64
}

var (
	passed = regexp.MustCompile(`^(PASS$|ok\s)`)
	failed = regexp.MustCompile(`^(FAIL($|\t| +\S+ +(\[|[\d.]+s$))|panic: |fatal error: )|--- FAIL: `)
	// go test prints a benchmark's padded name and a tab before it runs, and the
	// figures after it. What the benchmark prints comes between the two.
	begun   = regexp.MustCompile(`^Benchmark\S* *(\t|$)`)
	figures = regexp.MustCompile(`(?:^|\s)\d+\t *[\d.]+ \S+(?:\t *\S+ \S+)*$`)
	// procs is the GOMAXPROCS that go test appends to a name, unless it is 1.
	procs = regexp.MustCompile(`-\d+$`)
)

// ReadBenchmarks reads benchmark output, in any encoding, such as the UTF-16 that PowerShell's
// redirection writes. The name is for messages.
func ReadBenchmarks(name string, r io.Reader) (*Results, error) {
	data, err := io.ReadAll(io.LimitReader(decode.NewReader(r), maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; is it the output of `go test -bench`?", name, maxBytes>>20)
	}
	results := &Results{name: name}
	lines := strings.Split(string(data), "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, " \t") // A trailing blank would become part of a package's name.
		if results.failure == "" && failed.MatchString(line) {
			results.failure = fmt.Sprintf("%s: line %d: %.200s", name, i+1, safetext.Clean(strings.Join(strings.Fields(line), " ")))
		}
		lines[i] = line
		results.opened = results.opened || strings.HasPrefix(line, "goos: ")
		results.closed = passed.MatchString(line) || results.closed && !begun.MatchString(line)
	}
	cut := stopsWithin(lines[len(lines)-1], lines[:len(lines)-1])
	rejoin(lines)
	for i, line := range lines {
		if len(line) > maxLine && !strings.HasPrefix(line, "Benchmark") {
			lines[i] = ""
		}
	}

	reader := benchfmt.NewReader(strings.NewReader(strings.Join(lines, "\n")), name)
	for reader.Scan() {
		switch record := reader.Result().(type) {
		case *benchfmt.Result:
			err = results.add(record)
		case *benchfmt.SyntaxError:
			err = results.skipLine(record, lines[record.Line-1])
		}
		if err != nil {
			return nil, err
		}
	}
	if err := reader.Err(); err != nil {
		return nil, fmt.Errorf("%w; is it the output of `go test -bench`?", err)
	}
	if cut && results.failure == "" {
		results.failure = fmt.Sprintf("%s: line %d: the file stops within a result, so it was cut short", name, len(lines))
	}
	results.units = reader.Units()
	if results.samples == nil && results.failure == "" {
		return nil, fmt.Errorf("%s holds no benchmark results; write them with `go test -run '^$' -bench . >FILE`, without -json", name)
	}
	return results, nil
}

// stopsWithin reports whether a last line that has no line end is only a part of a result. An editor
// may save a whole one so, and then it ends in a unit per operation or second, or in one that an
// earlier line has.
func stopsWithin(last string, earlier []string) bool {
	words := strings.Fields(last)
	if !strings.HasPrefix(last, "Benchmark") || len(words) > 1 && !isNumber(words[1]) {
		return false
	}
	unit := words[len(words)-1]
	return len(words)%2 == 1 || len(words) == 2 || !strings.HasSuffix(unit, "/op") && !strings.HasSuffix(unit, "/s") &&
		!slices.ContainsFunc(earlier, func(line string) bool { return slices.Contains(strings.Fields(line), unit) })
}

func isNumber(word string) bool { return strings.Trim(word, "0123456789") == "" }

// lostEnding says that a run has stopped early, if it lacks the closing line that another file has.
// If neither has one, both have been trimmed.
func (r *Results) lostEnding(other *Results) string {
	if r.opened && !r.closed && other.closed {
		return r.name + " does not end with PASS, so the run was stopped or the file was cut short"
	}
	return ""
}

// rejoin repairs the results that a benchmark's own printing has split into a name on one line and
// figures on a later one. They would otherwise be skipped, and a baseline would silently lack them.
func rejoin(lines []string) {
	name, at := "", 0 // The benchmark whose figures are yet to come, and its line.
	for i, line := range lines {
		head := begun.FindString(line)
		if head != "" {
			name, at = strings.TrimSpace(head), i
		}
		if name == "" {
			continue
		}
		if tail := figures.FindString(line[len(head):]); tail != "" {
			lines[at] = ""
			lines[i], name = name+"\t"+tail, ""
		}
	}
}

func (r *Results) add(result *benchfmt.Result) error {
	var target []string
	for _, setting := range []string{"backend", "gpu", "mode"} {
		if value := result.GetConfig(setting); value != "" {
			target = append(target, value)
		}
	}
	k := key{pkg: safetext.Clean(result.GetConfig("pkg")), benchmark: safetext.Clean(result.Name.String()), target: safetext.Clean(strings.Join(target, ", "))}
	for _, v := range result.Values {
		if math.IsNaN(v.Value) || math.IsInf(v.Value, 0) {
			_, line := result.Pos()
			return fmt.Errorf("%s: line %d: %s is %v, which cannot be compared", r.name, line, safetext.Clean(v.Unit), v.Value)
		}
		_, unit := benchunit.Tidy(1, v.Unit) // benchfmt normalizes units, but not that of a zero.
		k.unit = safetext.Clean(unit)
		r.samples = append(r.samples, sample{k, v.Value})
	}
	return nil
}

// skipLine deals with a line that benchfmt could not parse. A log message that only begins like a
// result gets a warning. A damaged result is an error, since dropping it could hide a regression.
func (r *Results) skipLine(problem *benchfmt.SyntaxError, line string) error {
	text := fmt.Sprintf("%s: line %d: %s", r.name, problem.Line, safetext.Clean(problem.Msg))
	switch {
	case r.failure != "":
	case strings.HasPrefix(line, "Benchmark") && strings.Contains(line, "/op"):
		return fmt.Errorf("%s; the line is cut short or has other output in it, so record the file again", text)
	default:
		r.Warnings = append(r.Warnings, text+"; the line is ignored")
	}
	return nil
}

// commonProcs returns the suffix, such as "-8", that every benchmark has.
func (r *Results) commonProcs() string {
	var common string
	for i, s := range r.samples {
		suffix := procs.FindString(s.benchmark)
		if i > 0 && suffix != common {
			return ""
		}
		common = suffix
	}
	return common
}
