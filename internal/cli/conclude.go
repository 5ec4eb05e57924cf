package cli

import (
	"io"

	"github.com/spf13/cobra"
)

// Report is the result of a check. It also encodes as JSON.
type Report interface {
	Print(w io.Writer) error
}

// Conclude prints a report as the flags ask, and fails the command unless it passed.
func (f *Flags) Conclude(cmd *cobra.Command, report Report, passed bool) error {
	var err error
	if f.JSON {
		err = JSON(cmd.OutOrStdout()).Encode(report)
	} else {
		err = report.Print(cmd.OutOrStdout())
	}
	if err == nil && !passed {
		return &ExitError{Code: ExitFailed}
	}
	return err
}
