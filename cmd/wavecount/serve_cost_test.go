//go:build linux && amd64

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/kernels/cudakernels"
	"github.com/wavecount/wavecount/internal/testenv"
)

// scrapePeriod is that of deploy/prometheus.yml.
const scrapePeriod = 15 * time.Second

// BenchmarkServeOnNVIDIA keeps most units of an otherwise idle GPU busy, and scrapes the exporter once in each
// iteration. Every scrape must have exactly the waves that have run. It reports what the exporter
// costs, and how much it grew after the first third of the run.
func BenchmarkServeOnNVIDIA(b *testing.B) {
	work, err := cudakernels.NewMix(0)
	if err != nil {
		testenv.NoHardware(b, "cuda", err)
	}
	defer work.Close()
	s := startServe(b, nil, "serve", "--backend=cuda", "--device=0", "--dcgm")
	scrapes, launches := []string{s.get("/metrics")}, uint64(0)
	series := func(scrape int, name string) float64 {
		return numbersIn(b, scrapes[scrape], `(?m)^`+name+`(?:\{.*\})? (.*)$`)[0]
	}
	const batch = 100
	for b.Loop() {
		for began := time.Now(); time.Since(began) < scrapePeriod; launches += batch {
			require.NoError(b, work.Run(batch))
		}
		scrapes = append(scrapes, s.get("/metrics"))
		last := len(scrapes) - 1
		assert.InDelta(b, launches*work.WavesPerLaunch(), series(last, "wavecount_waves_total"), 0)
		assert.Zero(b, series(last, "wavecount_gaps_total"))
	}
	s.terminate()

	last := len(scrapes) - 1
	const cpu, memory, descriptors = "process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds"
	b.ReportMetric(float64(launches), "launches")
	b.ReportMetric(100*(series(last, cpu)-series(0, cpu))/b.Elapsed().Seconds(), "%-of-a-core")
	b.ReportMetric(series(last, memory)/1e6, "MB")
	b.ReportMetric(series(last, memory)/series(last/3, memory), "memory-growth")
	b.ReportMetric(series(last, descriptors)/series(last/3, descriptors), "descriptor-growth")
	var megabytes, files []int
	for i := range scrapes {
		megabytes, files = append(megabytes, int(series(i, memory)/1e6)), append(files, int(series(i, descriptors)))
	}
	b.Log("at each scrape, megabytes:", megabytes, "descriptors:", files)
}
