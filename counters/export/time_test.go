//go:build linux

package export_test

import (
	"context"
	"encoding/json"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
)

// The tests in this file run on synctest's clock, so they can assert exactly how long things take.

const ms = time.Millisecond

// took returns how long f took.
func took(f func()) time.Duration {
	begin := time.Now()
	f()
	return time.Since(begin)
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func lasting(d time.Duration) emu.Kernel {
	return emu.Kernel{Name: "slow", Items: 1, Body: func(*emu.Wave) { <-time.After(d) }}
}

// slowToList is a second backend, which takes an hour to list its devices.
type slowToList struct{ name string }

func (s slowToList) Name() string                                             { return s.name }
func (s slowToList) Open(context.Context, driver.Config) (driver.Conn, error) { return s, nil }
func (slowToList) Close(context.Context) error                                { return nil }

func (slowToList) Devices(context.Context) ([]driver.Device, error) {
	<-time.After(time.Hour)
	return nil, nil
}

func TestTheFilesAgreeOnTheTimesOfRegions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		// Each kernel's counts arrive 40 ms after it has finished.
		var late sync.WaitGroup
		defer late.Wait()
		r.gpu.SetFate(func(record emu.Record) emu.Fate {
			late.Go(func() { <-time.After(40 * ms); record.Deliver() })
			return emu.Drop
		})
		recorder := r.record(export.Options{Kernels: &counters.KernelOptions{}}, "SQ_WAVES")
		regions := recorder.Regions()
		require.NoError(t, regions.Do(r.ctx, "outer", func() error {
			for range 2 {
				require.NoError(t, regions.Do(r.ctx, "inner", func() error { return r.gpu.Launch(lasting(3 * ms)) }))
			}
			return r.gpu.Launch(lasting(ms))
		}))
		r.stop(recorder)

		var summed [][2]time.Duration
		for _, region := range r.summary().Regions {
			summed = append(summed, [2]time.Duration{region.Time, region.ExclusiveTime})
		}
		assert.Equal(t, [][2]time.Duration{{7 * ms, ms}, {6 * ms, 6 * ms}}, summed)

		listed := decode[struct {
			Threads map[string]struct{ Regions papiRegions }
		}](t, r.read("regions.json")).Threads["0"].Regions
		for id, want := range map[string]string{"0": `"7000000"`, "1": `"3000000"`, "2": `"3000000"`} {
			assert.Equal(t, json.RawMessage(want), listed[id]["real_time_nsec"])
		}

		events := r.trace()
		slices, kernels := events["region"], events["kernel"]
		require.Len(t, slices, 3)
		require.Len(t, kernels, 3)
		for i, want := range [][2]time.Duration{{3 * ms, 0}, {3 * ms, 0}, {87 * ms, 80 * ms}} {
			overhead := decode[struct {
				Overhead time.Duration `json:"overhead_ns"`
			}](t, string(slices[i].Args)).Overhead
			assert.Equal(t, want, [2]time.Duration{slices[i].end() - slices[i].start(), overhead})
			assert.True(t, slices[i].holds(kernels[i]) && slices[2].holds(slices[i]))
		}
	})
}

func TestStopEndsWithItsContextAndStillWritesTheFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		recorder := r.record(export.Options{Interval: ms}, "SQ_WAVES")
		require.NoError(t, recorder.Regions().Do(r.ctx, "first", func() error { return r.gpu.Launch(lasting(ms)) }))
		require.NoError(t, r.gpu.Launch(lasting(time.Minute)))
		assert.Equal(t, 50*ms, took(func() {
			_, err := recorder.Stop(within(t, 50*ms))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}))
		assert.Equal(t, fourFiles, names(t, r.dir))
		assert.Len(t, r.summary().Regions, 1)
		require.NoError(t, r.gpu.Synchronize(r.ctx))
	})
}

func TestARequestEndsWhenItsClientHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, counters.Intercept)
		time.AfterFunc(ms, func() { assert.NoError(t, r.gpu.Launch(lasting(time.Minute))) })
		assert.Equal(t, 50*ms, took(func() {
			assert.NotEqual(t, http.StatusOK, get(within(t, 50*ms), export.Handler(r.lib), "").Code)
		}))
		require.NoError(t, r.gpu.Synchronize(r.ctx))
	})
}

func TestNoCallOutlastsItsContextWhileABackendListsItsDevices(t *testing.T) {
	options := func() []counters.Option {
		return []counters.Option{counters.WithMode(counters.Intercept), counters.WithDriver(emu.New()), counters.WithDriver(slowToList{"other"})}
	}
	open := func(t *testing.T) *counters.Library {
		lib, err := counters.Open(t.Context(), options()...)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, lib.Close()) })
		return lib
	}
	t.Setenv("PAPI_EVENTS", "waves")
	t.Setenv("PAPI_OUTPUT_DIRECTORY", t.TempDir())
	for name, call := range map[string]func(context.Context, *testing.T){
		"Handler": func(ctx context.Context, t *testing.T) {
			assert.NotEqual(t, http.StatusOK, get(ctx, export.Handler(open(t)), "").Code)
		},
		"Record": func(ctx context.Context, t *testing.T) {
			set, err := open(t).NewEventSet("emu:::waves")
			require.NoError(t, err)
			_, err = export.Record(ctx, set, t.TempDir(), export.Options{})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		},
		"OpenPAPI": func(ctx context.Context, t *testing.T) {
			_, err := export.OpenPAPI(ctx, options()...)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.Equal(t, time.Second, took(func() { call(within(t, time.Second), t) }))
				<-time.After(2 * time.Hour)
			})
		})
	}
}

func TestShutdownOfPAPIEndsWithItsContextAndStillWritesTheFile(t *testing.T) {
	folder := setUpPAPI(t)
	synctest.Test(t, func(t *testing.T) {
		gpu := emu.New()
		regions, err := export.OpenPAPI(t.Context(), counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
		require.NoError(t, err)
		require.NoError(t, regions.Do(t.Context(), "first", func() error { return nil }))
		require.NoError(t, gpu.Launch(lasting(time.Minute)))
		assert.Equal(t, 50*ms, took(func() { err = regions.Shutdown(within(t, 50*ms)) }))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, err, regions.Close())
		assert.Len(t, entries(t, filepath.Join(folder, "rank_000000.json")), 1)
		require.NoError(t, gpu.Synchronize(t.Context()))
	})
}
