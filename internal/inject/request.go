// Package inject counts inside a program that knows nothing of wavecount.
//
// `wavecount stat` puts a [Request] in the program's environment, and has the GPU runtime load
// libwavecount. In each process that starts a runtime, a [Guest] then runs a [Meter]. The meter
// writes its counts to the result folder, and its state to a journal that a [Follower] in stat
// reads. Both are files, so the program never waits for stat, and they outlive either side.
package inject

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/pmcfile"
)

// version is that of the request and the journal. The command and the library must agree on it.
const version = 2

// The variables that carry the request and load the library.
const (
	requestVariable = "WAVECOUNT_STAT"
	cudaVariable    = "CUDA_INJECTION64_PATH"
	rocmVariable    = "ROCP_TOOL_LIBRARIES"
)

// The backends whose runtimes can load the library.
const (
	cudaBackend = "cuda"
	rocmBackend = "rocm"
)

// Request says what each process is to count in one run of the command.
type Request struct {
	Version int `json:"version"`
	// Journals and Results are absolute paths of folders.
	Journals string `json:"journals"`
	Results  string `json:"results"`
	Job      string `json:"job"`
	Run      int    `json:"run"`
	Pass     int    `json:"pass"`
	// The process that serves the request fills these in. ID names its recording, and Program
	// labels that if it is of another program than the process itself.
	ID      string `json:"-"`
	Program string `json:"-"`

	Backend string `json:"backend"`
	// Events are canonical names. With EveryGPU they name device 0, and stand
	// for each GPU that the process can see.
	Events   []string `json:"events"`
	EveryGPU bool     `json:"every_gpu,omitempty"`

	// Rows asks for a row for each launch that Filter chooses.
	Rows   bool           `json:"rows,omitempty"`
	Filter pmcfile.Filter `json:"filter,omitzero"`
	// Interval, if not 0, asks for a Read that often.
	Interval time.Duration `json:"interval,omitempty"`
}

// Environ returns env with what makes a program load the library and serve r.
func (r Request) Environ(env []string, library string) ([]string, error) {
	r.Version = version
	// JSON would replace the bytes of a path that are not UTF-8.
	r.Journals, r.Results = url.PathEscape(r.Journals), url.PathEscape(r.Results)
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	env = append(slices.Clip(env), requestVariable+"="+string(text))

	switch r.Backend {
	case cudaBackend:
		if other := lookup(env, cudaVariable); other != "" && other != library {
			return nil, &driver.Error{
				Kind: counters.ErrBusy, Detail: fmt.Sprintf("CUDA loads one tool, and %s names %s", cudaVariable, other),
				Remedy: "unset it, or use sampling mode",
			}
		}
		return append(env, cudaVariable+"="+library), nil
	case rocmBackend:
		if strings.Contains(library, ":") {
			return nil, fmt.Errorf("ROCm cannot load %s, whose path has a colon; move it", library)
		}
		tools := strings.FieldsFunc(lookup(env, rocmVariable), func(c rune) bool { return c == ':' })
		if !slices.Contains(tools, library) {
			tools = append(tools, library)
		}
		if len(tools) > 1 {
			tools = append(tools, "") // The SDK ignores what follows the last colon of a list.
		}
		return append(env, rocmVariable+"="+strings.Join(tools, ":")), nil
	default:
		return nil, fmt.Errorf("%w: no %s runtime loads a tool", counters.ErrUnsupported, r.Backend)
	}
}

// TakeEnviron returns the environment for the command. It then removes the variables that load
// GPU tools from this process's own environment, because those tools are meant for the command.
func TakeEnviron() []string {
	env := os.Environ()
	for _, name := range []string{cudaVariable, rocmVariable} {
		_ = os.Unsetenv(name) // It fails only for an invalid name.
	}
	return env
}

// WarnOuterStat is for a stat that is itself the command of another stat, whose request is then
// in env. It tells the outer one that the kernels will be counted for the inner one alone.
func WarnOuterStat(env []string) {
	outer, err := parseRequest(lookup(env, requestVariable))
	if err != nil {
		return
	}
	if j, err := newJournal(outer.Journals); err == nil { // Otherwise the outer stat has ended.
		j.add(Entry{Problem: "it is a second wavecount stat in intercept mode, and the kernels of its command are in its result alone"})
		j.add(Entry{End: true})
	}
}

func parseRequest(text string) (Request, error) {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal([]byte(text), &head); err == nil && head.Version != version {
		return Request{}, fmt.Errorf("wavecount speaks version %d and libwavecount version %d; build both from one source", head.Version, version)
	}
	var r Request
	err := json.Unmarshal([]byte(text), &r)
	for _, path := range []*string{&r.Journals, &r.Results} {
		if err == nil {
			*path, err = url.PathUnescape(*path)
		}
	}
	if err != nil {
		return Request{}, fmt.Errorf("%s was not set by wavecount stat: %w", requestVariable, err)
	}
	return r, nil
}

// lookup returns a variable's last value, which is the one that a child gets.
func lookup(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
