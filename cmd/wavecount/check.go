package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/passes"
)

func newCheck(flags *cli.Flags) *cobra.Command {
	var inputs []string
	cmd := &cobra.Command{
		Use:   "check [-i FILE] [EVENT...]",
		Short: "Validate events, and split them into passes that fit",
		Long: "Check validates events and splits them into passes, each of which the hardware\n" +
			"can count at once. It does not claim the counters. What fits depends on --mode.",
		Example: "  wavecount check gpu:::waves gpu:::bytes_read\n  wavecount check -i counters.txt --json",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var input string
			if len(inputs) > 1 {
				return cli.Usage(errors.New("-i is given more than once; check one file at a time"))
			} else if len(inputs) == 1 {
				input = inputs[0]
			}
			request, err := passes.Read(input, args, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if request.Empty() {
				return cli.Usage(errors.New("nothing to check; name some events, or an input file with -i"))
			}
			session, err := flags.Open(cmd)
			if err != nil {
				return err
			}
			defer func() { err = multi.Join(err, session.Close()) }()
			all, err := request.Split(cmd.Context(), session.Library, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if flags.JSON {
				return printPassesJSON(cmd.OutOrStdout(), all)
			}
			return printPasses(cmd.OutOrStdout(), all)
		},
	}
	cmd.Flags().StringArrayVarP(&inputs, "input", "i", nil, "a rocprofv3 input `FILE`: text, YAML or JSON")
	return cmd
}

func printPassesJSON(w io.Writer, all []passes.Pass) error {
	var result struct {
		Passes [][]string `json:"passes"`
	}
	for _, pass := range all {
		result.Passes = append(result.Passes, pass.Events)
	}
	return cli.JSON(w).Encode(result)
}

func printPasses(w io.Writer, all []passes.Pass) error {
	for i, pass := range all {
		text := fmt.Sprintf("pass %d of %d", i+1, len(all))
		if include := pass.Filter.Include; include != nil {
			text += fmt.Sprintf(", kernels that match %#q", include)
		}
		if exclude := pass.Filter.Exclude; exclude != nil {
			text += fmt.Sprintf(", no kernels that match %#q", exclude)
		}
		if iterations := pass.Filter.Iterations; len(iterations) > 0 {
			text += ", launches " + iterations.String()
		}
		for _, event := range pass.Events {
			text += "\n  " + event
		}
		if _, err := fmt.Fprintln(w, text); err != nil {
			return err
		}
	}
	return nil
}
