//go:build linux

package export_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/testenv"
)

var backends = []string{backend.Emu, backend.CUDA}

// openBackend returns a set of waves, and a stream of the known-answer kernels.
func openBackend(tb testing.TB, name string) (set *counters.EventSet, stream kernels.Stream, waves int64) {
	tb.Helper()
	session, err := backend.Open(tb.Context(), name, io.Discard, counters.WithMode(counters.Intercept))
	if err != nil && name != backend.Emu {
		testenv.NoHardware(tb, name, err)
	}
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, session.Close()) })
	kernels, err := session.NewRuntime(0)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, kernels.Close()) })
	stream, err = kernels.NewStream()
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, stream.Close()) })
	set, err = session.NewEventSet("gpu:::waves")
	require.NoError(tb, err)
	return set, stream, int64(kernels.WavesPerLaunch())
}

func launchKnown(stream kernels.Stream, sequence ...kernels.Kernel) error {
	for _, k := range sequence {
		if err := stream.Launch(k); err != nil {
			return err
		}
	}
	return nil
}

func TestLaunchesLandUnderTheirCallers(t *testing.T) {
	for _, name := range backends {
		t.Run(name, func(t *testing.T) { checkCallers(t, name) })
	}
}

func checkCallers(t *testing.T, name string) {
	set, stream, waves := openBackend(t, name)
	graph, err := stream.Capture(func() error { return launchKnown(stream, kernels.AddScale, kernels.AddScale) })
	require.NoError(t, err)
	defer graph.Close()

	r := &rig{t: t, ctx: t.Context(), dir: t.TempDir()}
	recorder, err := export.Record(r.ctx, set, r.dir, export.Options{Kernels: &counters.KernelOptions{Stacks: true}})
	require.NoError(t, err)
	regions := recorder.Regions()
	require.NoError(t, regions.Do(r.ctx, "outer", func() error {
		require.NoError(t, launchKnown(stream, kernels.VecAdd, kernels.Scale, kernels.Scale))
		return regions.Do(r.ctx, "replay", graph.Launch)
	}))
	assert.Equal(t, fmt.Sprint([]int64{5 * waves}), r.stop(recorder))

	got := map[string]int64{}
	for _, s := range parseProfile(t, strings.NewReader(r.read("counters.pb.gz"))).Sample {
		stack := stackOf(s)
		if strings.HasPrefix(stack[0], "[graph]") {
			stack[0] = "[graph]"
		}
		got[stack[0]+" "+stack[1]+" "+s.Label["region"][0]] += s.Value[0]
	}
	replayed := map[string]string{backend.Emu: "add_scale", backend.ROCm: "add_scale", backend.CUDA: "[graph]"}[name]
	assert.Equal(t, map[string]int64{
		"vecadd launchKnown outer": waves, "scale launchKnown outer": 2 * waves,
		replayed + " checkCallers.func2 outer/replay": 2 * waves,
	}, got)
	outer := r.summary().Regions[0]
	assert.Equal(t, fmt.Sprint([]int64{5 * waves}, []int64{3 * waves}), fmt.Sprint(outer.Inclusive, outer.Exclusive))
}

// BenchmarkRegionOnBackend times a region around no launch and around one,
// beside the launch alone.
func BenchmarkRegionOnBackend(b *testing.B) {
	for _, name := range backends {
		b.Run(name, func(b *testing.B) {
			set, stream, _ := openBackend(b, name)
			ctx, regions := b.Context(), set.NewRegions(counters.RegionOptions{})
			defer func() { assert.NoError(b, regions.Close()) }()
			work := func() error {
				if err := stream.Launch(kernels.VecAdd); err != nil {
					return err
				}
				return stream.Synchronize()
			}
			measure := func(name string, f func() error) {
				b.Run(name, func(b *testing.B) {
					require.NoError(b, f()) // the first region claims the counters
					for b.Loop() {
						require.NoError(b, f())
					}
				})
			}
			measure("launch", work)
			measure("empty region", func() error { return regions.Do(ctx, "r", func() error { return nil }) })
			measure("launch in region", func() error { return regions.Do(ctx, "r", work) })
		})
	}
}
