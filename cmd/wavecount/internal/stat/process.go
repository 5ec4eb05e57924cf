package stat

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/wavecount/wavecount/internal/cli"
)

// The exit codes that shells give a command which cannot run, or which a signal ends.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128
)

const shell = "/bin/sh"

// Streams are the command's standard streams. Files are handed over as they are.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Ending is how one run of the command ended.
type Ending struct {
	// ExitCode is 128 plus the signal's number if Signal is set.
	ExitCode int    `json:"exit_code"`
	Signal   string `json:"signal,omitempty"`

	Elapsed float64 `json:"elapsed_seconds"`
	User    float64 `json:"user_seconds"`
	System  float64 `json:"system_seconds"`
}

// findCommand fails as a shell would, before anything has been set up.
func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // the user's own PATH names the folder
		return path, nil
	}
	return "", cannotRun(name, errors.Unwrap(err))
}

func cannotRun(name string, cause error) error {
	code := exitCannotRun
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		code = exitNotFound
	}
	if inner, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = inner.Err
	}
	return &cli.ExitError{Code: code, Err: fmt.Errorf("cannot run %q: %w", name, cause)}
}

// execute runs the command to its end, passing signals on to it.
func execute(path string, args, env []string, streams Streams, signals *relay) (Ending, error) {
	command := func(path string, args ...string) *exec.Cmd {
		return &exec.Cmd{Path: path, Args: args, Env: env, Stdin: streams.In, Stdout: streams.Out, Stderr: streams.Err}
	}
	cmd := command(path, args...)
	began, stop, err := signals.start(cmd)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) { // a script with no #! line
		cmd = command(shell, append([]string{shell, "--", path}, args[1:]...)...)
		began, stop, err = signals.start(cmd)
	}
	if err != nil {
		return Ending{}, cannotRun(args[0], err)
	}
	err = cmd.Wait()
	elapsed := time.Since(began)
	stop()

	state := cmd.ProcessState
	if state == nil {
		return Ending{}, fmt.Errorf("waiting for %q: %w", args[0], err)
	}
	ending := Ending{
		ExitCode: state.ExitCode(),
		Elapsed:  elapsed.Seconds(), User: state.UserTime().Seconds(), System: state.SystemTime().Seconds(),
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		ending.ExitCode, ending.Signal = exitSignal+int(status.Signal()), signalName(status.Signal())
	}
	return ending, nil
}

// isText tells a script from a program for another machine, as shells do.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, 80))
	return err == nil && !bytes.Contains(head, []byte{0})
}

// rewinder returns a function that gives the next run the same standard input
// as the first, or nil if the first run may use it up.
func rewinder(in io.Reader) func() error {
	nothing := func() error { return nil }
	if in == nil {
		return nothing
	}
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode()&fs.ModeCharDevice != 0 {
			return nothing // a terminal, or /dev/null
		}
	}
	seeker, ok := in.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return func() error {
		_, err := seeker.Seek(start, io.SeekStart)
		return err
	}
}
