package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/kernels"
)

func execute(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	cmd := newCommand()
	cmd.SetOut(&out)
	cmd.SetErr(&errs)
	code = cli.Execute(ctx, cmd, args)
	return code, out.String(), errs.String()
}

func TestItPassesOnEmu(t *testing.T) {
	for _, mode := range []string{"intercept", "sampling"} {
		code, stdout, stderr := execute(t.Context(), "--backend", "emu", "--mode", mode, "--rounds", "20", "--threads", "3", "--json")
		require.Equal(t, 0, code, stderr)
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(stdout), &fields))
		for key, want := range map[string]string{
			"backend": `"emu"`, "mode": `"` + mode + `"`, "waves_per_launch": "16384",
			"reads": "60", "stale_reads": "0", "passed": "true",
		} {
			assert.JSONEq(t, want, string(fields[key]), key)
		}
		assert.Contains(t, fields, "stale_reads_without_barrier")
	}
}

func TestTheTableShowsBothWorkflows(t *testing.T) {
	code, stdout, _ := execute(t.Context(), "--backend", "emu", "--rounds", "1")
	require.Equal(t, 0, code)
	assert.Contains(t, stdout, "backend emu (software GPU), intercept mode, 16384 waves a launch")
	assert.Regexp(t, `1 +launch +16384 .* 16384 +100.0%`, stdout)
	assert.Regexp(t, `2 +launch C +49152 .* 49152`, stdout)
	assert.True(t, strings.HasSuffix(stdout, "PASS\n"))
}

func TestBadUsageExits2(t *testing.T) {
	for _, args := range []string{"--rounds 0", "--threads 0", "--threads 9999", "--backend amd", "--mode fast", "--bogus", "extra"} {
		code, stdout, stderr := execute(t.Context(), strings.Fields(args)...)
		assert.Equal(t, cli.ExitUsage, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, strings.Fields(args)[0])
	}
}

// idle is a runtime whose launches do nothing, so that every count is zero.
type idle struct{ kernels.Runtime }

type idleStream struct{ kernels.Stream }

func (r idle) NewStream() (kernels.Stream, error) {
	stream, err := r.Runtime.NewStream()
	return idleStream{stream}, err
}

func (idleStream) Launch(kernels.Kernel) error { return nil }

func TestZerosAreAFailure(t *testing.T) {
	for _, mode := range []counters.Mode{counters.Intercept, counters.Sampling} {
		session, err := backend.Open(t.Context(), backend.Emu, t.Output(), counters.WithMode(mode))
		require.NoError(t, err)
		defer session.Close()
		runtime, err := session.NewRuntime(0)
		require.NoError(t, err)

		r := &result{WavesPerLaunch: runtime.WavesPerLaunch()}
		p := player{library: session.Library, runtime: idle{runtime}, result: r}
		require.NoError(t, p.playReport(t.Context()))
		require.NoError(t, p.repeat(t.Context(), 5, 2))
		assert.Contains(t, r.failure(), "workflow 1 read 0 waves after launch, not 16384; 10 of 10 reads were stale")
		assert.Positive(t, r.WrongStops)
		assert.Error(t, runtime.Verify())
	}
}
