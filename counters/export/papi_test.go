//go:build linux

package export_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/testenv"
)

const (
	wavesName = "emu:::SQ_WAVES:device=0"
	busyName  = "emu:::GPUBusy:device=0"
)

// playPAPI runs a step that launches and then does nothing in an inner region.
func playPAPI(t *testing.T, steps, waves int) {
	t.Helper()
	gpu, ctx := emu.New(), t.Context()
	regions, err := export.OpenPAPI(ctx, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	require.NoError(t, err)
	require.NoError(t, regions.Do(ctx, "main", func() error {
		for range steps {
			require.NoError(t, regions.Do(ctx, "step", func() error { return gpu.Launch(kernel("k", waves, 1, 7)) }))
		}
		return regions.Do(ctx, inner, func() error { return nil })
	}))
	require.NoError(t, regions.Close())
	require.NoError(t, regions.Close())
}

func setUpPAPI(t *testing.T) (folder string) {
	dir := filepath.Join(t.TempDir(), "new")
	t.Setenv("PAPI_EVENTS", " SQ_WAVES=delta, GPUBusy=instant,")
	t.Setenv("PAPI_OUTPUT_DIRECTORY", dir)
	return filepath.Join(dir, "papi_hl_output")
}

type papiRegions = map[string]map[string]json.RawMessage

// entries gives each of a file's entries as "id name parent count waves busy".
func entries(t *testing.T, path string) (all []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	file := decode[struct {
		Threads map[string]struct{ Regions papiRegions }
	}](t, string(data))
	require.Len(t, file.Threads, 1)
	regions := file.Threads["0"].Regions
	for id := range len(regions) {
		r := regions[strconv.Itoa(id)]
		line := fmt.Sprintf("%s %s %s %s", r["parent_region_id"], r["region_count"], r[wavesName], r[busyName])
		all = append(all, decode[string](t, string(r["name"]))+" "+strings.Join(strings.Fields(line), ""))
	}
	return all
}

func TestPAPIListsCallsUntilTheyAreMany(t *testing.T) {
	path := filepath.Join(setUpPAPI(t), "rank_000000.json")
	const busy, undefined = `{"region_value":"12.5"}`, `{"region_value":"0","undefined":"1"}`
	playPAPI(t, 2, 3)
	assert.Equal(t, []string{`main "-1""6"` + busy, `step "0""3"` + busy, `step "0""3"` + busy, innerShown + ` "0""0"` + undefined}, entries(t, path))
	playPAPI(t, 10_001, 1)
	assert.Equal(t, []string{`main "-1""1""10001"` + busy, `step "0""10001""10001"` + busy, innerShown + ` "0""1""0"` + undefined}, entries(t, path))
}

func TestPAPISetsEarlierRunsAside(t *testing.T) {
	folder := setUpPAPI(t)
	for _, size := range []int{3, 2} {
		for rank := size - 1; rank >= 0; rank-- {
			t.Setenv("PMI_RANK", strconv.Itoa(rank))
			t.Setenv("PMI_SIZE", strconv.Itoa(size))
			playPAPI(t, 1, size)
		}
	}
	assert.Equal(t, []string{"rank_000000.json", "rank_000001.json"}, names(t, folder))
	assert.Contains(t, entries(t, filepath.Join(folder, "rank_000001.json"))[0], `"2"`)
	earlier, err := filepath.Glob(folder + "-*/rank_*.json")
	require.NoError(t, err)
	assert.Len(t, earlier, 3)
}

func TestPAPIDefaults(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("PAPI_EVENTS", "")
	t.Setenv("PAPI_OUTPUT_DIRECTORY", "")
	playPAPI(t, 1, 5)
	data, err := os.ReadFile("papi_hl_output/rank_000000.json")
	require.NoError(t, err)
	assert.Contains(t, string(data), `"gpu:::waves:device=0": "5"`)
}

func TestPAPINamesTheBadVariable(t *testing.T) {
	for want, env := range map[string][2]string{
		`PAPI_EVENTS: "SQ_WAVS"`:  {"SQ_WAVS", t.TempDir()},
		"remove =instant":         {"SQ_WAVES=instant", t.TempDir()},
		"PAPI_OUTPUT_DIRECTORY: ": {"SQ_WAVES", os.Args[0]},
	} {
		t.Setenv("PAPI_EVENTS", env[0])
		t.Setenv("PAPI_OUTPUT_DIRECTORY", env[1])
		_, err := export.OpenPAPI(t.Context(), counters.WithDriver(emu.New()))
		assert.ErrorContains(t, err, want)
	}
}

// summarize runs PAPI's script in all four of its ways, and returns its raw summary.
func summarize(t *testing.T, folder string) (summary papiRegions) {
	t.Helper()
	script := testenv.Tool(t, "papi_hl_output_writer")
	for _, way := range [][2]string{{"detail", "derived"}, {"detail", "raw"}, {"summary", "derived"}, {"summary", "raw"}} {
		cmd := exec.CommandContext(t.Context(), script, "--source", folder, "--type", way[0], "--notation", way[1])
		cmd.Dir = t.TempDir()
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%v: %s", way, out)
		assert.Contains(t, string(out), wavesName)
		if way[0] == "summary" {
			summary = decode[papiRegions](t, string(out))
		}
	}
	return summary
}

func TestPAPIsScriptReadsRankFiles(t *testing.T) {
	folder := setUpPAPI(t)
	for rank, steps := range []int{2, 10_001} {
		t.Setenv("OMPI_COMM_WORLD_RANK", strconv.Itoa(rank))
		playPAPI(t, steps, 1)
	}
	summary := summarize(t, folder)
	assert.Equal(t, "10003", string(summary["step"]["region_count"]))
	assert.Equal(t, "2", string(summary["main"]["Number of ranks"]))
	waves := decode[struct{ Min, Max int }](t, string(summary["main"][wavesName]))
	assert.Equal(t, [2]int{2, 10_001}, [2]int{waves.Min, waves.Max})
	assert.Contains(t, summary, innerShown)
}

func TestPAPIsScriptReadsARecording(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.Rename(filepath.Join(playKnownRun(t).dir, "regions.json"), filepath.Join(folder, "rank_0.json")))
	summary := summarize(t, folder)
	assert.Equal(t, "10", string(summary["outer"][wavesName]))
	assert.Equal(t, "8", string(summary[innerShown][wavesName]))
}
