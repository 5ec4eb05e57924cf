package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli/backend"
)

// Flags are the flags that every command has.
type Flags struct {
	Backend string
	// Mode is 0 until --mode is given or a command sets its own default.
	Mode counters.Mode
	JSON bool
}

// Register adds the flags to a command and to those below it.
func (f *Flags) Register(cmd *cobra.Command) {
	f.Backend = backend.Auto
	flags := cmd.PersistentFlags()
	flags.Var(choice[string]{&f.Backend, backend.Names, "NAME", "one of " + strings.Join(backend.Names, ", ")}, "backend", strings.Join(backend.Names, ", "))
	modes := []counters.Mode{counters.Intercept, counters.Sampling}
	flags.Var(choice[counters.Mode]{&f.Mode, modes, "MODE", "intercept or sampling"}, "mode", "intercept (this process's kernels) or sampling (the whole device)")
	flags.BoolVar(&f.JSON, "json", false, "print the result as JSON")
}

// Open opens the backend and the mode that the flags name. Without a mode, the library picks one
// from the environment.
func (f *Flags) Open(cmd *cobra.Command, options ...counters.Option) (*backend.Session, error) {
	if f.Mode != 0 {
		options = append([]counters.Option{counters.WithMode(f.Mode)}, options...)
	}
	return backend.Open(cmd.Context(), f.Backend, cmd.ErrOrStderr(), options...)
}

// JSON returns the encoder with which a command prints its result.
func JSON(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder
}

// choice is a flag that takes one of a few values, each written as fmt prints it.
type choice[T comparable] struct {
	value       *T
	allowed     []T
	placeholder string // stands for the value in the help
	advice      string // lists the allowed values in an error
}

func (c choice[T]) Type() string { return c.placeholder }

func (c choice[T]) String() string {
	if !slices.Contains(c.allowed, *c.value) {
		return "" // the flag has no default
	}
	return fmt.Sprint(*c.value)
}

func (c choice[T]) Set(text string) error {
	i := slices.IndexFunc(c.allowed, func(value T) bool { return fmt.Sprint(value) == text })
	if i < 0 {
		return errors.New("use " + c.advice)
	}
	*c.value = c.allowed[i]
	return nil
}
