package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/text/safetext"
)

func newReport(flags *cli.Flags) *cobra.Command {
	var options report.Options
	var trace string
	cmd := &cobra.Command{
		Use:   "report DIR",
		Short: "Show the top kernels, regions and collectives of a result folder",
		Long: "Report merges the processes, ranks, runs and passes in a result folder.\n" +
			"It also reads rocprofv3's counter_collection.csv and PAPI's rank files.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Top < 0 {
				return cli.Usage(fmt.Errorf("--top is %d; give a count, or 0 for all", options.Top))
			}
			r, err := loadWithCollectives(args[0], trace)
			if err != nil {
				return err
			}
			if _, err := r.SortKey(options.Sort); err != nil {
				return cli.Usage(err)
			}
			for _, note := range r.Notes {
				cmd.PrintErrln("warning:", note)
			}
			if !flags.JSON {
				return r.WriteText(cmd.OutOrStdout(), options)
			}
			if !cmd.Flags().Changed("top") {
				options.Top = 0
			}
			if err := r.Rank(options); err != nil {
				return err
			}
			return cli.JSON(cmd.OutOrStdout()).Encode(r)
		},
	}
	cmd.Flags().IntVar(&options.Top, "top", 15, "list `N` kernels and N regions; 0 lists all, as --json does by default")
	cmd.Flags().StringVar(&options.Sort, "sort", "", "rank by a `COUNTER`, by time or by calls (default: the first counter)")
	cmd.Flags().StringVar(&trace, "trace", "", "also write the collectives of all ranks to `FILE`, as one Perfetto trace")
	return cmd
}

func loadReport(dir string) (*report.Report, error) {
	r, err := report.Load(dir)
	if err != nil {
		return nil, badFolder(err)
	}
	return r, nil
}

// badFolder cleans a message that may quote the name or the contents of a file.
func badFolder(err error) error { return cli.Usage(errors.New(safetext.Clean(err.Error()))) }
