package main

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/record"
)

// recordWaves writes the result of one launch, with a name that would clear a terminal.
func recordWaves(t *testing.T, o record.Options, waves int) string {
	t.Helper()
	gpu := emu.New()
	lib, err := counters.Open(t.Context(), counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	require.NoError(t, err)
	defer lib.Close()
	set, err := lib.NewEventSet("SQ_WAVES")
	require.NoError(t, err)
	o.Kernels = &counters.KernelOptions{}
	recorder, err := record.Start(t.Context(), set, o)
	require.NoError(t, err)
	require.NoError(t, gpu.Launch(emu.Kernel{Name: "=k\x1b[2J", Items: waves * emu.WaveSize}))
	_, err = recorder.Stop(t.Context())
	require.NoError(t, err)
	return o.Dir
}

func TestReportMergesRanksAndChildren(t *testing.T) {
	o := record.Options{Dir: t.TempDir(), Job: result.NewName()}
	for i, rank := range []string{"0", "1", "1"} {
		t.Setenv("RANK", rank)
		o.ID = result.NewName()
		recordWaves(t, o, 1000<<i)
	}
	got := wavecount(t, cli.ExitOK, "report", o.Dir)
	assert.Empty(t, got.stderr)
	assert.Contains(t, got.stdout, "Totals of 3 processes on software GPU in intercept mode, 2 ranks")
	assert.Regexp(t, `7,000 +waves +1,000 +3,500 +6,000 +1  emu:::SQ_WAVES`, got.stdout)
	assert.Regexp(t, `100.0%  █+ +7,000 +3 .* =k\\x1b\[2J\n`, got.stdout)

	var parsed struct {
		Version, Ranks int
		Kernels        []struct {
			Values map[string]struct{ Value uint64 }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(wavecount(t, cli.ExitOK, "report", "--json", o.Dir).stdout), &parsed))
	assert.Equal(t, []int{1, 2, 7000}, []int{parsed.Version, parsed.Ranks, int(parsed.Kernels[0].Values["SQ_WAVES"].Value)})
}

func TestReportRefusesBadInput(t *testing.T) {
	dir := recordWaves(t, record.Options{Dir: t.TempDir()}, 1)
	for want, args := range map[string][]string{
		"holds no results":             {t.TempDir()},
		`no\x1b: no such file`:         {filepath.Join(dir, "no\x1b")},
		"is not a folder":              {filepath.Join(dir, format.TraceFile)},
		"use one of SQ_WAVES, time, c": {dir, "--sort", "waves"},
		"--top is -1":                  {dir, "--top", "-1"},
	} {
		got := wavecount(t, cli.ExitUsage, append([]string{"report"}, args...)...)
		assert.Contains(t, got.stderr, want)
		assert.Empty(t, got.stdout)
	}
}

func TestDiffTakesFolders(t *testing.T) {
	few, more := recordWaves(t, record.Options{Dir: t.TempDir()}, 100), recordWaves(t, record.Options{Dir: t.TempDir()}, 101)
	assert.Regexp(t, `100 +101 +\+1.00% +exact +regressed`, wavecount(t, cli.ExitFailed, "diff", few, more).stdout)
	assert.Contains(t, wavecount(t, cli.ExitOK, "diff", more, few, "--json").stdout, `"verdict": "improved"`)
	assert.Contains(t, wavecount(t, cli.ExitUsage, "diff", few, filepath.Join(more, format.RowsFile)).stderr, "is not a folder")
}
