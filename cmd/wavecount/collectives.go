package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/inject"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/report"
)

// planCollectives is plan for --collectives, which by itself leaves the GPU's
// counters alone.
func (s *statCommand) planCollectives(cmd *cobra.Command) (release func(), err error) {
	if s.options.Library, err = inject.FindLibrary(); err != nil {
		return nil, fmt.Errorf("--collectives loads a plugin into the command: %w", err)
	}
	if other := os.Getenv(collective.PluginVariable); other != "" && other != s.options.Library {
		return nil, cli.Usage(fmt.Errorf("NCCL and RCCL load one profiler, and %s names %q; unset it", collective.PluginVariable, other))
	}
	if !slices.ContainsFunc([]string{"events", "pmc", "input", "kernels", "interval", "mode"}, cmd.Flags().Changed) {
		return func() {}, nil
	}
	if release, err = s.plan(cmd); err == nil && s.options.Plan.Library.Mode() == counters.Intercept {
		cmd.PrintErrln("warning: intercept mode can deadlock kernels that wait for each other, as collectives do; sampling mode cannot")
	}
	return release, err
}

// loadWithCollectives reads a folder that holds counters, collectives or both,
// and writes the collectives' timeline if trace names a file.
func loadWithCollectives(dir, trace string) (*report.Report, error) {
	r, err := report.Load(dir)
	if err != nil && !errors.Is(err, result.ErrNoResults) {
		return nil, badFolder(err)
	}
	ranks, unreadable := collective.Load(dir)
	switch {
	case unreadable != nil:
		return nil, badFolder(unreadable)
	case ranks == nil && err != nil:
		return nil, badFolder(err)
	case ranks == nil && trace != "":
		return nil, badFolder(fmt.Errorf("--trace draws collectives, and %s has none; `wavecount stat --collectives` records them", dir))
	case ranks == nil:
		return r, nil
	case err != nil:
		r = report.Merge(nil)
	}
	found := collective.NewReport(ranks)
	r.Sections = map[string]report.Section{collective.Folder: found}
	if trace != "" {
		return r, collective.WriteTrace(trace, false, found.Records())
	}
	return r, nil
}
