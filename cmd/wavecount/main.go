// Command wavecount lists, checks and reads GPU hardware counters.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/internal/cli"
)

func main() {
	os.Exit(cli.Execute(context.Background(), newRoot(), os.Args[1:]))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:     "wavecount",
		Short:   "GPU hardware counters that include every completed kernel",
		Version: cli.Version(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.PrintErr(cmd.UsageString())
			return &cli.ExitError{Code: cli.ExitUsage}
		},
	}
	// Left to cobra, this flag would also take -v.
	root.Flags().Bool("version", false, "print the version")
	flags := new(cli.Flags)
	flags.Register(root)

	// What the machine can count.
	root.AddCommand(newList(flags))
	root.AddCommand(newCheck(flags))
	root.AddCommand(newDoctor(flags))

	// Measuring.
	root.AddCommand(newServe(flags))
	root.AddCommand(newStat(flags))

	// Reading results.
	root.AddCommand(newDiff(flags))
	root.AddCommand(newReport(flags))

	return root
}
