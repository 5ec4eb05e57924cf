package stat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/inject"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// pollPeriod is how often the journals are read, and so how late an interval or a problem shows.
const pollPeriod = 100 * time.Millisecond

// runOnce runs the command and fills in the execution. It fails only if the command cannot be
// run, or if counting cannot start for a reason that the user must mend first.
func (m *measurement) runOnce(ctx context.Context, run *result.Execution) (err error) {
	if m.Plan == nil || m.Plan.Blind != "" {
		run.Ending, err = execute(m.path, m.Command, m.Env, m.Streams, m.signals)
		return err
	}
	pass := m.Plan.Passes[run.Pass-1]
	request := inject.Request{
		Results: m.results, Job: m.manifest.Job, Run: run.Run, Pass: run.Pass,
		Backend: m.Plan.Backend, Events: pass.Events, EveryGPU: pass.EveryGPU,
		Rows: m.Kernels || !pass.Filter.IsZero(), Filter: pass.Filter, Interval: m.Interval,
	}
	l := &listener{measurement: m, run: run, began: time.Now(), running: map[string]*result.Process{}}
	if m.Plan.Library.Mode() == counters.Intercept {
		return l.intercept(request)
	}
	return l.sample(ctx, request)
}

// listener fills in one execution from the journal entries of its meters.
type listener struct {
	*measurement
	began time.Time

	mu  sync.Mutex // Covers the rest, except for the run's Ending.
	run *result.Execution
	// running holds the processes that have said hello and have not ended, by their journals.
	running map[string]*result.Process
}

// sample runs the command while a meter in this process counts the GPUs.
func (l *listener) sample(ctx context.Context, request inject.Request) error {
	l.run.ID = result.NewName()
	request.ID, request.Program = l.run.ID, l.manifest.Program
	meter, err := inject.Start(ctx, l.Plan.Library, request, func(e inject.Entry) { l.handle("", e) })
	switch {
	case err == nil:
		defer meter.Stop()
	case errors.Is(err, counters.ErrBusy):
		// The command must run all the same, or the other ranks of its job would wait for ever.
		l.handle("", inject.Failure(err))
	default:
		return err
	}
	l.run.Ending, err = execute(l.path, l.Command, l.Env, l.Streams, l.signals)
	return err
}

// intercept runs the command with libwavecount, which counts in each of its processes.
func (l *listener) intercept(request inject.Request) (err error) {
	if request.Journals, err = os.MkdirTemp(l.scratch, "journals-"); err != nil {
		return err
	}
	env, err := request.Environ(l.Env, l.Library)
	if err != nil {
		return err
	}
	inject.WarnOuterStat(l.Env)
	stop := l.follow(request.Journals)
	l.run.Ending, err = execute(l.path, l.Command, env, l.Streams, l.signals)
	stop()
	for journal, p := range l.running {
		if !p.Idle {
			l.stillWriting = true
			l.handle(journal, inject.Entry{Problem: result.Unfinished})
		}
	}
	return err
}

// follow reads the journals in the background. The returned function reads what is left.
func (l *listener) follow(dir string) (stop func()) {
	follower := inject.Follow(dir)
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(pollPeriod)
		defer ticker.Stop()
		var lastError string
		for last := false; !last; {
			select {
			case <-ticker.C:
			case <-quit:
				last = true
			}
			if err := follower.Poll(l.handle); err != nil && err.Error() != lastError {
				lastError = err.Error()
				l.handle("", inject.Entry{Problem: lastError})
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

// handle takes one entry of a process's journal. An entry from this process has no journal.
func (l *listener) handle(journal string, e inject.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch p, problem := l.running[journal], safetext.Clean(e.Problem); {
	case e.Hello != nil:
		e.Hello.Idle = true
		l.running[journal], l.run.Processes = e.Hello, append(l.run.Processes, e.Hello)
	case e.Interval != nil:
		l.addIntervalLocked(p, e.Interval)
	case problem != "" && p == nil:
		l.run.Problems = append(l.run.Problems, problem)
		if rank := l.manifest.Rank; rank != nil {
			problem = fmt.Sprintf("rank %d: %s", *rank, problem)
		}
		l.say(problem)
	case problem != "":
		p.Problems, p.Idle = append(p.Problems, problem), false
		l.say(p.String() + ": " + problem)
	case e.Began && p != nil:
		p.Idle = false
	case e.End:
		delete(l.running, journal)
	}
}

func (l *listener) addIntervalLocked(p *result.Process, counted *inject.Interval) {
	interval := result.Interval{From: counted.Start.Sub(l.began).Seconds(), To: counted.End.Sub(l.began).Seconds(), Values: counted.Values}
	if p != nil {
		interval.PID = p.PID
	}
	if l.OnInterval != nil {
		l.OnInterval(interval)
	} else {
		l.run.Intervals = append(l.run.Intervals, interval)
	}
}
