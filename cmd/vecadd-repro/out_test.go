package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOutWritesAProfileWithTheTotalOfStop(t *testing.T) {
	for mode, profiled := range map[string]int64{"intercept": 6 * 16384, "sampling": 0} {
		dir := filepath.Join(t.TempDir(), "new")
		code, stdout, stderr := execute(t.Context(), "--backend", "emu", "--mode", mode, "--rounds", "3", "--threads", "2", "--json", "--out", dir)
		require.Equal(t, 0, code, stderr)
		var r result
		require.NoError(t, json.Unmarshal([]byte(stdout), &r))
		assert.Equal(t, &recording{Dir: dir, Waves: 6 * 16384}, r.Out)
		for _, name := range []string{"trace.json", "counter_collection.csv", "regions.json"} {
			assert.FileExists(t, filepath.Join(dir, name))
		}

		data, err := os.ReadFile(filepath.Join(dir, "counters.pb.gz"))
		require.NoError(t, err)
		p, err := profile.ParseData(data)
		require.NoError(t, err)
		var total int64
		for _, s := range p.Sample {
			total += s.Value[0]
			assert.Equal(t, "vecadd", s.Location[0].Line[0].Function.Name)
			assert.Regexp(t, `\.launchAndWait$`, s.Location[1].Line[0].Function.Name)
		}
		assert.Equal(t, profiled, total)
	}
}

func TestOutFailsOnAFolderThatCannotBeMade(t *testing.T) {
	code, _, stderr := execute(t.Context(), "--backend", "emu", "--rounds", "1", "--out", filepath.Join(os.Args[0], "dir"))
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "making the result folder")
}

func TestOutRefusesAnEmptyName(t *testing.T) {
	code, _, stderr := execute(t.Context(), "--backend", "emu", "--out", "")
	assert.Equal(t, 2, code)
	assert.Contains(t, stderr, "--out names no folder")
}
