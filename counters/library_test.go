package counters_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
)

func newScriptedRig(t *testing.T, mode counters.Mode, script *scripted, options ...counters.Option) *rig {
	t.Helper()
	script.Device = emu.New()
	r := newRigOn(t, script.Device, append(options, counters.WithDriver(script), counters.WithMode(mode))...)
	r.fate(emu.DeliverOnFlush) // so that every read after a kernel reaches the driver
	return r
}

// hang blocks a driver call until the function returned is called.
func (r *rig) hang(script *scripted, call string) (unstick func()) {
	stuck, unstick := context.WithCancel(context.Background())
	r.t.Cleanup(unstick)
	script.on(call, func() error {
		<-stuck.Done()
		return nil
	})
	return unstick
}

func (r *rig) pass(d time.Duration) {
	<-r.within(d).Done()
	synctest.Wait()
}

func TestTheEnvironmentPicksTheModeAsInPAPI(t *testing.T) {
	mode := func(options ...counters.Option) counters.Mode {
		gpu := emu.New()
		return newRigOn(t, gpu, append(options, counters.WithDriver(gpu))...).Mode()
	}
	variables := []string{"ROCP_HSA_INTERCEPT", "PAPI_ROCP_SDK_DISPATCH_MODE"}
	for _, variable := range variables {
		t.Setenv(variable, "0")
	}
	for _, variable := range variables {
		assert.Equal(t, counters.Sampling, mode())
		t.Setenv(variable, "1")
		assert.Equal(t, counters.Intercept, mode())
		assert.Equal(t, counters.Sampling, mode(counters.WithMode(counters.Sampling)))
		t.Setenv(variable, "")
	}
}

func TestBadOptions(t *testing.T) {
	for name, options := range map[string][]counters.Option{
		"nil option":   {nil},
		"mode":         {counters.WithMode(9)},
		"nil driver":   {counters.WithDriver(nil)},
		"same name":    {counters.WithDriver(emu.New()), counters.WithDriver(emu.New())},
		"backend":      {counters.WithBackend("emu")},
		"watchdog":     {counters.WithWatchdog(-1)},
		"lost after":   {counters.WithLostAfter(0)},
		"nil receiver": {counters.WithErrorHandler(nil)},
	} {
		_, err := counters.Open(t.Context(), options...)
		assert.ErrorIs(t, err, counters.ErrInvalidArgument, name)
	}
}

func TestOpenNeverFallsBackToEmu(t *testing.T) {
	lib, err := counters.Open(t.Context())
	require.NoError(t, err)
	defer lib.Close()
	for _, b := range lib.Backends() {
		assert.NotEqual(t, "emu", b.Name)
		if b.Name != "perf" && b.Err == nil {
			t.Skip("needs a machine without a GPU")
		}
	}
	_, err = lib.NewEventSet("gpu:::waves")
	require.ErrorIs(t, err, counters.ErrNoDevice)
	assert.ErrorContains(t, err, "WithDriver(emu.New())")
	_, err = counters.Open(t.Context(), counters.WithBackend("cuda"))
	require.ErrorIs(t, err, counters.ErrNoDevice)
}

func TestOpenGivesUpOnADriverThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: t.Context()}
		script := &scripted{Device: emu.New()}
		r.hang(script, "open")
		begin := time.Now()
		lib, err := counters.Open(r.within(time.Second), counters.WithDriver(script))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(begin))
		assert.NoError(t, lib.Close())
	})
}

func TestStartWorksOnceTheCountersAreFree(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		script := new(scripted)
		r := newScriptedRig(t, mode, script)
		set := r.set()
		for _, kind := range []error{counters.ErrPermission, counters.ErrBusy} {
			script.fail("claim", &driver.Error{Kind: kind, Call: "vendorStart", Code: 35, Remedy: "ask nicely"})
			err := set.Start(r.ctx)
			require.ErrorIs(t, err, kind)
			assert.ErrorContains(t, err, "vendorStart returned 35; ask nicely")
			assert.Equal(t, counters.Stopped, set.State())
		}
		script.on("claim", nil)
		require.NoError(t, set.Start(r.ctx))
		r.run(add)
		r.gives(addWaves)(set.Stop(r.ctx))
	})
}

func TestAnAbandonedStartGivesItsClaimBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, mode, script)
			unstick := r.hang(script, "claim")
			require.ErrorIs(t, r.set().Start(r.within(time.Second)), context.DeadlineExceeded)
			unstick()
			synctest.Wait()
			assert.Equal(t, 1, script.count("release"))
		})
	})
}

func TestAnIdleReadMakesNoDriverCall(t *testing.T) {
	script := new(scripted)
	r := newScriptedRig(t, counters.Intercept, script)
	set := r.start()
	r.run(add)
	for range 3 {
		r.reads(set, addWaves)
	}
	assert.Equal(t, 1, script.count("read"))
}

func TestSlowCountersStayWarm(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := &scripted{slowStart: true}
			r := newScriptedRig(t, mode, script)
			for range 3 {
				set := r.start()
				r.run(add)
				r.gives(addWaves)(set.Stop(r.ctx))
				r.run(add)
				r.pass(900 * time.Millisecond)
			}
			assert.Equal(t, [2]int{1, 0}, [2]int{script.count("claim"), script.count("release")})
			r.pass(200 * time.Millisecond)
			assert.Equal(t, 1, script.count("release"))

			require.NoError(t, r.start().Close())
			require.NoError(t, r.Close())
			assert.Equal(t, 2, script.count("release"), "Close releases at once")

			script = &scripted{slowStart: true}
			require.NoError(t, newScriptedRig(t, mode, script, counters.WithKeepWarm(0)).start().Close())
			assert.Equal(t, 1, script.count("release"))
		})
	})
}

func TestCountersThatHaveFailedAreNotKeptWarm(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := &scripted{slowStart: true}
			r := newScriptedRig(t, mode, script)
			set := r.start()
			r.run(add)
			script.fail("read", counters.ErrLost)
			_, err := set.Stop(r.ctx)
			require.ErrorIs(t, err, counters.ErrLost)
			assert.Equal(t, 1, script.count("release"), "Stop releases them, so that the next Start takes them afresh")
		})
	})
}

func TestCountersAreNotReleasedUnderARunningKernel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := new(scripted)
		r := newScriptedRig(t, counters.Intercept, script)
		set := r.start()
		r.run(add)
		r.reads(set, addWaves)
		finish := r.block("slow")

		values, err := set.Stop(r.within(time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, []uint64{addWaves}, countsOf(values))
		assert.Equal(t, counters.Stopped, set.State())
		_, err = set.Read(r.ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded, "incomplete values are never a success")

		r.pass(time.Minute)
		assert.Zero(t, script.count("release"))
		finish()
		synctest.Wait()
		assert.Equal(t, 1, script.count("release"))
	})
}

func TestStopInACaptureReleasesWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := new(scripted)
		r := newScriptedRig(t, counters.Intercept, script)
		set, stream := r.start(), r.gpu.NewStream()
		r.run(add)
		require.NoError(t, stream.BeginCapture())
		script.fail("read", counters.ErrCaptureActive)
		script.fail("release", counters.ErrCaptureActive)

		for _, call := range []func(context.Context) ([]counters.Value, error){set.Read, set.Accum, set.Stop} {
			_, err := call(r.ctx)
			require.ErrorIs(t, err, counters.ErrCaptureActive)
		}
		assert.Equal(t, counters.Stopped, set.State())
		r.pass(time.Hour)

		script.on("read", nil)
		script.on("release", nil)
		_, err := stream.EndCapture()
		require.NoError(t, err)
		synctest.Wait()
		newRigOn(t, r.gpu, counters.WithDriver(r.gpu)).start()
		assert.Empty(t, r.reports)
	})
}

func TestCloseInACaptureReleasesWhenItEnds(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, mode, script)
			r.start()
			stream := r.gpu.NewStream()
			require.NoError(t, stream.BeginCapture())
			script.fail("release", counters.ErrCaptureActive)
			require.ErrorIs(t, r.Close(), counters.ErrCaptureActive)
			r.pass(time.Hour)

			refused := script.count("release")
			script.on("release", nil)
			_, err := stream.EndCapture()
			require.NoError(t, err)
			synctest.Wait()
			assert.Equal(t, refused+1, script.count("release"))
		})
	})
}

func TestHandlersMayCallTheSetWhileStopWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New()
		var set *counters.EventSet
		lib, err := counters.Open(t.Context(), counters.WithDriver(gpu), counters.WithMode(counters.Intercept),
			counters.WithErrorHandler(func(error) { assert.NoError(t, set.Close()) }))
		require.NoError(t, err)
		defer lib.Close()
		r := &rig{Library: lib, t: t, ctx: t.Context(), gpu: gpu}
		set = r.set()
		require.NoError(t, set.RecordKernels(&counters.KernelOptions{Buffer: 1, Handle: func(counters.Kernel) {
			<-time.After(time.Second)
			assert.NoError(t, set.Reset(r.ctx))
		}}))
		require.NoError(t, set.Start(r.ctx))
		r.run(oneWave, oneWave, oneWave)
		r.gives(3)(set.Stop(r.ctx))
		assert.Equal(t, counters.Closed, set.State(), "the handler heard of the dropped row")
	})
}

func TestStopGetsPastACallThatWaitsForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		r.block("endless")
		waiting := []<-chan outcome{inBackground(r.ctx, set.Accum), inBackground(r.ctx, set.Accum), inBackground(r.ctx, set.Read)}
		synctest.Wait()

		_, err := set.Stop(r.within(time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, counters.Stopped, set.State())
		for _, call := range waiting {
			assert.Error(t, (<-call).err)
		}
	})
}

func TestCloseDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := new(scripted)
		r := newScriptedRig(t, counters.Intercept, script)
		set := r.start()
		finish := r.block("slow")
		read := inBackground(r.ctx, set.Read)
		synctest.Wait()
		closing := inBackground(r.ctx, func(context.Context) ([]counters.Value, error) { return nil, r.Close() })
		synctest.Wait()

		_, err := r.NewEventSet("SQ_WAVES")
		require.ErrorIs(t, err, counters.ErrClosed)
		require.Empty(t, closing)
		finish()
		require.NoError(t, (<-closing).err)
		r.gives(1)((<-read).get())
		assert.Equal(t, 1, script.count("release"))
		require.NoError(t, r.Close())
	})
}

func TestCloseSaysWhatItAbandoned(t *testing.T) {
	t.Run("kernel", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, counters.Intercept)
			r.start()
			r.block("endless")
			begin := time.Now()
			assert.ErrorContains(t, r.Close(), `abandoned: emu device 0: 1 pending (kernel "endless"`)
			assert.Equal(t, 5*time.Second, time.Since(begin))
		})
	})
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, mode, script)
			set := r.start()
			unstick := r.hang(script, "read")
			r.run(add)
			_, err := set.Read(r.within(time.Second))
			require.ErrorIs(t, err, context.DeadlineExceeded, "the caller's deadline holds over a stuck vendor call")

			begin := time.Now()
			err = r.Close()
			assert.ErrorContains(t, err, "abandoned workers that did not return")
			assert.Equal(t, 6*time.Second, time.Since(begin))

			unstick()
			synctest.Wait()
			assert.Equal(t, 1, script.count("release"), "the counters follow when the call returns")
		})
	})
}

func TestEveryFailureOfAReleaseIsTold(t *testing.T) {
	script := &scripted{Device: emu.New(emu.WithDevices(2))}
	r := newRigOn(t, script.Device, counters.WithDriver(script), counters.WithMode(counters.Intercept))
	set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1")
	r.run(add)
	cause := errors.New("the vendor said no")
	script.fail("release", cause)
	values, err := set.Stop(r.ctx)
	require.ErrorIs(t, err, cause)
	assert.ErrorContains(t, err, "releasing scripted device 0")
	assert.ErrorContains(t, err, "releasing scripted device 1")
	assert.Equal(t, []uint64{addWaves, 0}, countsOf(values))
}
