package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/cmd/wavecount/internal/list"
	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/multi"
)

func newList(flags *cli.Flags) *cobra.Command {
	var long bool
	var indexes []int
	cmd := &cobra.Command{
		Use:   "list [PATTERN]",
		Short: "List events, with their units and descriptions",
		Long: "List shows the events of each model of device. PATTERN is looked for in names and\n" +
			"descriptions, in any letter case. With * or ? it must match a whole name.",
		Example: "  wavecount list cache\n  wavecount list --long 'SQ_*'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			text := strings.Join(args, "")
			pattern, err := list.ParsePattern(text)
			if err != nil {
				return cli.Usage(err)
			}
			session, err := flags.Open(cmd)
			if err != nil {
				return err
			}
			defer func() { err = multi.Join(err, session.Close()) }()

			devices, failed := session.Devices(cmd.Context())
			devices, err = cli.Choose(devices, indexes)
			if err != nil {
				return multi.Join(failed, err)
			}
			warnOfUnusable(cmd, devices)
			search := list.Search{Sources: list.Sources(devices), Pattern: pattern}
			if flags.JSON {
				err = list.PrintJSON(cmd.OutOrStdout(), search.Entries)
			} else {
				err = list.PrintText(cmd.OutOrStdout(), search.Entries, long)
			}
			if err == nil && search.Err == nil && !search.Found {
				err = noMatch(search.Sources, text)
			}
			return multi.Join(failed, search.Err, err)
		},
	}
	cmd.Flags().BoolVarP(&long, "long", "l", false, "also show formulas and qualifiers")
	cmd.Flags().IntSliceVar(&indexes, "device", nil, "list only the GPUs with these `INDEXES`")
	return cmd
}

func warnOfUnusable(cmd *cobra.Command, devices []counters.Device) {
	for _, d := range devices {
		if d.Err != nil {
			cmd.PrintErrf("warning: %s device %d (%s) is left out: %v\n", d.Backend, d.Index, d.Name, d.Err)
		}
	}
}

func noMatch(sources []list.Source, text string) error {
	if similar := list.Similar(sources, text); len(similar) > 0 {
		return fmt.Errorf("no event matches %q; did you mean %s?", text, strings.Join(similar, " or "))
	}
	return fmt.Errorf("no event matches %q", text)
}
