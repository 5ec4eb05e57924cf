package serve

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/formula"
	"github.com/wavecount/wavecount/internal/core/sensing"
	"github.com/wavecount/wavecount/internal/core/tracing"
)

func TestAPercentageIsExportedWithItsPeak(t *testing.T) {
	n := newNode(t).start("GPUBusy", "GRBM_GUI_ACTIVE", "GRBM_COUNT")
	for range 5 {
		n.run(0, 3)
		series := n.scrape()
		assert.Positive(t, series["activity_total 0"])
		assertSeries(t, series, map[string]float64{"activity_total 0": series["busy_cycles_total 0"], "activity_peak_total 0": series["elapsed_cycles_total 0"]})
	}
}

func TestOnlyAPlainShareHasAFactor(t *testing.T) {
	for text, want := range map[string]float64{"(100*$0)/$1": 1, "(25*$0)/($1*4)": 1.0 / 16, "(100*$0)/($0+$1)": 0, "min(100,((100*$0)/$1))": 0, "$1/$0": 0} {
		f, err := formula.Parse(text, 2)
		require.NoError(t, err)
		factor, ok := shareFactor(f, 0)
		assert.Equal(t, want != 0, ok, text)
		assert.InDelta(t, want, factor, 0, text)
	}
}

func TestChecksEmptyTheSetAndLoseNothing(t *testing.T) {
	n := newNode(t)
	require.NoError(t, n.configure("waves"))
	d := n.exporter.devices[0]
	d.reconcile(t.Context()) // The test plays the device's goroutine.
	defer d.endPeriod(t.Context())
	for round := 1.0; round <= 3; round++ {
		n.run(0, 5)
		d.reconcile(t.Context())
		values, err := d.current().set.Read(t.Context())
		require.NoError(t, err)
		assert.Zero(t, values[0].Uint64())
		assertSeries(t, n.scrape(), map[string]float64{"waves_total 0": 5 * round, "gaps_total 0": 0})
	}
}

func TestDCGMsRatesCoverTheTimeSinceTheCheckBeforeTheLast(t *testing.T) {
	n := newNode(t)
	require.NoError(t, n.configure())
	n.exporter.config.DCGM = true
	d := n.exporter.devices[0]
	d.reconcile(t.Context())
	defer d.endPeriod(t.Context())
	n.run(0, 5)
	for range 2 {
		series := n.scrape()
		assert.InDelta(t, series["busy_cycles_total 0"]/series["elapsed_cycles_total 0"], series["DCGM_FI_PROF_GR_ENGINE_ACTIVE "], 1e-12)
		d.reconcile(t.Context())
	}
	assert.NotContains(t, n.scrape(), "DCGM_FI_PROF_GR_ENGINE_ACTIVE ", "emu's clock stands still while it is idle")
}

// stuckSensors is a device whose sensors answer only once a channel has been closed.
type stuckSensors struct {
	driver.Device
	sensing.Source
	release chan struct{}
}

func (s stuckSensors) Sensors() (sensing.Source, error) { return s, nil }

func (s stuckSensors) Read(q sensing.Quantity) (uint64, error) {
	<-s.release
	return s.Source.Read(q)
}

func TestASensorThatHangsCostsOnlyItsOwnSeries(t *testing.T) {
	n := newNode(t)
	require.NoError(t, n.configure())
	conn, err := n.Device.Open(t.Context(), driver.Config{})
	require.NoError(t, err)
	devices, err := conn.Devices(t.Context())
	require.NoError(t, err)
	source, err := devices[0].(sensing.Provider).Sensors()
	require.NoError(t, err)
	stuck := stuckSensors{devices[0], source, make(chan struct{})}
	n.exporter.config.Drivers, n.exporter.config.ReadTimeout = map[string][]driver.Device{"emu": {stuck}}, 50*time.Millisecond
	n.exporter.devices[0].findSensors()
	n.start()

	series := n.await(map[string]float64{"device_up 0": 1, "sensor_errors_total 0": 2})
	assert.NotContains(t, series, "power_watts 0")
	close(stuck.release)
	n.await(map[string]float64{"power_watts 0": 50})
}

func TestExportersAreFoundByTheirCommandLines(t *testing.T) {
	proc := t.TempDir()
	for pid, line := range map[string]string{
		"10": "/usr/bin/wavecount serve --listen :9477", "11": "wavecount --backend cuda --json serve",
		"20": "wavecount stat -- wavecount serve", "21": "vim serve", "22": "", "23": "wavecount",
	} {
		require.NoError(t, os.Mkdir(filepath.Join(proc, pid), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(proc, pid, "cmdline"), []byte(strings.ReplaceAll(line, " ", "\x00")), 0o600))
	}
	assert.Equal(t, []string{"10", "11"}, findExporters(proc))
}

func TestOnlyTheChosenPipesAreExported(t *testing.T) {
	overview := []tracing.Choice{{Role: tracing.FP32}, {Role: tracing.FP64}, {Role: tracing.Tensor}}
	for want, names := range map[string][]string{"sm tensor fp32": DefaultPipes, "sm tensor": nil, "sm tensor fp64 fp32": {"fp64", "FP32", "fp32"}} {
		pipes, err := ParsePipes(names)
		require.NoError(t, err)
		var parts []string
		for _, group := range activities(overview, pipes) {
			parts = append(parts, group[0].labels...)
		}
		assert.Equal(t, strings.Fields(want), parts)
	}
}
