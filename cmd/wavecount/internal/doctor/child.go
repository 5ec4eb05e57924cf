package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/eventname"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// launches is how many kernels a trial runs. It is enough to tell reads that lag one kernel behind
// from reads that count nothing.
const launches = 3

// Child is the body of a child process of [Examine]. It writes the answer to one request on w.
// Anything that it finds wrong with the machine is part of the answer, not an error.
func Child(ctx context.Context, argument string, w io.Writer) error {
	c := &child{w: w}
	if err := json.Unmarshal([]byte(argument), &c.request); err != nil {
		return fmt.Errorf("reading the doctor's request: %w", err)
	}
	if c.Device == nil {
		c.survey(ctx)
	} else {
		err := c.withSession(ctx, c.try)
		c.Trial.Passed, c.Trial.Trouble = err == nil, explain(err)
	}
	c.Done = true
	c.begin("exiting")
	return c.failed
}

type child struct {
	request
	message
	w      io.Writer
	failed error // the first error from writing to w
}

// begin tells the parent that a step begins, so that the parent can say where a child hung.
func (c *child) begin(step string) {
	c.Step = step
	text, err := json.Marshal(c.message)
	if err == nil {
		_, err = fmt.Fprintf(c.w, "%s%s\n", marker, text)
	}
	if c.failed == nil {
		c.failed = err
	}
}

func (c *child) withSession(ctx context.Context, use func(context.Context, *backend.Session) error) error {
	c.begin("opening " + c.Backend)
	session, err := backend.Open(ctx, c.Backend, io.Discard, counters.WithMode(c.Mode))
	if err != nil {
		return err
	}
	err = use(ctx, session)
	c.begin("closing " + c.Backend)
	return multi.Join(err, session.Close())
}

// ifAbsent holds the remedy for a backend that finds no GPU, for when its driver gives none.
var ifAbsent = map[string]string{
	backend.ROCm: "if the machine has an AMD GPU, load the amdgpu module, give a container /dev/kfd and /dev/dri, and check ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES",
	backend.CUDA: "if the machine has an NVIDIA GPU, install its driver, start a container with --gpus, and check CUDA_VISIBLE_DEVICES",
}

func (c *child) survey(ctx context.Context) {
	err := c.withSession(ctx, c.inventory)
	c.Survey.Trouble = explain(err)
	c.Survey.Reason = strings.TrimPrefix(c.Survey.Reason, c.Backend+": ")
	switch {
	case err == nil:
		c.Survey.State = On
	case errors.Is(err, counters.ErrNoDevice):
		c.Survey.State, c.Survey.Remedy = Absent, cmp.Or(c.Survey.Remedy, ifAbsent[c.Backend])
	default:
		c.Survey.State = Broken
	}
}

func (c *child) inventory(ctx context.Context, session *backend.Session) error {
	c.begin("listing devices")
	devices, err := session.Devices(ctx)
	for _, d := range devices {
		if d.Backend == c.Backend {
			c.Survey.Devices = append(c.Survey.Devices, Device{
				Index: d.Index, Name: d.Name, Arch: d.Arch, UUID: d.UUID, PCIAddress: d.PCIAddress,
				WaveSize: d.WaveSize, Warnings: d.Warnings, Trouble: explain(d.Err),
			})
		}
	}
	for _, b := range session.Backends() {
		for _, fact := range b.Facts {
			if b.Name == c.Backend {
				c.Survey.Facts = append(c.Survey.Facts, Fact(fact))
			}
		}
	}
	if c.Survey.Devices != nil {
		return nil // any error came from the CPU backend, which has a survey of its own
	}
	return err
}

func (c *child) try(ctx context.Context, session *backend.Session) (err error) {
	c.begin("looking up the wave counter")
	set, err := session.NewEventSet(eventname.Format(c.Backend, driver.Waves, *c.Device))
	if err != nil {
		return err
	}
	c.begin("loading the kernel")
	kernels, err := session.NewRuntime(*c.Device)
	if err != nil {
		return err
	}
	defer func() { err = multi.Join(err, kernels.Close()) }()
	stream, err := kernels.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = multi.Join(err, stream.Close()) }()
	c.Trial.WavesPerLaunch = kernels.WavesPerLaunch()

	c.begin("starting the counters")
	if err := set.Start(ctx); err != nil {
		return err
	}
	err = c.count(ctx, set, stream)
	c.begin("stopping the counters")
	if _, stopping := set.Stop(ctx); err == nil {
		err = stopping // after a failed read, this error would only repeat it
	}
	if err != nil {
		return err
	}
	c.begin("checking the kernel's result")
	if err := kernels.Verify(); err != nil {
		return err
	}
	c.Trial.Note, err = assess(c.Mode, c.Trial.WavesPerLaunch, c.Trial.Reads)
	return err
}

func (c *child) count(ctx context.Context, set *counters.EventSet, stream kernels.Stream) error {
	for launched := 0; ; launched++ {
		c.begin("reading the counters")
		values, err := set.Read(ctx)
		if err != nil {
			return err
		}
		c.Trial.Reads = append(c.Trial.Reads, values[0].Uint64())
		if launched == launches {
			return nil
		}
		c.begin("running the kernel")
		if err := multi.Join(stream.Launch(kernels.VecAdd), stream.Synchronize()); err != nil {
			return err
		}
	}
}

// assess checks the reads, one from before any launch and one after each, against the known count.
// Sampling mode counts other processes too, so there the known count is only a lower bound.
func assess(mode counters.Mode, perLaunch uint64, reads []uint64) (note string, err error) {
	var want uint64
	for i, got := range reads {
		if got < want || got > want && mode == counters.Intercept {
			return "", &driver.Error{
				Detail: fmt.Sprintf("read %d waves after %d launches, and should have read %d", got, i, want),
				Remedy: "act on the device's warnings, if any, or report this with the output of `wavecount doctor --json`",
			}
		}
		if got > want {
			note = "more waves ran than were launched here, so the trial shows only that none was missed; run it on an idle GPU for an exact answer"
		}
		want = got + perLaunch
	}
	return note, nil
}
