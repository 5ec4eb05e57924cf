package serve

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wavecount/wavecount/counters"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("wavecount_"+name, help, append([]string{"backend", "device", "uuid"}, labels...), nil)
}

var (
	deviceInfo     = describe("device_info", "Always 1. The labels describe the device.", "name", "arch", "pci_address")
	deviceUp       = describe("device_up", "1 if this scrape has the device's counters.")
	deviceReleased = describe("device_released", "1 while the counters are left to another profiler, on request.")
	errorsTotal    = describe("errors_total", "Failed claims, reads that timed out and failures that ended counting.", "kind")
	gapsTotal      = describe("gaps_total", "Times that counting stopped. Work in a gap is in no counter.")
	gapSeconds     = describe("gap_seconds_total", "Length of the gaps, each from the last complete read.")
)

// kinds are the values of the label "kind" of errorsTotal. An error gets the first that matches it.
var kinds = []struct {
	label string
	err   error
}{
	{"fault", counters.ErrDeviceFault},
	{"lost", counters.ErrLost},
	{"stalled", counters.ErrStalled},
	{"busy", counters.ErrBusy},
	{"permission", counters.ErrPermission},
	{"timeout", context.DeadlineExceeded},
	{otherKind, nil},
}

const otherKind = "other"

func kindOf(err error) string {
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return kind.label
		}
	}
	return otherKind
}

// Describe implements [prometheus.Collector].
func (*Exporter) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{deviceInfo, deviceUp, deviceReleased, errorsTotal, gapsTotal, gapSeconds, otherEvent} {
		descs <- desc
	}
	for _, q := range slices.Concat(defaults...) {
		descs <- q.desc
	}
}

// Collect implements [prometheus.Collector].
func (e *Exporter) Collect(metrics chan<- prometheus.Metric) {
	var group sync.WaitGroup
	for _, d := range e.devices {
		group.Go(func() { d.collect(metrics) })
	}
	group.Wait()
}

func (d *device) collect(metrics chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{d.info.Backend, strconv.Itoa(d.info.Index), d.info.UUID}, labels...)...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		metrics <- metric
	}
	var totals []float64
	s := d.current()
	if s != nil {
		var err error
		totals, err = d.read(context.Background(), s)
		if err != nil && !onlyWaitEnded(err) {
			d.wakeUp()
		}
	}

	d.mu.Lock()
	// If the period ended during the read, the whole scrape treats the device as not counting.
	up := len(totals) > 0 && d.period == s
	released, gaps, gapTime, failures := d.released, d.gaps, d.gapTime, maps.Clone(d.errors)
	if d.inGap {
		gapTime += time.Since(d.completeUntil)
	}
	d.mu.Unlock()

	if up {
		for i, total := range totals {
			send(d.columns[i].desc, prometheus.CounterValue, total, d.columns[i].labels...)
		}
	}
	send(deviceInfo, prometheus.GaugeValue, 1, d.info.Name, d.info.Arch, d.info.PCIAddress)
	send(deviceUp, prometheus.GaugeValue, oneIf(up))
	send(deviceReleased, prometheus.GaugeValue, oneIf(released))
	send(gapsTotal, prometheus.CounterValue, float64(gaps))
	send(gapSeconds, prometheus.CounterValue, gapTime.Seconds())
	// Zeros are sent too, because Prometheus's increase() misses the first value of a new series.
	for _, kind := range kinds {
		send(errorsTotal, prometheus.CounterValue, float64(failures[kind.label]), kind.label)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
