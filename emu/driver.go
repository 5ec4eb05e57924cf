package emu

import (
	"context"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// narrowPoll is how often counters narrower than 64 bits are sampled.
const narrowPoll = 10 * time.Millisecond

// Name returns "emu". With [Device.Open] it implements [driver.Driver].
func (d *Device) Name() string { return "emu" }

// Open is called by [github.com/wavecount/wavecount/counters.Open]. Several libraries may have a
// machine open, but as on hardware only one at a time can count on a device.
func (d *Device) Open(context.Context, driver.Config) (driver.Conn, error) {
	if d.machine.err != nil {
		return nil, d.machine.err
	}
	return &conn{machine: d.machine}, nil
}

type conn struct{ machine *machine }

func (c *conn) Devices(context.Context) ([]driver.Device, error) {
	devices := make([]driver.Device, len(c.machine.devices))
	for i, d := range c.machine.devices {
		devices[i] = driverDevice{c, d}
	}
	return devices, nil
}

func (c *conn) Close(ctx context.Context) error {
	for _, d := range c.machine.devices {
		_ = driverDevice{c, d}.Close(ctx) // it cannot fail
	}
	return nil
}

// driverDevice is the [driver.Device] through which one connection counts on a device.
type driverDevice struct {
	conn   *conn
	device *Device
}

func (c driverDevice) Info() driver.DeviceInfo {
	d := c.device
	info := driver.DeviceInfo{
		Index: d.index, Name: "software GPU", Arch: "emu", UUID: fmt.Sprintf("EMU-%04d", d.index),
		WaveSize: WaveSize, CounterBits: d.machine.bits,
	}
	if info.CounterBits < 64 {
		info.PollEvery = narrowPoll
	}
	return info
}

// claim takes the device's counters for an interception or, if in is nil, for sampling.
func (c driverDevice) claim(in *interception) error {
	d := c.device
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.fault != nil:
		return d.fault
	case d.owner != nil:
		return &driver.Error{Kind: driver.ErrBusy, Detail: "another library is counting on the device", Remedy: "stop its sets"}
	}
	d.owner, d.interception = c.conn, in
	return nil
}

// Close releases the counters if this connection has them. It ends an interception or a sampler.
func (c driverDevice) Close(context.Context) error {
	d := c.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.owner == c.conn {
		d.owner, d.interception, d.records.unflushed = nil, nil, nil
	}
	return nil
}

func (c driverDevice) Intercept(_ context.Context, sink driver.Sink) (driver.Interception, error) {
	in := &interception{driverDevice: c, sink: sink, kernels: map[string]*driver.Kernel{}}
	if err := c.claim(in); err != nil {
		return nil, err
	}
	return in, nil
}

type interception struct {
	driverDevice
	sink driver.Sink

	// The device's mutex covers these.
	layout  *driver.Layout
	columns []counter
	kernels map[string]*driver.Kernel
}

// kernelLocked returns the description that all launches of a name share.
func (in *interception) kernelLocked(name string) *driver.Kernel {
	const remembered = 4096 // bounds the map, since a program may give each launch a new name
	k := in.kernels[name]
	if k == nil {
		k = &driver.Kernel{Name: name}
		if len(in.kernels) < remembered {
			in.kernels[name] = k
			k.ID = uint64(len(in.kernels))
		}
	}
	return k
}

func (in *interception) Configure(_ context.Context, layout *driver.Layout) error {
	columns, err := assign(layout.Counters)
	if err != nil {
		return err
	}
	in.device.mu.Lock()
	defer in.device.mu.Unlock()
	in.layout, in.columns = layout, columns
	return nil
}

// Synchronize has nothing to do: each kernel announces its own completion.
func (in *interception) Synchronize(context.Context, driver.Ticket) error { return nil }

func (in *interception) Flush(context.Context) error {
	d := in.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sendLocked(d.records.unflushed...)
	d.records.unflushed = nil
	return nil
}

func (c driverDevice) Sample(_ context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	columns, err := assign(counters)
	if err == nil {
		err = c.claim(nil)
	}
	if err != nil {
		return nil, err
	}
	s := &sampler{driverDevice: c, columns: columns}
	_ = s.takeSample() // if the device has faulted, the first Poll reports it
	s.polled = s.sample
	return s, nil
}

// sampler imitates hardware that takes samples on its own clock, by always being one sample behind:
// a poll returns the sample that the poll before it took.
type sampler struct {
	driverDevice
	columns []counter
	clock   driver.Timestamp
	sample  counts
	stamp   driver.Timestamp
	polled  counts // the sample that the last poll returned, at full width
}

func (s *sampler) Now() (driver.Timestamp, error) {
	s.clock++
	return s.clock, nil
}

func (s *sampler) takeSample() error {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	s.sample, s.stamp = s.device.totals, s.clock
	return s.device.fault
}

func (s *sampler) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	unused := 64 - s.device.machine.bits
	for i, column := range s.columns {
		dst[i] = s.sample[column] << unused >> unused
		if gain := s.sample[column] - s.polled[column]; gain<<unused>>unused != gain {
			return 0, &driver.Error{
				Kind: driver.ErrLost, Detail: fmt.Sprintf("%s went all the way round between two samples", hardware[column].name),
				Remedy: "use wider counters",
			}
		}
	}
	s.polled = s.sample
	stamp := s.stamp
	return stamp, s.takeSample()
}
