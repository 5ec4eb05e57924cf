// Package serve serves a machine's GPU counters to Prometheus.
//
// Each scrape is a Read, so it holds every kernel that finished before it. No
// scrape resets anything, so any number may come at once. A device that is not
// counting has no counter series, since a frozen one would look like an idle GPU.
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
	"github.com/wavecount/wavecount/internal/multi"
)

// Config says what to export.
type Config struct {
	// Devices may include the CPU, which is passed over.
	Devices []counters.Device
	// Events replace the defaults. One that names no device is counted on each.
	Events []string
	// ReadTimeout is how long a scrape waits for one device.
	ReadTimeout time.Duration
	// CheckEvery is how often a device is checked, or claimed if it was not to be had.
	CheckEvery time.Duration
	Log        *log.Logger
}

// Exporter counts on some GPUs. It is a prometheus.Collector.
type Exporter struct {
	config  Config
	devices []*device
}

// New chooses each device's events, and claims nothing yet. The library must be
// in sampling mode, and for Release to be prompt it must not keep counters warm.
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
			if d.columns, err = chosenColumns(lib, info, requests); err != nil {
				return nil, err
			}
		}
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

// Start claims the counters, and keeps them claimed until stop is called. It
// fails only if no device counts and none is just in another profiler's hands.
func (e *Exporter) Start(ctx context.Context) (stop func(), err error) {
	outcomes := make([]error, len(e.devices))
	failed := multi.Each(len(e.devices), func(i int) error {
		outcomes[i] = e.devices[i].begin(ctx)
		return outcomes[i]
	})
	if !slices.ContainsFunc(outcomes, func(err error) bool { return err == nil || errors.Is(err, counters.ErrBusy) }) {
		return nil, multi.Join(errors.New("no GPU can be counted"), failed)
	}
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	for i, d := range e.devices {
		d.tell(outcomes[i])
		if d.columns != nil {
			group.Go(func() { d.tend(ctx) })
		}
	}
	return func() {
		cancel()
		group.Wait()
	}, nil
}

// Release gives the counters up for another profiler, in the background.
func (e *Exporter) Release() { e.want(false) }

// Reclaim takes them back, as soon as they are free.
func (e *Exporter) Reclaim() { e.want(true) }

func (e *Exporter) want(counting bool) {
	for _, d := range e.devices {
		d.wanted.Store(counting)
		d.nudge()
	}
}

func (d *device) chooseDefaults() {
	var leftOut []error
	if d.columns, leftOut = defaultColumns(d.lib, d.info); d.columns == nil {
		d.info.Err = multi.Join(leftOut...)
		return
	}
	for _, why := range leftOut {
		d.config.Log.Printf("%s: left out: %v", d.name, why)
	}
}

// begin makes the first claim.
func (d *device) begin(ctx context.Context) error {
	if d.info.Err != nil {
		return fmt.Errorf("%s: %w", d.name, d.info.Err)
	}
	for _, warning := range d.info.Warnings {
		d.config.Log.Printf("%s: warning: %s", d.name, warning)
	}
	return d.claim(ctx)
}

// tell logs the outcome of a claim, unless it is the failure that was last told.
func (d *device) tell(outcome error) {
	switch {
	case outcome == nil:
		d.told = ""
		d.config.Log.Printf("%s: counting %s", d.name, strings.Join(eventsOf(d.columns), " "))
	case outcome.Error() != d.told:
		d.told = outcome.Error()
		d.config.Log.Printf("not counting: %v", outcome)
	}
}
