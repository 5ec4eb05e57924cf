package format

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

const module = "github.com/wavecount/wavecount/"

// Profile sums launches by call site for pprof. Its memory grows with the number
// of sites, not of launches. The zero Profile is empty. It is not safe for
// several goroutines.
type Profile struct {
	index map[site]*siteSums
	sites []*siteSums
	stack []byte
	err   error
}

// site identifies a sample of the profile. Launches with the same site are added up.
type site struct {
	stack, kernel, region, backend string
	device, thread                 int
}

type siteSums struct {
	site
	callers  []uintptr
	launches int64
	sums     counters.Sums
}

// Add counts a launch under the name that [KernelName] gave it.
func (p *Profile) Add(k *counters.Kernel, name string) {
	p.stack = p.stack[:0]
	for _, pc := range k.Stack {
		p.stack = binary.LittleEndian.AppendUint64(p.stack, uint64(pc))
	}
	key := site{string(p.stack), name, k.Region, k.Backend, k.Device, k.Thread}
	s := p.index[key]
	if s == nil {
		if p.index == nil {
			p.index = map[site]*siteSums{}
		}
		s = &siteSums{site: key, callers: k.Stack}
		p.index[key], p.sites = s, append(p.sites, s)
	}
	s.launches++
	if sums, err := s.sums.Add(k.Sums); err != nil {
		p.err = err
	} else {
		s.sums = sums
	}
}

// pprofUnit returns a unit that pprof can scale, and the factor that leads to it.
func pprofUnit(unit string) (string, float64) {
	switch strings.ToLower(unit) {
	case "bytes", "byte":
		return "bytes", 1
	case "kib", "kb", "kilobytes":
		return "bytes", 1024
	case "ns", "nanoseconds":
		return "nanoseconds", 1
	default:
		return "count", 1
	}
}

// Write writes the compressed profile. It has a sample type for each counter that adds up, which
// all GPUs share, or without such a counter one type that counts launches. Events of the CPU are
// left out, because they belong to no launch.
func (p *Profile) Write(w io.Writer, s *result.Summary) error {
	if p.err != nil {
		return p.err
	}
	b := newProfileBuilder()
	out := b.out
	out.TimeNanos, out.DurationNanos = s.Start.UnixNano(), s.End.Sub(s.Start).Nanoseconds()
	out.Comments = []string{"wavecount format " + strconv.Itoa(result.Version)}
	if s.DroppedRows > 0 {
		out.Comments = append(out.Comments, fmt.Sprintf("%d launches were dropped", s.DroppedRows))
	}
	if s.Error != "" {
		out.Comments = append(out.Comments, "incomplete: "+s.Error)
	}

	column := map[string]int{}
	for _, e := range s.Events {
		if !e.Additive || e.Kind != counters.GPU {
			continue
		}
		i := slices.IndexFunc(out.SampleType, func(t *profile.ValueType) bool { return t.Type == e.Counter })
		if i < 0 {
			unit, _ := pprofUnit(e.Unit)
			i, out.SampleType = len(out.SampleType), append(out.SampleType, &profile.ValueType{Type: e.Counter, Unit: unit})
		}
		column[e.Name] = i
	}
	if len(column) == 0 {
		out.SampleType = []*profile.ValueType{{Type: "launches", Unit: "count"}}
	}
	out.DefaultSampleType = out.SampleType[0].Type

	for _, s := range p.sites {
		sample := b.sample(s)
		if len(column) == 0 {
			sample.Value[0] = s.launches
		}
		for _, v := range s.sums.Values() {
			i, additive := column[v.Name()]
			if !additive || v.Quality() == counters.Undefined {
				continue
			}
			_, factor := pprofUnit(v.Unit())
			scaled := math.Round(v.Float64() * factor)
			if math.Abs(scaled) >= math.MaxInt64 {
				return fmt.Errorf("%s of %.80q outgrew the 63 bits of a profile", v.Name(), s.kernel)
			}
			sample.Value[i] = int64(scaled)
			if v.Event().Count && factor == 1 {
				sample.Value[i] = int64(v.Uint64())
			}
		}
	}
	return out.Write(w)
}

type profileBuilder struct {
	out       *profile.Profile
	functions map[[2]string]*profile.Function
	locations map[profile.Line]*profile.Location
}

func newProfileBuilder() *profileBuilder {
	program, _ := os.Executable() // It only labels the profile.
	// The mapping tells pprof that the profile has all its symbols, so it needs no binary.
	mapping := &profile.Mapping{ID: 1, File: safetext.Clean(program), HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true}
	return &profileBuilder{
		out:       &profile.Profile{Mapping: []*profile.Mapping{mapping}},
		functions: map[[2]string]*profile.Function{}, locations: map[profile.Line]*profile.Location{},
	}
}

func (b *profileBuilder) sample(s *siteSums) *profile.Sample {
	sample := &profile.Sample{
		Value:    make([]int64, len(b.out.SampleType)),
		Location: []*profile.Location{b.location(s.kernel, "", 0)},
		Label:    map[string][]string{"device": {strconv.Itoa(s.device)}, "thread": {strconv.Itoa(s.thread)}},
		// pprof matches a filter such as device=0 only against numbers, and a pattern only against
		// text, so both are given. A number of 0 is lost in the file unless it has a unit.
		NumLabel: map[string][]int64{"device": {int64(s.device)}, "thread": {int64(s.thread)}},
		NumUnit:  map[string][]string{"device": {"count"}, "thread": {"count"}},
	}
	if s.region != "" {
		sample.Label["region"] = []string{safetext.Clean(s.region)}
	}
	for _, f := range launcherFrames(s.callers) {
		sample.Location = append(sample.Location, b.location(f.Function, f.File, f.Line))
	}
	b.out.Sample = append(b.out.Sample, sample)
	return sample
}

func (b *profileBuilder) location(name, file string, number int) *profile.Location {
	function := b.functions[[2]string{name, file}]
	if function == nil {
		// Without a system name, pprof leaves a kernel's template arguments alone.
		function = &profile.Function{ID: uint64(len(b.out.Function) + 1), Name: name, Filename: file}
		b.functions[[2]string{name, file}], b.out.Function = function, append(b.out.Function, function)
	}
	line := profile.Line{Function: function, Line: int64(number)}
	location := b.locations[line]
	if location == nil {
		location = &profile.Location{ID: uint64(len(b.out.Location) + 1), Mapping: b.out.Mapping[0], Line: []profile.Line{line}}
		b.locations[line], b.out.Location = location, append(b.out.Location, location)
	}
	return location
}

// launcherFrames returns the program's own frames, innermost first.
func launcherFrames(callers []uintptr) []runtime.Frame {
	var kept []runtime.Frame
	frames := runtime.CallersFrames(callers)
	for more := len(callers) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if !isPlumbing(f, len(kept) == 0) {
			kept = append(kept, f)
		}
	}
	return kept
}

// isPlumbing reports whether a frame is of no interest to the user. Those are wavecount's and the
// Go runtime's and, at the innermost end of a stack, those that lead into C and back.
func isPlumbing(f runtime.Frame, innermost bool) bool {
	begins := func(text string, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	if rest, ours := strings.CutPrefix(f.Function, module); ours {
		// Our commands, benchmarks and tests launch kernels as any program does.
		return !begins(rest, "cmd/", "examples/") && !strings.HasSuffix(f.File, "_test.go")
	}
	return f.Function == "" || begins(f.Function, "runtime.") ||
		innermost && (begins(f.Function, "reflect.", "github.com/ebitengine/purego", "_cgoexp_") || strings.Contains(f.Function, "._Cfunc_"))
}
