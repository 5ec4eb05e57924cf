//go:build linux && amd64

package serve

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/nvidia/metric"
	"github.com/wavecount/wavecount/internal/nvidia/metric/metrictest"
)

func TestAllTheDefaultsFitOnePassOnNVIDIAsChips(t *testing.T) {
	chips := []string{"GH100", "GA100", "GB100"}
	if testing.Short() {
		chips = chips[:1]
	}
	for _, chip := range chips {
		lib, err := counters.Open(t.Context(), counters.WithDriver(metrictest.Chip(t, chip)), counters.WithMode(counters.Sampling))
		require.NoError(t, err)
		devices, err := lib.Devices(t.Context())
		require.NoError(t, err)
		columns, leftOut := defaultColumns(lib, devices[0], activities(metric.Overview, []tracing.Role{tracing.FP32, tracing.FP64}))
		assert.Empty(t, leftOut, chip)
		for _, rate := range dcgmRates {
			assert.True(t, slices.ContainsFunc(columns, rate.top.exportedBy), "%s on %s", rate.desc, chip)
		}
		require.NoError(t, lib.Close())
	}
}
