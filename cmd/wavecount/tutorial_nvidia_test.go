//go:build linux && amd64

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wavecount/wavecount/internal/agent/agenttest"
	"github.com/wavecount/wavecount/internal/cli"
)

// This takes the steps of docs/tutorial.md, and checks what its text concludes from each.
func TestTutorialOnNVIDIA(t *testing.T) {
	needNVIDIA(t)
	const source = "../../examples/blur/blur.cu"
	slow, mended, before, after := buildCUDA(t, source), buildCUDA(t, source, "-DTILED"), t.TempDir(), t.TempDir()

	first := profileRig{}.json(t, 0, "-o", before, slow)
	assert.Contains(t, first.Kernels[0].Name, "transpose")
	assert.Equal(t, "latency", first.Kernels[0].Profile.Verdict)

	stat := statRig{"WAVECOUNT_LIB=" + agenttest.Library(t)}
	roofline := stat.json(t, 0, "--preset", "roofline", slow)
	assert.Equal(t, "l2", roofline.placed(t, "transpose").Roof)
	assert.Less(t, roofline.placed(t, "transpose").Percent, 50.0)
	assert.Equal(t, "dram", roofline.placed(t, "blur_rows").Roof)

	const usefulBytes = "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct"
	assert.InDelta(t, 12.5, stat.json(t, 0, "-k", "-e", usefulBytes, slow).valuesOf(t, "transpose")[usefulBytes], 0)

	second := profileRig{}.json(t, 0, "-o", after, mended)
	assert.Equal(t, "memory", second.kernel(t, "transpose").Profile.Verdict)
	assert.Contains(t, first.stdout, "checksum")
	assert.Equal(t, first.stdout, second.stdout, "the program's result")
	assert.Regexp(t, `instructions .* regressed`, wavecount(t, cli.ExitFailed, "diff", before, after).stdout)
	assert.Regexp(t, `time .* improved`, wavecount(t, cli.ExitOK, "diff", "--gate", "time", before, after).stdout)
}
