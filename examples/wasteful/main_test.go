package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/report"
)

func TestTheWalkThroughsFigures(t *testing.T) {
	for fixed, want := range map[bool][2]string{false: {"1,509,949,440", "671,088,640"}, true: {"1,006,632,960", "167,772,160"}} {
		dir := t.TempDir()
		require.NoError(t, run(t.Context(), backend.Emu, []string{"gpu:::bytes_read"}, dir, fixed))
		folder, err := format.Load(dir)
		require.NoError(t, err)
		r := report.New(folder)
		require.Equal(t, "vecadd", r.Kernels[1].Name)
		assert.Equal(t, want, [2]string{r.Totals[0].String(), r.Kernels[1].Values["bytes_read"].String()})
	}
}
