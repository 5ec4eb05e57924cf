// Package stat runs a command and counts what it does on the GPUs.
//
// In sampling mode the counting is done here, and in intercept mode inside the
// command's processes. Either way an inject.Meter writes a result folder, from
// which the totals are read.
package stat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
)

// Options says what to run and what to count.
type Options struct {
	Command []string
	// Env is the command's whole environment.
	Env     []string
	Streams Streams

	// Plan may be nil, and then the command runs with nothing counted.
	Plan *Plan
	// Library is libwavecount's path, which intercept mode and Collectives need.
	Library string
	// Collectives loads the library as the profiler plugin of NCCL and RCCL.
	Collectives bool
	// Kernels asks for per-kernel rows, as a pass with a filter does by itself.
	Kernels bool
	// Repeats is how often each pass is run, at least once.
	Repeats int
	// Interval, if not 0, divides each run. OnInterval hears of each part as it
	// ends; without it they are kept in the Outcome.
	Interval   time.Duration
	OnInterval func(Interval)
	// Dir keeps the result files. If it is empty they are removed.
	Dir string
}

// Outcome is what became of a measurement.
type Outcome struct {
	Command []string
	Plan    *Plan
	Runs    []Run
	// Summaries are the results of every process of every run.
	Summaries []result.Summary
	// Collectives is nil unless they were asked for.
	Collectives *collective.Report
	// ExitCode is that of the last run, or that of a signal which forbade the next.
	ExitCode int
	// Skipped is how many runs were left undone.
	Skipped int
}

// Run is one run of the command.
type Run struct {
	Run  int `json:"run"`
	Pass int `json:"pass"`
	Ending
	// Processes are those that started a GPU runtime, in intercept mode.
	Processes []*Process `json:"processes,omitempty"`
	Intervals []Interval `json:"intervals,omitempty"`
	// Problems say why counts are missing, where no one process is the cause.
	Problems []string `json:"problems,omitempty"`
}

// measurement is what the runs of one call of Measure share.
type measurement struct {
	Options
	path    string // of the command
	job     string
	scratch string
	results string
	signals *relay
}

// Measure runs the command once for each pass and repeat, and ends early when a
// run fails. A failure of the command, or of counting, is in the Outcome. With
// an error, the Outcome is nil unless the command has run.
func Measure(ctx context.Context, o Options) (outcome *Outcome, err error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("%w: stat needs Linux", counters.ErrUnsupported)
	}
	m := &measurement{Options: o, job: result.NewJob()}
	if m.path, err = findCommand(o.Command[0]); err != nil {
		return nil, err
	}
	m.signals = newRelay()
	defer m.signals.close()
	if m.scratch, err = os.MkdirTemp("", "wavecount-"); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that you may write", err)
	}
	defer os.RemoveAll(m.scratch)
	if err := m.prepareFolders(); err != nil {
		return nil, err
	}
	if o.Collectives {
		m.loadPlugin()
	}

	outcome = &Outcome{Command: o.Command, Plan: o.Plan}
	err = m.runAll(ctx, outcome)
	if err != nil && outcome.Runs == nil {
		return nil, err
	}
	var reading error
	if outcome.Summaries, reading = result.Find(m.results, m.job); reading == nil && o.Dir != "" {
		reading = m.finishFolder(outcome)
	}
	if o.Collectives && reading == nil {
		outcome.Collectives, reading = m.readCollectives()
	}
	return outcome, multi.Join(err, reading)
}

// finishFolder also leaves word of the gaps. Otherwise the folder would pass for
// complete, or an earlier measurement in it for this one.
func (m *measurement) finishFolder(outcome *Outcome) error {
	for _, gap := range outcome.gaps() {
		options := result.Options{Dir: m.results, Shared: true, Job: m.job, Run: gap.run, Pass: gap.pass, Program: filepath.Base(m.path)}
		if err := result.WriteFailure(options, errors.New(gap.reason)); err != nil {
			return err
		}
	}
	if !outcome.settled() {
		return nil
	}
	return result.Hoist(m.results, m.job)
}

// prepareFolders finds out before a long run, not after, that it cannot be saved.
func (m *measurement) prepareFolders() (err error) {
	if m.scratch, err = filepath.Abs(m.scratch); err != nil {
		return err
	}
	if m.Dir == "" {
		m.results = filepath.Join(m.scratch, "results")
	} else if m.results, err = filepath.Abs(m.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(m.results, 0o777); err != nil {
		return fmt.Errorf("making the result folder: %w", err)
	}
	probe, err := atomicfile.Create(filepath.Join(m.results, result.RegionsFile))
	if err == nil {
		probe.Discard()
	}
	return err
}

func (m *measurement) runAll(ctx context.Context, outcome *Outcome) error {
	passes, repeats := m.Plan.runs(), max(m.Repeats, 1)
	total := passes * repeats
	defer func() { outcome.Skipped = total - len(outcome.Runs) }()
	rewind := rewinder(m.Streams.In)
	if total > 1 && rewind == nil {
		m.say(fmt.Sprintf("standard input cannot be rewound, so the first of the %d runs may use it up; redirect it from a file", total))
	}
	for i := range total {
		if signal := m.signals.stopped(); signal != 0 {
			outcome.ExitCode = exitSignal + int(signal)
			break
		}
		run := Run{Run: i/passes + 1, Pass: i%passes + 1}
		if total > 1 {
			m.say(progress(run, repeats, passes))
		}
		if i > 0 && rewind != nil {
			if err := rewind(); err != nil {
				return fmt.Errorf("rewinding standard input: %w", err)
			}
		}
		if err := m.runOnce(ctx, &run); err != nil {
			return err
		}
		if outcome.Runs, outcome.ExitCode = append(outcome.Runs, run), run.ExitCode; run.ExitCode != 0 {
			break
		}
	}
	return nil
}

func progress(run Run, repeats, passes int) string {
	repeat, pass := fmt.Sprintf("run %d of %d", run.Run, repeats), fmt.Sprintf("pass %d of %d", run.Pass, passes)
	switch {
	case passes == 1:
		return repeat
	case repeats == 1:
		return pass
	default:
		return repeat + ", " + pass
	}
}

func (m *measurement) say(text string) {
	fmt.Fprintln(m.Streams.Err, "wavecount:", text)
}

// settled reports whether no process can still be writing its results.
func (o *Outcome) settled() bool {
	for _, run := range o.Runs {
		for _, p := range run.Processes {
			if !p.ended && !p.Idle {
				return false
			}
		}
	}
	return true
}
