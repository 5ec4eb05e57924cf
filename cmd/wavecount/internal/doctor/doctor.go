// Package doctor finds out what a machine can count, and proves it with a kernel whose counts are
// known. A survey lists what one backend finds, and a trial counts that kernel on one device in one
// mode.
//
// Everything that loads a vendor's library runs in a child process, for two reasons. AMD's library
// fixes the mode for the life of a process, and on a machine that is set up wrongly a vendor's
// library may hang or crash.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/eventname"
)

// Options say what to examine.
type Options struct {
	// Backend is one of [backend.Names].
	Backend string
	// Mode is the one mode to try, or 0 for both.
	Mode counters.Mode
	// Timeout bounds each child.
	Timeout time.Duration
	// Child is the command that starts a child process. It is run with one more argument, which it
	// must pass to [Child].
	Child []string
	// Progress receives a line of text before each trial.
	Progress func(text string)
}

func (o Options) modes() []counters.Mode {
	if o.Mode != 0 {
		return []counters.Mode{o.Mode}
	}
	return []counters.Mode{counters.Intercept, counters.Sampling}
}

// Examine surveys the backends and runs the trials, one at a time because a GPU has one set of
// counters. If the machine has no GPU, [backend.Auto] tries emu, the software GPU. If ctx ends, the
// child is killed and the report must not be used.
func Examine(ctx context.Context, o Options) *Report {
	r := &Report{Version: 1, Host: thisHost()}
	names := []string{o.Backend}
	if o.Backend == backend.Auto {
		names = []string{backend.ROCm, backend.CUDA}
	}
	for _, name := range names {
		r.Backends = append(r.Backends, o.examine(ctx, name))
	}
	noGPU := o.Backend == backend.Auto && !slices.ContainsFunc(r.Backends, func(b Backend) bool { return b.State != Absent })
	if noGPU {
		r.Backends = append(r.Backends, o.examine(ctx, backend.Emu))
	}
	r.Passed, r.Summary = judge(r.Backends, o.Backend != backend.Auto)
	if noGPU && r.Passed {
		r.Summary = "No GPU was found. The software GPU, emu, counts correctly."
	}
	r.Backends = append(r.Backends, o.surveyIn(ctx, eventname.CPU, counters.Sampling))
	return r
}

func (o Options) examine(ctx context.Context, name string) Backend {
	b := o.survey(ctx, name)
	for i := range b.Devices {
		d := &b.Devices[i]
		if d.Reason != "" || ctx.Err() != nil {
			continue
		}
		for _, mode := range o.modes() {
			o.Progress(fmt.Sprintf("trying %s device %d in %s mode", name, d.Index, mode))
			answer, trouble := o.ask(ctx, request{Backend: name, Mode: mode, Device: &d.Index})
			trial := answer.Trial
			trial.Mode = mode.String()
			if trouble.Reason != "" { // the child crashed or hung, which overrides what it reported
				trial.Passed, trial.Trouble = false, trouble
			} else if !trial.Passed {
				trial.Output = trouble.Output
			}
			d.Trials = append(d.Trials, trial)
		}
	}
	return b
}

// survey surveys a backend in each mode and merges the results. A backend or device that works in
// either mode counts as usable, and its trial in the other mode then shows why that one fails.
func (o Options) survey(ctx context.Context, name string) Backend {
	var merged Backend
	for _, mode := range o.modes() {
		b := o.surveyIn(ctx, name, mode)
		if merged.State == "" || merged.State != On && b.State == On {
			merged = b
		}
		if merged.State == Absent {
			break
		}
		for i, d := range b.Devices[:min(len(b.Devices), len(merged.Devices))] {
			known := &merged.Devices[i]
			if d.Reason == "" {
				known.Trouble = Trouble{}
			}
			for _, warning := range d.Warnings {
				if !slices.Contains(known.Warnings, warning) {
					known.Warnings = append(known.Warnings, warning)
				}
			}
		}
	}
	return merged
}

func (o Options) surveyIn(ctx context.Context, name string, mode counters.Mode) Backend {
	answer, trouble := o.ask(ctx, request{Backend: name, Mode: mode})
	b := answer.Survey
	b.Name = name
	if trouble.Reason != "" {
		b.State, b.Trouble = Broken, trouble
	} else if b.State == Broken {
		b.Output = trouble.Output
	}
	return b
}

// judge passes a machine if every GPU backend that it has includes a usable device, and every trial
// passed. A device that cannot count, such as a laptop's integrated GPU, is not a failure as long
// as another one can. With required, a backend that is absent is a failure too.
func judge(backends []Backend, required bool) (passed bool, summary string) {
	var failures []string
	trials, warnings := 0, 0
	for _, b := range backends {
		before := trials
		for _, d := range b.Devices {
			trials, warnings = trials+len(d.Trials), warnings+len(d.Warnings)
			for _, t := range d.Trials {
				if !t.Passed {
					failures = append(failures, fmt.Sprintf("%s device %d does not count in %s mode", b.Name, d.Index, t.Mode))
				}
			}
		}
		switch {
		case b.State == Broken, b.State == Absent && required:
			failures = append(failures, b.Name+" is "+b.State)
		case b.State == On && trials == before:
			failures = append(failures, b.Name+" has no device that can count")
		}
	}
	switch {
	case failures != nil:
		return false, "FAILED: " + strings.Join(failures, "; ") + "."
	case warnings > 0:
		return true, "Every trial passed, but see the warnings."
	default:
		return true, "Every trial passed."
	}
}
