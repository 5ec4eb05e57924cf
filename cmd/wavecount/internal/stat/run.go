package stat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/inject"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// pollPeriod is how late an interval or a problem may be shown.
const pollPeriod = 100 * time.Millisecond

// Process is one of the command's processes that started a GPU runtime.
type Process struct {
	inject.Process
	// Idle says that it launched nothing.
	Idle bool `json:"idle,omitempty"`
	// Problems say why its counts are missing or incomplete.
	Problems []string `json:"problems,omitempty"`

	ended bool
}

func (p *Process) String() string {
	text := fmt.Sprintf("%s (pid %d)", safetext.Clean(p.Program), p.PID)
	if p.Rank != nil {
		text = fmt.Sprintf("rank %d, %s", *p.Rank, text)
	}
	return text
}

// Interval is what one process, or in sampling mode the GPUs, counted in a part of a run.
type Interval struct {
	// From and To are in seconds since the run began.
	From   float64   `json:"from_seconds"`
	To     float64   `json:"to_seconds"`
	PID    int       `json:"pid,omitempty"`
	Values []Reading `json:"values"`
}

// Reading is the value of one event.
type Reading struct {
	Event string        `json:"event"`
	Value report.Number `json:"value"`
}

// runOnce fails only if the command cannot be run, or is not worth running.
func (m *measurement) runOnce(ctx context.Context, run *Run) (err error) {
	if m.Plan == nil || m.Plan.Blind != "" {
		run.Ending, err = execute(m.path, m.Command, m.Env, m.Streams, m.signals)
		return err
	}
	pass := m.Plan.Passes[run.Pass-1]
	request := inject.Request{
		Results: m.results, Job: m.job, Run: run.Run, Pass: run.Pass,
		Backend: m.Plan.Backend, Events: pass.Events, EveryGPU: pass.EveryGPU,
		Rows: m.Kernels || !pass.Filter.IsZero(), Filter: pass.Filter, Interval: m.Interval,
	}
	l := &listener{measurement: m, run: run, began: time.Now(), processes: map[string]*Process{}}
	if m.Plan.Library.Mode() == counters.Intercept {
		return l.intercept(request)
	}
	return l.sample(ctx, request)
}

// listener fills in a Run from what its meters tell.
type listener struct {
	*measurement
	began time.Time

	mu        sync.Mutex // covers the rest, but for the run's Ending
	run       *Run
	processes map[string]*Process
}

func (l *listener) sample(ctx context.Context, request inject.Request) error {
	request.Program = filepath.Base(l.path)
	tell := func(e inject.Entry) { l.hear("", e) }
	meter, err := inject.Start(ctx, l.Plan.Library, request, tell)
	switch {
	case err == nil:
		defer meter.Stop()
	case errors.Is(err, counters.ErrBusy):
		// The other ranks of a job would wait for this one for ever.
		request.Refused(err, tell)
	default:
		return err
	}
	l.run.Ending, err = execute(l.path, l.Command, l.Env, l.Streams, l.signals)
	return err
}

func (l *listener) intercept(request inject.Request) (err error) {
	if request.Journals, err = os.MkdirTemp(l.scratch, "journals-"); err != nil {
		return err
	}
	env, err := request.Environ(l.Env, l.Library)
	if err != nil {
		return err
	}
	inject.Displace(l.Env)
	stop := l.follow(request.Journals)
	l.run.Ending, err = execute(l.path, l.Command, env, l.Streams, l.signals)
	stop()
	if err != nil {
		return err
	}
	for journal, p := range l.processes {
		if !p.ended && !p.Idle {
			l.hear(journal, inject.Entry{Problem: inject.Unfinished})
		}
	}
	return nil
}

// follow reads the journals until stop, which reads the rest.
func (l *listener) follow(dir string) (stop func()) {
	follower := inject.Follow(dir)
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(pollPeriod)
		defer ticker.Stop()
		var told string
		for last := false; !last; {
			select {
			case <-ticker.C:
			case <-quit:
				last = true
			}
			if err := follower.Poll(l.hear); err != nil && err.Error() != told {
				told = err.Error()
				l.hear("", inject.Entry{Problem: told})
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

// hear takes an entry of a journal, or without one an entry of our own.
func (l *listener) hear(journal string, e inject.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Hello != nil {
		l.processes[journal] = &Process{Process: *e.Hello, Idle: true}
		l.run.Processes = append(l.run.Processes, l.processes[journal])
	}
	p := l.processes[journal]
	switch problem := safetext.Clean(e.Problem); {
	case e.Interval != nil:
		l.interval(p, e.Interval)
	case problem != "" && p == nil:
		l.run.Problems = append(l.run.Problems, problem)
		if rank, _, ok := result.Rank(); ok {
			problem = fmt.Sprintf("rank %d: %s", rank, problem)
		}
		l.say(problem)
	case problem != "":
		p.Problems, p.Idle = append(p.Problems, problem), false
		l.say(p.String() + ": " + problem)
	case p != nil:
		p.Idle, p.ended = p.Idle && !e.Began, e.End
	}
}

func (l *listener) interval(p *Process, told *inject.Interval) {
	interval := Interval{From: told.Start.Sub(l.began).Seconds(), To: told.End.Sub(l.began).Seconds()}
	for _, v := range told.Values {
		interval.Values = append(interval.Values, Reading{v.Event, report.Number{Number: v.Value}})
	}
	if p != nil {
		interval.PID = p.PID
	}
	if l.OnInterval != nil {
		l.OnInterval(interval)
	} else {
		l.run.Intervals = append(l.run.Intervals, interval)
	}
}
