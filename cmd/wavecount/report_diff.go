package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/result/benchdiff"
	"github.com/wavecount/wavecount/internal/result/report"
)

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return path != "-" && err == nil && info.IsDir()
}

// diffFolders is `wavecount diff` for two result folders.
func diffFolders(cmd *cobra.Command, flags *cli.Flags, paths []string, options benchdiff.Options) error {
	var reports [2]*report.Report
	for i, path := range paths {
		var err error
		if reports[i], err = loadReport(path); err != nil {
			return err
		}
		for _, note := range reports[i].Notes {
			cmd.PrintErrln(fmt.Sprintf("warning: %q:", path), note)
		}
	}
	diff, err := report.Compare(reports[0], reports[1], options)
	if err != nil {
		return cli.Usage(err)
	}
	return flags.Conclude(cmd, diff, diff.Passed)
}
