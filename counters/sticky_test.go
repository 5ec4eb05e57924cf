package counters_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/thread"
)

func TestTheWatchdogReportsAStallWithoutAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		begin := time.Now()
		finish := r.block("spin")

		report := <-r.reports
		assert.InDelta(t, 10, time.Since(begin).Minutes(), 1.25)
		require.ErrorIs(t, report, counters.ErrStalled)
		assert.Regexp(t, `emu device 0: kernel "spin"( from thread \d+)?, not finished after 10m0s`, report.Error())

		finish()
		r.run()
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, report)
		_, err = set.Stop(r.ctx)
		require.ErrorIs(t, err, report)
		require.NoError(t, set.Start(r.ctx))
		r.run(add)
		r.reads(set, addWaves)
	})
}

func TestALongQueueThatMovesIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept, counters.WithWatchdog(time.Minute))
		set := r.start()
		for range 20 {
			require.NoError(t, r.gpu.Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) { <-time.After(50 * time.Second) }}))
		}
		r.reads(set, 20)
		assert.Empty(t, r.reports)
	})
}

func TestACaptureStopsTheWatchdogButNotADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept, counters.WithWatchdog(time.Minute))
		set, stream := r.start(), r.gpu.NewStream()
		r.block("slow")
		r.pass(30 * time.Second)
		require.NoError(t, stream.BeginCapture())

		begin := time.Now()
		_, err := set.Read(r.within(10 * time.Minute))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 10*time.Minute, time.Since(begin))
		assert.Empty(t, r.reports)

		_, err = stream.EndCapture()
		require.NoError(t, err)
		begin = time.Now()
		_, err = set.Read(r.ctx)
		require.ErrorIs(t, err, counters.ErrStalled)
		assert.InDelta(t, 34, time.Since(begin).Seconds(), 4.1, "the clock goes on where it stopped")
	})
}

func TestTheWatchdogEndsWaitsOnAStuckVendorCall(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, mode, script, counters.WithWatchdog(time.Minute))
			set := r.start()
			r.pass(time.Hour)
			r.reads(set, 0)
			unstick := r.hang(script, "read")
			r.block("endless")
			_, err := set.Read(r.ctx)
			require.ErrorIs(t, err, counters.ErrStalled)
			_, err = set.Stop(r.ctx)
			require.ErrorIs(t, err, counters.ErrStalled)

			unstick()
			synctest.Wait()
			assert.Equal(t, 1, script.count("release"))
		})
	})
}

func TestALostRecordLastsUntilTheNextStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		r.run(add)
		r.reads(set, addWaves)
		r.fate(emu.Drop)
		r.run(oneWave)
		r.fate(emu.Deliver)
		later := r.start()

		begin := time.Now()
		readers := []<-chan outcome{inBackground(r.ctx, set.Read), inBackground(r.ctx, set.Read)}
		lost := (<-readers[0]).err
		require.ErrorIs(t, lost, counters.ErrLost)
		assert.Equal(t, 5*time.Second, time.Since(begin))
		assert.ErrorContains(t, lost, `kernel "one"`)
		assert.Equal(t, lost, (<-readers[1]).err)
		assert.Equal(t, lost, <-r.reports)

		r.run(add)
		r.reads(later, addWaves)
		require.ErrorIs(t, set.Reset(r.ctx), lost)
		values, err := set.Stop(r.ctx)
		require.ErrorIs(t, err, lost)
		assert.Equal(t, []uint64{addWaves}, countsOf(values))

		require.NoError(t, set.Start(r.ctx))
		r.run(add)
		r.reads(set, addWaves)
	})
}

func TestASlowKernelIsNotALostRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		set := r.start()
		time.AfterFunc(time.Minute, r.block("slow"))
		r.reads(set, 1)
	})
}

func TestAFailedDriverCallLastsUntilTheNextStart(t *testing.T) {
	cause := &driver.Error{Kind: counters.ErrLost, Detail: "a gap"}
	for name, hook := range map[string]func() error{"error": func() error { return cause }, "panic": func() error { panic(cause) }} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, mode counters.Mode) {
				script := new(scripted)
				r := newScriptedRig(t, mode, script)
				set, bystander := r.start(), r.start()
				r.run(add)
				script.on("read", hook)
				_, err := set.Read(r.ctx)
				require.ErrorIs(t, err, cause)

				script.on("read", nil)
				_, err = set.Stop(r.ctx)
				require.ErrorIs(t, err, cause)
				require.NoError(t, set.Start(r.ctx))
				r.run(add)
				r.reads(set, addWaves)
				_, err = bystander.Read(r.ctx)
				require.ErrorIs(t, err, cause)
			})
		})
	}
}

func TestAFaultReachesEverythingDownstreamAndNothingElse(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode counters.Mode) {
		synctest.Test(t, func(t *testing.T) {
			gpu := emu.New(emu.WithDevices(2))
			other := gpu.Devices()[1]
			r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(mode))
			both, apart := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1"), r.start("SQ_WAVES:device=1")
			series := inBackground(r.ctx, func(ctx context.Context) ([]counters.Value, error) {
				for _, err := range both.Series(ctx, time.Second) {
					if err != nil {
						return nil, err
					}
				}
				return nil, nil
			})
			r.run(add)
			r.reads(both, addWaves, 0)

			cause := errors.New("illegal address")
			producer, consumer := gpu.NewStream(), other.NewStream()
			require.NoError(t, producer.Launch(emu.Kernel{Name: "bad", Items: 1, Body: func(*emu.Wave) {
				<-time.After(time.Minute)
				panic(cause)
			}}))
			produced, err := producer.Record()
			require.NoError(t, err)
			require.NoError(t, consumer.Wait(produced))
			require.NoError(t, consumer.Launch(add))
			waiter := inBackground(r.ctx, both.Read)

			require.ErrorIs(t, consumer.Synchronize(r.ctx), cause)
			require.ErrorIs(t, (<-series).err, cause)
			if mode == counters.Intercept {
				require.ErrorIs(t, (<-waiter).err, cause)
			}
			r.runOn(other, oneWave)
			r.reads(apart, 1)

			values, err := both.Stop(r.ctx)
			require.ErrorIs(t, err, counters.ErrDeviceFault)
			assert.ErrorContains(t, err, `kernel "bad"`)
			assert.Equal(t, []uint64{addWaves, 1}, countsOf(values))
			require.ErrorIs(t, both.Start(r.ctx), cause)
			require.NoError(t, r.Close())
		})
	})
}

func TestAFailureOfOneDeviceEndsTheWaitForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New(emu.WithDevices(2))
		other := gpu.Devices()[1]
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
		set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1")
		time.AfterFunc(time.Minute, r.block("slow"))
		cause := errors.New("illegal address")
		require.NoError(t, other.Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) {
			<-time.After(time.Second)
			panic(cause)
		}}))

		begin := time.Now()
		_, err := set.Read(r.ctx)
		require.ErrorIs(t, err, cause)
		assert.NotErrorIs(t, err, context.Canceled, "the wait that was cut short is no failure")
		assert.Equal(t, time.Second, time.Since(begin))
	})
}

func TestStopStillWaitsForOneDeviceWhenAnotherFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New(emu.WithDevices(2))
		other := gpu.Devices()[1]
		r := newRigOn(t, gpu, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
		set := r.start("SQ_WAVES:device=0", "SQ_WAVES:device=1")
		time.AfterFunc(time.Minute, r.block("slow"))
		require.NoError(t, other.Launch(emu.Kernel{Items: 1, Body: func(*emu.Wave) {
			<-time.After(time.Second)
			panic("illegal address")
		}}))

		values, err := set.Stop(r.ctx)
		require.ErrorIs(t, err, counters.ErrDeviceFault)
		assert.Equal(t, []uint64{1, 0}, countsOf(values))
	})
}

func TestUnattributableWorkIsAnErrorNotALowCount(t *testing.T) {
	if thread.ID() == 0 {
		t.Skip("needs Linux")
	}
	layout := &driver.Layout{Counters: []driver.Counter{"SQ_WAVES"}}
	for name, begin := range map[string]func(driver.Sink) driver.Ticket{
		"unknown thread": func(sink driver.Sink) driver.Ticket { return sink.Begin(driver.Launch{Layout: layout}) },
		"shared range": func(sink driver.Sink) driver.Ticket {
			ticket := sink.Begin(driver.Launch{Layout: layout, Thread: thread.ID() + 1})
			sink.Share(ticket, thread.ID())
			return ticket
		},
	} {
		t.Run(name, func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, counters.Intercept, script)
			everyone, mine := r.start(), r.set()
			require.NoError(t, mine.SetScope(counters.ThreadScope))
			require.NoError(t, mine.Start(r.ctx))
			script.ledger().Deliver(begin(script.ledger()), driver.Record{Values: []uint64{7}})
			r.reads(everyone, 7)
			_, err := mine.Stop(r.ctx)
			require.ErrorIs(t, err, counters.ErrUnattributed)
		})
	}
}

func TestAMalformedRecordIsLostNotMisread(t *testing.T) {
	for i, layout := range []*driver.Layout{nil, {Counters: []driver.Counter{"SQ_WAVES", "GRBM_COUNT"}}, {Counters: []driver.Counter{"GRBM_COUNT"}}} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			script := new(scripted)
			r := newScriptedRig(t, counters.Intercept, script)
			set, sink := r.start(), script.ledger()
			sink.Deliver(sink.Begin(driver.Launch{Layout: layout}), driver.Record{Values: []uint64{7}})
			_, err := set.Read(r.ctx)
			require.ErrorIs(t, err, counters.ErrLost)
		})
	}
}
