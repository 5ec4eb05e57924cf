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
	"github.com/wavecount/wavecount/internal/result"
)

// The exit codes that shells give a command which cannot run.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

const shell = "/bin/sh"

// Streams are the command's standard streams. One that is an [os.File] is inherited, not piped.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// findCommand returns the command's file. If there is none, its error has a shell's exit code.
func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // The user's own PATH names the current folder.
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
func execute(path string, args, env []string, streams Streams, signals *relay) (result.Ending, error) {
	command := func(path string, args ...string) *exec.Cmd {
		return &exec.Cmd{Path: path, Args: args, Env: env, Stdin: streams.In, Stdout: streams.Out, Stderr: streams.Err}
	}
	cmd := command(path, args...)
	began, stop, err := signals.start(cmd)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) { // Shells also run a script that has no #! line.
		cmd = command(shell, append([]string{shell, "--", path}, args[1:]...)...)
		began, stop, err = signals.start(cmd)
	}
	if err != nil {
		return result.Ending{}, cannotRun(args[0], err)
	}
	err = cmd.Wait()
	elapsed := time.Since(began)
	stop()

	state := cmd.ProcessState
	if state == nil {
		return result.Ending{}, fmt.Errorf("waiting for %q: %w", args[0], err)
	}
	ending := result.Ending{
		ExitCode: state.ExitCode(),
		Elapsed:  elapsed.Seconds(), User: state.UserTime().Seconds(), System: state.SystemTime().Seconds(),
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		ending.ExitCode, ending.Signal = result.ExitSignal+int(status.Signal()), signalName(status.Signal())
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
			return nothing // A terminal or /dev/null is never used up.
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
