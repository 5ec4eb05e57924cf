package counters_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
)

// The tests in this file run on synctest's clock, so they can assert exactly how long a call takes.

// took returns how long f took.
func took(f func()) time.Duration {
	begin := time.Now()
	f()
	return time.Since(begin)
}

// slowHost is a hostDriver of a CPU, on which one kind of call takes an hour.
type slowHost struct {
	*hostDriver
	slowCall atomic.Pointer[string]
	probes   atomic.Int64 // how many are open
	closeErr error
}

func newSlowHost(call string) *slowHost {
	h := &slowHost{hostDriver: &hostDriver{name: "perf"}}
	h.slowCall.Store(&call)
	return h
}

func (h *slowHost) enter(call string) {
	if call == *h.slowCall.Load() {
		<-time.After(time.Hour)
	}
}

func (h *slowHost) Open(context.Context, driver.Config) (driver.Conn, error) { return h, nil }
func (h *slowHost) Devices(context.Context) ([]driver.Device, error)         { return []driver.Device{h}, nil }
func (h *slowHost) Info() driver.DeviceInfo                                  { h.enter("Info"); return driver.DeviceInfo{} }
func (h *slowHost) Check([]driver.Counter) error                             { h.enter("Check"); return nil }
func (h *slowHost) Close(context.Context) error                              { h.enter("Close"); return nil }

func (h *slowHost) Probe([]driver.Counter, driver.ThreadID) (driver.Probe, error) {
	h.enter("Probe")
	h.probes.Add(1)
	return slowProbe{h}, nil
}

type slowProbe struct{ host *slowHost }

func (slowProbe) Read([]uint64) error { return nil }

func (p slowProbe) Close() error {
	p.host.enter("Probe.Close")
	p.host.probes.Add(-1)
	return p.host.closeErr
}

func TestASlowAddHoldsUpNoOtherCall(t *testing.T) {
	// This test is on the real clock, since synctest's stands still while a mutex is awaited.
	script := new(scripted)
	r := newScriptedRig(t, counters.Intercept, script)
	set := r.set()
	checking, release := make(chan struct{}), make(chan struct{})
	script.on("check", func() error {
		close(checking)
		<-release
		return nil
	})
	adding := inBackground(r.ctx, func(context.Context) ([]counters.Value, error) { return nil, set.Add("GRBM_COUNT") })
	<-checking

	others := inBackground(r.ctx, func(ctx context.Context) ([]counters.Value, error) {
		if err := set.Start(ctx); err != nil {
			return nil, err
		}
		values, err := set.Read(ctx)
		return values, errors.Join(err, set.Close())
	})
	select {
	case got := <-others:
		close(release)
		r.gives(0)(got.get())
	case <-time.After(time.Minute):
		close(release)
		t.Fatal("the calls waited for Add")
	}
	assert.ErrorIs(t, (<-adding).err, counters.ErrClosed)
	assert.Len(t, set.Events(), 1)
}

func TestAddsAtOnceLoseNoEvent(t *testing.T) {
	script := new(scripted)
	r := newScriptedRig(t, counters.Intercept, script)
	for range 200 {
		set := r.set()
		script.on("check", func() error { runtime.Gosched(); return nil })
		var group sync.WaitGroup
		for _, name := range tcc[:3] {
			group.Go(func() { assert.NoError(t, set.Add(name)) })
		}
		group.Wait()
		require.Len(t, set.Events(), 4)
	}
}

func TestDevicesEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, nil, counters.WithDriver(newSlowHost("Info")))
		assert.Equal(t, time.Second, took(func() {
			_, err := r.Devices(r.within(time.Second))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}))
		r.pass(time.Hour)
	})
}

func TestStartOnACPUEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := newSlowHost("Probe")
		r := newRigOn(t, nil, counters.WithDriver(host))
		set := r.set("perf:::ticks")
		assert.Equal(t, time.Second, took(func() {
			assert.ErrorIs(t, set.Start(r.within(time.Second)), context.DeadlineExceeded)
		}))
		r.pass(time.Hour)
		assert.Zero(t, host.probes.Load(), "the probe that came too late is closed")
	})
}

func TestStopOnACPUEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := newSlowHost("Probe.Close")
		host.closeErr = errors.New("the probe would not close")
		r := newRigOn(t, nil, counters.WithDriver(host))
		set := r.start("perf:::ticks")
		assert.Equal(t, time.Second, took(func() { r.gives(0)(set.Stop(r.within(time.Second))) }))
		r.pass(time.Hour)
		require.Len(t, r.reports, 1)
		assert.ErrorIs(t, <-r.reports, host.closeErr)
	})
}

func TestAFailedOpenEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: t.Context()}
		broken := &scripted{Device: emu.New()}
		broken.fail("open", counters.ErrPermission)
		assert.Equal(t, time.Second, took(func() {
			_, err := counters.Open(r.within(time.Second), counters.WithDriver(newSlowHost("Close")), counters.WithDriver(broken),
				counters.WithErrorHandler(func(error) {}))
			assert.ErrorIs(t, err, counters.ErrPermission)
		}))
		r.pass(time.Hour)
	})
}

func TestASeriesWaitsOneSecondForItsLastPoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		time.AfterFunc(time.Millisecond, func() { r.block("endless") })
		var last error
		assert.Equal(t, 3*time.Second, took(func() {
			for _, last = range r.set().Series(r.within(2*time.Second), time.Hour) {
				assert.ErrorIs(t, last, context.DeadlineExceeded)
			}
		}))
		assert.ErrorContains(t, last, `kernel "endless"`)
	})
}
