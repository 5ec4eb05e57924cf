package stat

import (
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/wavecount/wavecount/internal/agent"
	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

// listener fills in one execution from the messages of its meters.
type listener struct {
	*measurement
	began time.Time

	mu  sync.Mutex // Covers the rest, except for the run's Ending.
	run *result.Execution
	// running holds the processes that have said something and are not yet gone.
	running map[*agent.Process]*process
}

// process is what is known of one of the command's processes.
type process struct {
	result.Process
	listed   bool // It is among the execution's Processes.
	ended    bool // It has saved its results, or has given up.
	snapshot *agent.Snapshot
}

func newListener(m *measurement, run *result.Execution) *listener {
	return &listener{measurement: m, run: run, began: time.Now(), running: map[*agent.Process]*process{}}
}

// handleOwn takes a message from this process itself.
func (l *listener) handleOwn(m agent.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.Kind == agent.KindInterval {
		l.addIntervalLocked(0, m.Interval)
		return
	}
	problem := safetext.Clean(m.Text)
	l.run.Problems = append(l.run.Problems, problem)
	if rank := l.manifest.Rank; rank != nil {
		problem = fmt.Sprintf("rank %d: %s", *rank, problem)
	}
	l.say(problem)
}

// handle takes a message from one of the command's processes.
func (l *listener) handle(from *agent.Process, m agent.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.running[from]
	if p == nil {
		p = &process{Process: result.Process{PID: from.PID, Program: safetext.Clean(from.Program), Rank: l.manifest.Rank, Idle: true}}
		l.running[from] = p
	}
	switch m.Kind {
	case agent.KindHello:
		p.ID, p.Rank = m.Hello.ID, m.Hello.Rank
		l.listLocked(p)
	case agent.KindBegan:
		p.Idle = false
	case agent.KindInterval:
		l.addIntervalLocked(p.PID, m.Interval)
	case agent.KindSnapshot:
		p.snapshot = m.Snapshot
	case agent.KindProblem:
		l.addProblemLocked(p, m.Text)
	case agent.KindNotice:
		l.say(m.Text)
	case agent.KindEnd:
		p.ended = true
	case agent.KindLost:
		l.addRunProblemLocked(p, m.Text)
	case agent.KindGone:
		delete(l.running, from)
		if p.isUnfinished() {
			l.addProblemLocked(p, result.Unfinished)
		}
		if p.Problems != nil {
			l.rescueLocked(p)
		}
	}
}

// isUnfinished reports whether the process has begun to count, and has not saved its results.
func (p *process) isUnfinished() bool { return p.ID != "" && !p.Idle && !p.ended }

// noteSurvivors is called at the end of the run, for the processes that have outlived the command.
func (l *listener) noteSurvivors() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.running {
		if p.isUnfinished() {
			l.stillWriting = true
			l.addProblemLocked(p, result.Unfinished)
		}
	}
}

// listLocked adds a process to the execution. One that only times collectives is left out unless
// it has a problem.
func (l *listener) listLocked(p *process) {
	if !p.listed {
		p.listed, l.run.Processes = true, append(l.run.Processes, &p.Process)
	}
}

func (l *listener) addProblemLocked(p *process, problem string) {
	if p.ended {
		l.addRunProblemLocked(p, problem)
		return
	}
	l.listLocked(p)
	problem = safetext.Clean(problem)
	p.Problems, p.Idle = append(p.Problems, problem), false
	l.say(p.String() + ": " + problem)
}

// addRunProblemLocked is for a problem that the process's own summary cannot know of. A report
// overlooks the problems of a process whose summary is whole, so this one goes to the run.
func (l *listener) addRunProblemLocked(p *process, problem string) {
	problem = p.String() + ": " + safetext.Clean(problem)
	l.run.Problems = append(l.run.Problems, problem)
	l.say(problem)
}

// rescueLocked writes the last snapshot of a process that is gone, if its own files are older.
// That is so if it was killed, or could no longer write them.
func (l *listener) rescueLocked(p *process) {
	s := p.snapshot
	if s == nil || !filepath.IsLocal(s.Folder) {
		return
	}
	path := filepath.Join(l.results, s.Folder, format.RegionsFile)
	if saved, err := format.ReadSummary(path); err == nil && saved.End.After(s.Taken) {
		return
	}
	err := atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, s.Summary)
		return err
	})
	if err != nil {
		l.addProblemLocked(p, err.Error())
	}
}

func (l *listener) addIntervalLocked(pid int, counted *agent.Interval) {
	interval := result.Interval{From: counted.Start.Sub(l.began).Seconds(), To: counted.End.Sub(l.began).Seconds(), PID: pid, Values: counted.Values}
	if l.OnInterval != nil {
		l.OnInterval(interval)
	} else {
		l.run.Intervals = append(l.run.Intervals, interval)
	}
}
