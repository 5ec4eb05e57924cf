//go:build linux

package export_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
)

func TestMain(m *testing.M) {
	// The tests may themselves run under a launcher.
	for _, name := range []string{"RANK", "OMPI_COMM_WORLD_RANK", "ALPS_APP_PE", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"} {
		os.Unsetenv(name)
	}
	goleak.VerifyTestMain(m)
}

var fourFiles = []string{"counter_collection.csv", "counters.pb.gz", "regions.json", "trace.json"}

type rig struct {
	t   *testing.T
	ctx context.Context
	gpu *emu.Device
	lib *counters.Library
	dir string
}

func newRig(t *testing.T, mode counters.Mode, options ...emu.Option) *rig {
	t.Helper()
	r := &rig{t: t, ctx: t.Context(), gpu: emu.New(options...), dir: t.TempDir()}
	var err error
	r.lib, err = counters.Open(r.ctx, counters.WithDriver(r.gpu), counters.WithMode(mode), counters.WithErrorHandler(func(err error) { t.Log(err) }))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.lib.Close()) })
	return r
}

func (r *rig) set(events ...string) *counters.EventSet {
	r.t.Helper()
	set, err := r.lib.NewEventSet(events...)
	require.NoError(r.t, err)
	return set
}

func (r *rig) record(options export.Options, events ...string) *export.Recorder {
	r.t.Helper()
	recorder, err := export.Record(r.ctx, r.set(events...), r.dir, options)
	require.NoError(r.t, err)
	return recorder
}

func (r *rig) stop(recorder *export.Recorder) string {
	r.t.Helper()
	values, err := recorder.Stop(r.ctx)
	require.NoError(r.t, err)
	return fmt.Sprint(values)
}

func (r *rig) read(name string) string {
	r.t.Helper()
	data, err := os.ReadFile(filepath.Join(r.dir, name))
	require.NoError(r.t, err)
	return string(data)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}

func names(t *testing.T, dir string) (all []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return all
}

// kernel has waves that each read some bytes, in one busy cycle, and then idle.
func kernel(name string, waves, bytes int, idle uint64) emu.Kernel {
	return emu.Kernel{Name: name, Items: waves * emu.WaveSize, Body: func(w *emu.Wave) {
		w.Read(bytes)
		w.Idle(idle)
	}}
}

func parseProfile(t *testing.T, r io.Reader) *profile.Profile {
	t.Helper()
	p, err := profile.Parse(r)
	require.NoError(t, err)
	return p
}

// stackOf names a sample's frames from the leaf, without the import path.
func stackOf(s *profile.Sample) (stack []string) {
	for _, location := range s.Location {
		name := location.Line[0].Function.Name
		stack = append(stack, strings.TrimPrefix(name, "github.com/wavecount/wavecount/counters/export_test."))
	}
	return stack
}
