// Package cli holds what the commands share: their exit codes, and the flags that mean the same
// everywhere.
//
// Results go to standard output, and everything else to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/counters"
)

// The exit codes.
const (
	ExitOK     = 0
	ExitFailed = 1 // a check or a run failed
	ExitUsage  = 2 // the usage or the input was bad
)

// ExitError ends a command with a given code. If Err is nil, nothing is printed.
type ExitError struct {
	Code int
	Err  error
}

func (e *ExitError) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return e.Err.Error()
}

// Unwrap returns Err.
func (e *ExitError) Unwrap() error { return e.Err }

// Usage marks an error as bad usage or input. Nil stays nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return &ExitError{Code: ExitUsage, Err: err}
}

// Version returns the version of the module that this program was built from.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "unknown"
}

// Execute runs a command line, prints its error and returns its exit code. An error that arises
// before a command's RunE is called counts as bad usage, and so does an error from package counters
// about an event name or an argument.
func Execute(ctx context.Context, root *cobra.Command, args []string) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(append([]string{}, args...)) // cobra would replace a nil slice by os.Args
	began := false
	markOnRun(root, &began)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitOK
	}
	exit, explicit := errors.AsType[*ExitError](err)
	if explicit && exit.Err == nil {
		return exit.Code
	}
	cmd.PrintErrf("%s: %v\n", root.Name(), err)
	switch {
	case explicit:
		return exit.Code
	case !began:
		cmd.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
		return ExitUsage
	case errors.Is(err, counters.ErrInvalidName), errors.Is(err, counters.ErrUnknownEvent), errors.Is(err, counters.ErrInvalidArgument):
		return ExitUsage
	default:
		return ExitFailed
	}
}

// markOnRun makes the command, and every command below it, set *began when its RunE is called.
func markOnRun(cmd *cobra.Command, began *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markOnRun(child, began)
	}
}
