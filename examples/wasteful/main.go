// Command wasteful is the program of the walk-through in docs/attribution.md: a small solver that
// moves more memory than it needs to.
//
//	go run ./examples/wasteful -out before
//	go run ./examples/wasteful -out after -fixed
//
// It launches this repository's test kernels, so that it runs on any backend. A program of your own
// launches through whatever binding it has.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/kernels"
)

const (
	steps  = 20
	stages = 3
	probes = 4
)

func main() {
	name := flag.String("backend", backend.Auto, strings.Join(backend.Names, ", "))
	events := flag.String("e", "gpu:::bytes_read,gpu:::waves", "the events, with commas between")
	out := flag.String("out", "results", "the result folder")
	fixed := flag.Bool("fixed", false, "run without the waste")
	flag.Parse()
	if err := run(context.Background(), *name, strings.Split(*events, ","), *out, *fixed); err != nil {
		fmt.Fprintln(os.Stderr, "wasteful:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, name string, events []string, out string, fixed bool) error {
	lib, err := backend.Open(ctx, name, os.Stderr, counters.WithMode(counters.Intercept))
	if err != nil {
		return err
	}
	defer lib.Close()
	kernels, err := lib.NewRuntime(0)
	if err != nil {
		return err
	}
	defer kernels.Close()
	stream, err := kernels.NewStream()
	if err != nil {
		return err
	}
	defer stream.Close()

	set, err := lib.NewEventSet(events...)
	if err != nil {
		return err
	}
	recorder, err := export.Record(ctx, set, out, export.Options{
		Kernels:  &counters.KernelOptions{Stacks: true},
		Interval: 10 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	s := solver{stream: stream, regions: recorder.Regions(), fixed: fixed}
	failed := s.solve(ctx)
	values, err := recorder.Stop(ctx)
	if err := errors.Join(failed, err); err != nil {
		return err
	}
	for _, v := range values {
		fmt.Println(v, v.Name())
	}
	return nil
}

type solver struct {
	stream  kernels.Stream
	regions *counters.Regions
	fixed   bool
}

func (s *solver) solve(ctx context.Context) error {
	for range steps {
		if err := s.regions.Begin(ctx, "step"); err != nil {
			return err
		}
		err := errors.Join(s.regions.Do(ctx, "advance", s.advance), s.regions.Do(ctx, "monitor", s.monitor), s.regions.End(ctx, "step"))
		if err != nil {
			return err
		}
	}
	return nil
}

// advance is the real work.
func (s *solver) advance() error {
	for range stages {
		if err := s.stream.Launch(kernels.AddScale); err != nil {
			return err
		}
	}
	return nil
}

// monitor looks at the field in a few places. The waste is here: each probe computes the whole
// field again, although it has not changed.
func (s *solver) monitor() error {
	for i := range probes {
		if i == 0 || !s.fixed {
			if err := s.computeField(); err != nil {
				return err
			}
		}
		if err := s.probe(); err != nil {
			return err
		}
	}
	return nil
}

func (s *solver) computeField() error { return s.stream.Launch(kernels.VecAdd) }

func (s *solver) probe() error { return s.stream.Launch(kernels.Scale) }
