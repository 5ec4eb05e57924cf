package cli

import (
	"encoding/json"
	"errors"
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
	flags.Var((*backendFlag)(&f.Backend), "backend", strings.Join(backend.Names, ", "))
	flags.Var((*modeFlag)(&f.Mode), "mode", "intercept (this process's kernels) or sampling (the whole device)")
	flags.BoolVar(&f.JSON, "json", false, "print the result as JSON")
}

// Open opens the backend and the mode that the flags name. Without a mode, the
// library picks one from the environment.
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

type backendFlag string

func (b *backendFlag) String() string { return string(*b) }
func (*backendFlag) Type() string     { return "NAME" }

func (b *backendFlag) Set(text string) error {
	if !slices.Contains(backend.Names, text) {
		return errors.New("use one of " + strings.Join(backend.Names, ", "))
	}
	*b = backendFlag(text)
	return nil
}

type modeFlag counters.Mode

func (m *modeFlag) String() string {
	if *m == 0 {
		return ""
	}
	return counters.Mode(*m).String()
}

func (*modeFlag) Type() string { return "MODE" }

func (m *modeFlag) Set(text string) error {
	for _, mode := range []counters.Mode{counters.Intercept, counters.Sampling} {
		if text == mode.String() {
			*m = modeFlag(mode)
			return nil
		}
	}
	return errors.New("use intercept or sampling")
}
