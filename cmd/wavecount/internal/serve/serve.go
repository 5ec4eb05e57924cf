// Package serve serves a machine's GPU counters and sensors to Prometheus.
//
// Each scrape is a read, so it includes every kernel that finished before it. No scrape resets
// anything, so any number may come at once. A device that is not counting has no counter series,
// since a series that stopped rising would look like an idle GPU.
package serve

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/multi"
)

// Config says what to export.
type Config struct {
	// Devices are the devices to export. Those that are not GPUs are skipped.
	Devices []counters.Device
	// Events replace the defaults. One that names no device is counted on each.
	Events []string
	// Pipes are the pipes for floating point whose activity is among the defaults.
	Pipes []tracing.Role
	// Drivers holds the driver's own view of the Devices, by backend. A device that it lacks has no
	// sensors, and fewer activities.
	Drivers map[string][]driver.Device
	// Released leaves the counters alone until [Exporter.Reclaim].
	Released bool
	// DCGM adds the metrics of NVIDIA's dcgm-exporter.
	DCGM bool
	// WebConfig, if not empty, is the file that sets up TLS and passwords.
	WebConfig string
	// ReadTimeout is how long a scrape waits for one device.
	ReadTimeout time.Duration
	// CheckEvery is how often a device is checked, and how often a failed claim is tried again.
	CheckEvery time.Duration
	Log        *log.Logger
}

// Exporter counts on some GPUs. It is a [prometheus.Collector].
type Exporter struct {
	config  Config
	devices []*device
}

// New chooses each device's events, and claims nothing yet. The library must be in sampling mode,
// and opened with [counters.WithKeepWarm] of 0, or [Exporter.Release] takes effect late.
func New(lib *counters.Library, config Config) (*Exporter, error) {
	requests, err := parseRequests(config.Events)
	if err != nil {
		return nil, err
	}
	gpus := slices.DeleteFunc(slices.Clone(config.Devices), func(d counters.Device) bool { return d.Kind != counters.GPU })
	for _, r := range requests {
		if !slices.ContainsFunc(gpus, r.isFor) {
			return nil, fmt.Errorf("%w: %q is an event of none of the GPUs that are served", counters.ErrInvalidArgument, r.text)
		}
	}

	e := &Exporter{config: config}
	for _, info := range gpus {
		d := newDevice(lib, info, &e.config)
		switch {
		case requests != nil && !slices.ContainsFunc(requests, func(r request) bool { return r.isFor(info) }):
			continue
		case info.Err != nil:
		case requests == nil:
			d.chooseDefaults()
		default:
			d.columns, err = chosenColumns(lib, info, requests)
			if err != nil {
				return nil, err
			}
		}
		d.findSensors()
		e.devices = append(e.devices, d)
	}
	return e, nil
}

// Events returns the canonical names of what is counted.
func (e *Exporter) Events() []string {
	var events []string
	for _, d := range e.devices {
		events = append(events, eventsOf(d.columns)...)
	}
	return events
}

// Devices returns the GPUs that have events to count.
func (e *Exporter) Devices() []counters.Device {
	var devices []counters.Device
	for _, d := range e.devices {
		if d.columns != nil {
			devices = append(devices, d.info)
		}
	}
	return devices
}

// Start claims the counters, and keeps them claimed until stop is called. It fails only if no
// device can be counted. A device that another profiler holds is not a failure, because it can be
// claimed later.
func (e *Exporter) Start(ctx context.Context) (stop func(), err error) {
	if e.config.Released {
		err = e.startReleased()
	} else {
		err = e.claimAll(ctx)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	for _, d := range e.devices {
		if d.columns != nil {
			group.Go(func() { d.run(ctx) })
		}
		if d.sensors != nil {
			group.Go(func() { d.sensors.watchFaults(ctx) })
		}
	}
	return func() {
		cancel()
		group.Wait()
	}, nil
}

func (e *Exporter) claimAll(ctx context.Context) error {
	outcomes := make([]error, len(e.devices))
	failed := multi.Each(len(e.devices), func(i int) error {
		outcomes[i] = e.devices[i].firstClaim(ctx)
		return outcomes[i]
	})
	if !slices.ContainsFunc(outcomes, func(err error) bool { return err == nil || errors.Is(err, counters.ErrBusy) }) {
		headline := "no GPU can be counted"
		if e.hasSensors() {
			headline += " (--released serves the sensors alone)"
		}
		return multi.Join(errors.New(headline), failed)
	}
	for i, d := range e.devices {
		d.logOutcome(outcomes[i])
	}
	return nil
}

func (e *Exporter) hasSensors() bool {
	return slices.ContainsFunc(e.devices, func(d *device) bool { return d.sensors != nil })
}

func (e *Exporter) startReleased() error {
	if !e.hasSensors() && e.Devices() == nil {
		return errors.New("no GPU has sensors or counters to serve")
	}
	for _, d := range e.devices {
		d.want(false)
		d.markReleased()
	}
	return nil
}

// Release gives the counters up for another profiler, in the background.
func (e *Exporter) Release() { e.want(false) }

// Reclaim takes the counters back after [Exporter.Release], as soon as they are free.
func (e *Exporter) Reclaim() { e.want(true) }

func (e *Exporter) want(counting bool) {
	for _, d := range e.devices {
		d.want(counting)
	}
}

// source returns the device's entry in [Config.Drivers], or nil.
func (d *device) source() driver.Device {
	for _, source := range d.config.Drivers[d.info.Backend] {
		if source.Info().Index == d.info.Index {
			return source
		}
	}
	return nil
}

func (d *device) chooseDefaults() {
	var traits tracing.Traits
	if sampler, ok := d.source().(tracing.Sampler); ok {
		traits, _ = sampler.Traits() // Only the overview is needed, and that is given even with an error.
	}
	var leftOut []error
	d.columns, leftOut = defaultColumns(d.lib, d.info, activities(traits.Overview, d.config.Pipes))
	if d.columns == nil {
		d.info.Err = multi.Join(leftOut...)
		return
	}
	for _, why := range leftOut {
		d.config.Log.Printf("%s: left out: %v", d.name, why)
	}
}

func (d *device) firstClaim(ctx context.Context) error {
	if d.info.Err != nil {
		return fmt.Errorf("%s: %w", d.name, d.info.Err)
	}
	if d.columns == nil {
		return fmt.Errorf("%s: -e names only sensors", d.name)
	}
	for _, warning := range d.info.Warnings {
		d.config.Log.Printf("%s: warning: %s", d.name, warning)
	}
	return d.claim(ctx)
}

// logOutcome logs the outcome of a claim, unless it repeats the failure that was logged last.
func (d *device) logOutcome(outcome error) {
	switch {
	case outcome == nil:
		d.lastLogged = ""
		d.config.Log.Printf("%s: counting %s", d.name, strings.Join(eventsOf(d.columns), " "))
	case outcome.Error() != d.lastLogged:
		d.lastLogged = outcome.Error()
		d.config.Log.Printf("not counting: %v", outcome)
	}
}
