package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
)

const (
	// marker begins each message of a child, to tell it from whatever a vendor's library prints.
	marker = "wavecount-doctor: "
	// keptOutput is how many bytes of a child's other output are kept. They are the first ones,
	// because a crash prints its cause first.
	keptOutput = 4 << 10
	// longestLine bounds the memory for a message, or for output that has no line breaks.
	longestLine = 1 << 20
	// reapTime is how long to wait for a killed child to exit. One that is stuck inside the
	// operating system's GPU driver never does.
	reapTime = 2 * time.Second
)

// request asks a child for a trial on a device, or for a survey if Device is nil.
type request struct {
	Backend string
	Mode    counters.Mode
	Device  *int
}

// message holds everything that a child has found so far. The child sends one before each step.
type message struct {
	Step   string
	Done   bool
	Survey Backend
	Trial  Trial
}

// ask runs a child, and returns its last message. The Trouble has the child's output, and a Reason
// if it did not finish and exit cleanly.
func (o Options) ask(ctx context.Context, r request) (message, Trouble) {
	argument, err := json.Marshal(r)
	if err != nil {
		return message{}, explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	output := &listener{last: message{Step: "starting"}}
	cmd := exec.CommandContext(ctx, o.Child[0], o.Child[1:]...)
	cmd.Args = append(cmd.Args, string(argument))
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, reapTime
	if err := cmd.Start(); err != nil {
		return message{}, explain(fmt.Errorf("starting a child process: %w", err))
	}
	err = await(ctx, cmd)

	last, text := output.result()
	trouble := Trouble{Output: text}
	switch {
	case err == nil && last.Done:
	case ctx.Err() != nil:
		trouble.Reason = fmt.Sprintf("no answer in %v, while %s", o.Timeout, last.Step)
		trouble.Remedy = "stop the GPU's other users and look for a hang in the kernel's log, or raise --timeout"
	default:
		trouble.Reason = fmt.Sprintf("the child process ended (%v) while %s", cmd.ProcessState, last.Step)
		trouble.Remedy = "report this, with the output of `wavecount doctor --json`"
	}
	return last, trouble
}

// await waits for the child to exit, but for no longer than reapTime after ctx has ended.
func await(ctx context.Context, cmd *exec.Cmd) error {
	ended := make(chan error, 2)
	go func() { ended <- cmd.Wait() }()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(reapTime, func() { ended <- ctx.Err() }) })
	defer stop()
	return <-ended
}

// listener receives a child's standard output and error, and separates the messages from the rest.
type listener struct {
	mu      sync.Mutex // covers the rest, as an abandoned child may still write
	partial []byte
	last    message
	output  []byte
}

func (l *listener) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(data) {
		l.partial = append(l.partial, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) || len(l.partial) > longestLine {
			l.endLineLocked()
		}
	}
	return len(data), nil
}

func (l *listener) endLineLocked() {
	other, text, found := bytes.Cut(l.partial, []byte(marker))
	var m message
	if found && json.Unmarshal(text, &m) == nil {
		l.last = m
	} else {
		other = l.partial
	}
	l.output = append(l.output, other[:min(len(other), keptOutput-len(l.output))]...)
	l.partial = l.partial[:0]
}

func (l *listener) result() (last message, output string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLineLocked()
	return l.last, strings.TrimSpace(string(l.output))
}
