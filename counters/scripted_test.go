package counters_test

import (
	"context"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
)

// scripted is emu's driver with other traits, and a hook before each call.
type scripted struct {
	*emu.Device
	slowStart bool

	mu    sync.Mutex // covers the fields below
	hooks map[string]func() error
	calls map[string]int
	sink  driver.Sink
}

// on makes a call run hook first, and fail if that does. Nil removes it.
func (s *scripted) on(call string, hook func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hooks == nil {
		s.hooks = map[string]func() error{}
	}
	s.hooks[call] = hook
}

func (s *scripted) fail(call string, err error) { s.on(call, func() error { return err }) }

func (s *scripted) count(call string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[call]
}

func (s *scripted) ledger() driver.Sink {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sink
}

func (s *scripted) before(call string, then func() error) error {
	s.mu.Lock()
	if s.calls == nil {
		s.calls = map[string]int{}
	}
	s.calls[call]++
	hook := s.hooks[call]
	s.mu.Unlock()
	if hook != nil {
		if err := hook(); err != nil {
			return err
		}
	}
	return then()
}

func (*scripted) Name() string { return "scripted" }

func (s *scripted) Open(ctx context.Context, cfg driver.Config) (driver.Conn, error) {
	conn := scriptedConn{script: s}
	err := s.before("open", func() (err error) {
		conn.Conn, err = s.Device.Open(ctx, cfg)
		return err
	})
	return conn, err
}

type scriptedConn struct {
	driver.Conn
	script *scripted
}

func (c scriptedConn) Devices(ctx context.Context) ([]driver.Device, error) {
	devices, err := c.Conn.Devices(ctx)
	for i, d := range devices {
		devices[i] = scriptedDevice{d, c.script}
	}
	return devices, err
}

type scriptedDevice struct {
	driver.Device
	script *scripted
}

func (d scriptedDevice) Info() driver.DeviceInfo {
	info := d.Device.Info()
	info.SlowStart = d.script.slowStart
	return info
}

func (d scriptedDevice) Check(counters []driver.Counter) error {
	return d.script.before("check", func() error { return d.Device.Check(counters) })
}

func (d scriptedDevice) Intercept(ctx context.Context, sink driver.Sink) (driver.Interception, error) {
	in := scriptedInterception{script: d.script}
	d.script.mu.Lock()
	d.script.sink = sink
	d.script.mu.Unlock()
	err := d.script.before("claim", func() (err error) {
		in.Interception, err = d.Device.(driver.Interceptor).Intercept(ctx, sink)
		return err
	})
	return in, err
}

func (d scriptedDevice) Sample(ctx context.Context, counters []driver.Counter) (driver.SampleStream, error) {
	stream := scriptedStream{script: d.script}
	err := d.script.before("claim", func() (err error) {
		stream.SampleStream, err = d.Device.(driver.Sampler).Sample(ctx, counters)
		return err
	})
	return stream, err
}

type scriptedInterception struct {
	driver.Interception
	script *scripted
}

func (in scriptedInterception) Synchronize(ctx context.Context, cut driver.Ticket) error {
	return in.script.before("read", func() error { return in.Interception.Synchronize(ctx, cut) })
}

func (in scriptedInterception) Close(ctx context.Context) error {
	return in.script.before("release", func() error { return in.Interception.Close(ctx) })
}

type scriptedStream struct {
	driver.SampleStream
	script *scripted
}

func (s scriptedStream) Poll(ctx context.Context, dst []uint64) (stamp driver.Timestamp, err error) {
	err = s.script.before("read", func() (err error) {
		stamp, err = s.SampleStream.Poll(ctx, dst)
		return err
	})
	return stamp, err
}

func (s scriptedStream) Close(ctx context.Context) error {
	return s.script.before("release", func() error { return s.SampleStream.Close(ctx) })
}
