package cli

import (
	"io"

	"github.com/spf13/cobra"
)

// Report is the result of a command. It prints itself as text, and must also encode as JSON.
type Report interface {
	Print(w io.Writer) error
}

// Print prints a report on standard output, as JSON if the flags ask for that.
func (f *Flags) Print(cmd *cobra.Command, report Report) error {
	if f.JSON {
		return JSON(cmd.OutOrStdout()).Encode(report)
	}
	return report.Print(cmd.OutOrStdout())
}

// Conclude prints a report as [Flags.Print] does, and fails the command unless passed is true.
func (f *Flags) Conclude(cmd *cobra.Command, report Report, passed bool) error {
	if err := f.Print(cmd, report); err != nil || passed {
		return err
	}
	return &ExitError{Code: ExitFailed}
}
