package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/cmd/wavecount/internal/passes"
	"github.com/wavecount/wavecount/cmd/wavecount/internal/stat"
	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/inject"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
)

// minInterval is about what one Read takes on NVIDIA.
const minInterval = 10 * time.Millisecond

const emuIsBlind = "nothing was counted: emu, the software GPU, lives inside one Go program and sees no other process"

// statCommand is the flags of stat.
type statCommand struct {
	*cli.Flags
	events, pmc, inputs []string
	file                string
	top                 int
	options             stat.Options
}

func newStat(flags *cli.Flags) *cobra.Command {
	s := &statCommand{Flags: flags}
	cmd := &cobra.Command{
		Use:   "stat [-e EVENTS | --pmc EVENTS | -i FILE] [-o DIR] -- COMMAND [ARG...]",
		Short: "Run a command, and count what it does on the GPUs",
		Long: "Stat runs an unmodified command, counts GPU events, and exits as the command did.\n" +
			"Sampling mode counts all that runs on the GPUs meanwhile. Intercept mode counts\n" +
			"the command's own kernels, and needs libwavecount.so. Events that do not fit the\n" +
			"hardware together run the command once for each pass.",
		Example: "  wavecount stat -- ./solver\n" +
			"  wavecount stat --kernels -e gpu:::waves,gpu:::bytes_read -o results -- python train.py\n" +
			"  mpirun -n 4 wavecount stat --mode intercept -i counters.txt -o results -- ./solver",
		RunE: s.run,
	}
	f := cmd.Flags()
	f.SetInterspersed(false) // the command's own flags are not ours
	f.StringArrayVarP(&s.events, "events", "e", nil, "the `EVENTS` to count, with commas between (default: the portable ones that fit one pass)")
	f.StringArrayVar(&s.pmc, "pmc", nil, "rocprofv3's name for -e `EVENTS`")
	f.StringArrayVarP(&s.inputs, "input", "i", nil, "a rocprofv3 input `FILE`: text, YAML or JSON")
	f.StringVarP(&s.options.Dir, "out", "o", "", "keep the result files in `DIR`, for wavecount report")
	f.BoolVarP(&s.options.Kernels, "kernels", "k", false, "count each kernel apart, which runs them one at a time; implies intercept mode")
	f.BoolVar(&s.options.Collectives, "collectives", false, "time NCCL's or RCCL's calls; counters are then read only if asked for")
	f.IntVar(&s.top, "top", 20, "list at most `N` kernels, or with 0 all")
	f.IntVarP(&s.options.Repeats, "repeat", "r", 1, "measure `N` times, and give the mean and the spread")
	f.DurationVarP(&s.options.Interval, "interval", "I", 0, "also print the counts of each `TIME`, such as 500ms")
	f.StringVar(&s.file, "result-file", "", "write the result to `FILE`, and leave standard output to the command")
	return cmd
}

func (s *statCommand) check(cmd *cobra.Command, args []string) error {
	given := cmd.Flags().Changed
	switch dash := cmd.ArgsLenAtDash(); {
	case len(args) == 0:
		return errors.New("there is no command to run; write it after --")
	case dash < 0 && len(s.pmc) > 0 && slices.Contains(args, "--"):
		return fmt.Errorf("%q stands before --; put commas between events, as in --pmc A,B", args[0])
	case len(s.inputs) > 1:
		return errors.New("-i is given more than once; put the groups in one file")
	case (given("events") || given("pmc")) && len(passes.Names(slices.Concat(s.events, s.pmc))) == 0:
		return errors.New("the list of events is empty")
	case slices.Contains(s.inputs, ""), given("out") && s.options.Dir == "", given("result-file") && s.file == "":
		return errors.New("the name of a file or folder is empty")
	case s.options.Repeats < 1:
		return errors.New("--repeat needs at least 1")
	case s.top < 0:
		return errors.New("--top needs at least 0")
	case given("interval") && s.options.Interval < minInterval:
		return fmt.Errorf("--interval needs at least %v", minInterval)
	default:
		return nil
	}
}

func (s *statCommand) run(cmd *cobra.Command, args []string) error {
	if err := s.check(cmd, args); err != nil {
		return cli.Usage(err)
	}
	// The environment is taken now, since opening a driver may add to it.
	s.options.Command, s.options.Env = args, inject.TakeEnviron()
	s.options.Streams = stat.Streams{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}

	plan := s.plan
	if s.options.Collectives {
		plan = s.planCollectives
	}
	release, err := plan(cmd)
	if err != nil {
		return err
	}
	defer release()
	if s.file == "" {
		if s.JSON { // standard output must hold the JSON alone
			s.options.Streams.Out = s.options.Streams.Err
		}
		return s.measure(cmd, cmd.OutOrStdout())
	}
	file, err := createResultFile(s.file)
	if err != nil {
		return fmt.Errorf("making the result file: %w", err)
	}
	return multi.Join(s.measure(cmd, file), file.Close())
}

// createResultFile empties the file, unless others write to it too: the other
// ranks of a job, or a standard stream.
func createResultFile(path string) (*os.File, error) {
	_, _, shared := result.Rank()
	if info, err := os.Stat(path); err == nil {
		for _, stream := range []*os.File{os.Stdout, os.Stderr} {
			if other, err := stream.Stat(); err == nil && os.SameFile(info, other) {
				shared = true
			}
		}
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !shared {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o666)
}

// plan opens the backend and fills in what is to be counted.
func (s *statCommand) plan(cmd *cobra.Command) (release func(), err error) {
	var input string
	if len(s.inputs) > 0 {
		input = s.inputs[0]
	}
	events := passes.Names(slices.Concat(s.events, s.pmc))
	if err := stat.CheckNames(events); err != nil {
		return nil, err
	}
	request, err := passes.Read(input, events, cmd.ErrOrStderr())
	if err != nil {
		return nil, err
	}
	if s.options.Kernels || request.Filtered() {
		if s.Mode == counters.Sampling {
			return nil, cli.Usage(errors.New("sampling mode cannot tell kernels apart, as --kernels and kernel filters must; use --mode intercept"))
		}
		s.Mode = counters.Intercept
	}

	session, err := s.Open(cmd, counters.WithKeepWarm(0))
	if err != nil {
		return nil, err
	}
	// By then the counts are out, and the command's exit code matters more.
	release = func() { _ = session.Close() }
	s.options.Plan, err = stat.NewPlan(cmd.Context(), session.Library, request, cmd.ErrOrStderr())
	if err == nil && session.Mode() == counters.Intercept {
		if s.options.Library, err = inject.FindLibrary(); err != nil {
			err = fmt.Errorf("intercept mode loads a library into the command, and --mode sampling does not: %w", err)
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	if session.Emu != nil {
		s.options.Plan.Blind = emuIsBlind
	}
	return release, nil
}

func (s *statCommand) measure(cmd *cobra.Command, out io.Writer) error {
	if !s.JSON {
		// A failure shows again when the result is written.
		s.options.OnInterval = func(i stat.Interval) { _ = i.Write(out) }
	}
	outcome, err := stat.Measure(cmd.Context(), s.options)
	if outcome == nil {
		return err
	}
	merged := outcome.Result()
	if s.JSON {
		err = multi.Join(err, merged.WriteJSON(out))
	} else {
		err = multi.Join(err, merged.WriteText(out, s.top))
	}
	if outcome.ExitCode != 0 {
		return &cli.ExitError{Code: outcome.ExitCode, Err: err}
	}
	return err
}
