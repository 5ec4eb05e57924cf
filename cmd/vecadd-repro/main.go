// Command vecadd-repro checks that a read includes every kernel that has finished. It replays the
// steps of a bug report against the C library PAPI, whose reads on AMD GPUs missed such kernels.
//
// It adds two vectors of 1,048,576 floats, waits for the kernel, and then reads the number of waves
// twice: with Peek, which has no barrier, and with Read, which has. It exits 1 if any Read is
// wrong. How many Peeks are stale depends on a race, so that number is only reported.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/multi"
)

const maxThreads = 256

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	code := cli.Execute(ctx, newCommand(), os.Args[1:])
	stop()
	os.Exit(code)
}

type options struct {
	cli.Flags
	rounds, threads int
	out             string
}

func newCommand() *cobra.Command {
	o := &options{Flags: cli.Flags{Mode: counters.Intercept}}
	cmd := &cobra.Command{
		Use:   "vecadd-repro",
		Short: "Check that a counter read includes every kernel that has finished",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.Register(cmd)
	cmd.Flags().IntVar(&o.rounds, "rounds", 200, "launches and reads on each thread")
	cmd.Flags().IntVar(&o.threads, "threads", 1, "threads that launch and read at once")
	cmd.Flags().StringVar(&o.out, "out", "", "write a profile, a trace, rows and regions of the rounds to `DIR`")
	return cmd
}

func (o *options) run(cmd *cobra.Command) error {
	if o.rounds < 1 {
		return cli.Usage(fmt.Errorf("--rounds is %d, and must be at least 1", o.rounds))
	}
	if o.threads < 1 || o.threads > maxThreads {
		return cli.Usage(fmt.Errorf("--threads is %d, and must be from 1 to %d", o.threads, maxThreads))
	}
	if o.out == "" && cmd.Flags().Changed("out") {
		return cli.Usage(errors.New("--out names no folder"))
	}
	session, err := o.Open(cmd)
	if err != nil {
		return err
	}
	result, err := o.reproduce(cmd.Context(), session)
	if err = multi.Join(err, session.Close()); err != nil {
		return err
	}
	err = o.Print(cmd, result)
	if err == nil && !result.Passed {
		err = errors.New(result.failure())
	}
	return err
}

func (o *options) reproduce(ctx context.Context, session *backend.Session) (_ *result, err error) {
	device, err := session.Device(ctx, 0)
	if err != nil {
		return nil, err
	}
	runtime, err := session.NewRuntime(device.Index)
	if err != nil {
		return nil, err
	}
	defer func() { err = multi.Join(err, runtime.Close()) }()

	r := &result{
		Version: resultVersion, Backend: session.Name, Device: device.Name, Mode: session.Mode().String(),
		WavesPerLaunch: runtime.WavesPerLaunch(), Rounds: o.rounds, Threads: o.threads,
	}
	p := player{library: session.Library, runtime: runtime, result: r}
	if err := p.playReport(ctx); err != nil {
		return nil, err
	}
	if err := p.record(ctx, o.out, func(p player) error { return p.repeat(ctx, o.rounds, o.threads) }); err != nil {
		return nil, err
	}
	if err := runtime.Verify(); err != nil {
		r.WrongSums = err.Error()
	}
	r.Passed = r.failure() == ""
	return r, nil
}
