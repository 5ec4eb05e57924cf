package profile

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/report"
)

func openEmu(tb testing.TB, gpu *emu.Device) driver.Device {
	tb.Helper()
	conn, err := gpu.Open(tb.Context(), driver.Config{Mode: driver.Sampling})
	require.NoError(tb, err)
	devices, err := conn.Devices(tb.Context())
	require.NoError(tb, err)
	return devices[0]
}

// reading returns a kernel of 2,048 waves, each of which reads some bytes.
func reading(name string, bytes int) emu.Kernel {
	return emu.Kernel{Name: name, Items: 2048 * emu.WaveSize, Body: func(w *emu.Wave) { w.Read(bytes) }}
}

// profileEmu runs two kernels in turn until the session has had enough samples, and returns the
// report.
func profileEmu(t *testing.T, gpu *emu.Device, device driver.Device, enough func(*Session) bool) (r *report.Report, rounds float64) {
	t.Helper()
	dir, events := t.TempDir(), []driver.Name{portable(tracing.BytesRead), {Base: "TCC_READ"}}
	s, err := Start(t.Context(), Options{Backend: "emu", Devices: []driver.Device{device}, Events: events, Dir: dir, KeepTrace: true})
	require.NoError(t, err)
	self, err := s.traceSelf(t.Context(), device, false)
	require.NoError(t, err)
	for deadline := time.Now().Add(time.Minute); rounds == 0 || !enough(s); rounds++ {
		require.True(t, time.Now().Before(deadline))
		require.NoError(t, gpu.Launch(reading("heavy", 1000)))
		require.NoError(t, gpu.Launch(reading("light", 100)))
		require.NoError(t, gpu.Synchronize(t.Context()))
		self.poll()
	}
	require.NoError(t, self.finish(t.Context()))
	require.NoError(t, self.write())
	folder, err := format.Load(dir)
	require.NoError(t, err)
	return report.New(folder), rounds
}

// sampled reports whether the first burst is well under way, or over.
func sampled(s *Session) bool {
	g := s.gpus[0]
	return time.Duration(g.sampler.backlog.Load()) > 100*time.Millisecond || g.tracks.points > 1000
}

func checkEmu(t *testing.T, r *report.Report, rounds float64) {
	t.Helper()
	require.Len(t, r.Kernels, 2)
	assert.False(t, r.Incomplete, r.Notes)
	for i, bytes := range []float64{1000, 100} {
		k := r.Kernels[i]
		assert.InDelta(t, rounds, k.Launches.Size(), 0)
		assert.InDelta(t, rounds*2048, k.Values["waves"].Size(), 0)
		assert.False(t, k.Values["waves"].Estimated)
		read := k.Values["bytes_read"]
		require.True(t, read.Estimated && read.Error.Defined(), r.Notes)
		// The software GPU's speed changes with the load on the machine, and the error must allow
		// for that.
		requests := k.Values["TCC_READ"].Size()
		assert.InDelta(t, bytes*requests, read.Size(), max(2*read.Error.Float64(), 0.1*read.Size()), "the bytes of each request")
		assert.InDelta(t, bytes*2048*rounds, read.Size(), max(2*read.Error.Float64(), 0.1*read.Size()))
	}
}

func TestOnEmu(t *testing.T) {
	gpu := emu.New()
	r, rounds := profileEmu(t, gpu, openEmu(t, gpu), sampled)
	checkEmu(t, r, rounds)
}

// steppedClock is a device whose samples' clock is set back by an hour before each burst.
type steppedClock struct {
	driver.Device
	tracing.Sampler
	tracing.Tracer
}

type steppedBursts struct {
	tracing.Bursts
	step time.Duration
}

func (d steppedClock) Bursts(ctx context.Context, counters []driver.Counter) (tracing.Bursts, error) {
	bursts, err := d.Sampler.Bursts(ctx, counters)
	return &steppedBursts{Bursts: bursts}, err
}

func (b *steppedBursts) Decode(each func(tracing.Sample) error) error {
	return b.Bursts.Decode(func(s tracing.Sample) error {
		if s.First {
			b.step -= time.Hour
		}
		s.Start, s.End = s.Start.Add(b.step), s.End.Add(b.step)
		return each(s)
	})
}

func TestTheClockOfTheSamplesMayBeSet(t *testing.T) {
	gpu := emu.New()
	device := openEmu(t, gpu)
	r, rounds := profileEmu(t, gpu, steppedClock{device, device.(tracing.Sampler), device.(tracing.Tracer)}, sampled)
	checkEmu(t, r, rounds)
}

func TestTimesAloneWhenTheCountersAreTaken(t *testing.T) {
	gpu := emu.New()
	held, err := openEmu(t, gpu).(driver.Sampler).Sample(t.Context(), []driver.Counter{"SQ_WAVES"})
	require.NoError(t, err)
	defer held.Close(t.Context())
	r, rounds := profileEmu(t, gpu, openEmu(t, gpu), func(*Session) bool { return true })
	assert.False(t, r.Incomplete)
	require.Len(t, r.Notes, 1)
	assert.Contains(t, r.Notes[0], "GPU 0 has times but no counters")
	assert.InDelta(t, rounds, r.Kernels[0].Launches.Size(), 0)
	assert.Positive(t, r.Kernels[0].Time.Size())
	assert.NotContains(t, r.Kernels[0].Values, "bytes_read")
}

// simulate steers for a time, with a decoder that is 10 times as slow as the samples. It returns
// when each burst began and ended.
func simulate(length time.Duration, busy func(time.Duration) bool) (bursts [][2]time.Duration) {
	b, backlog := newBudget(160*time.Millisecond), time.Duration(0)
	for now := time.Duration(0); now < length; now += steerPeriod {
		was := b.sampling
		if backlog = max(backlog-steerPeriod/usualCost, 0); was {
			backlog += steerPeriod
			bursts[len(bursts)-1][1] = now
		}
		if b.pass(steerPeriod, busy(now), backlog, 1) && !was {
			bursts = append(bursts, [2]time.Duration{now, now})
		}
	}
	return bursts
}

func TestShortWorkAfterAnIdleStartIsSampledWhole(t *testing.T) {
	bursts := simulate(6*time.Second, func(now time.Duration) bool { return now >= 5*time.Second && now < 5150*time.Millisecond })
	assert.Equal(t, [][2]time.Duration{{5 * time.Second, 5150 * time.Millisecond}}, bursts)
}

func TestBurstsOfALongRunAreFewAndIrregular(t *testing.T) {
	const length = 10 * time.Minute
	bursts := simulate(length, func(time.Duration) bool { return true })
	var sampled time.Duration
	periods := map[time.Duration]bool{}
	for i, burst := range bursts[1:] {
		sampled += burst[1] - burst[0]
		periods[burst[0]-bursts[i][0]] = true
	}
	assert.InEpsilon(t, busyCore/usualCost, sampled.Seconds()/length.Seconds(), 0.05)
	assert.Greater(t, len(periods), 100)
}

func TestFlickeringWorkNeverHurriesTheSampler(t *testing.T) {
	bursts := simulate(time.Second, func(now time.Duration) bool { return now/time.Millisecond%3 == 0 })
	require.Greater(t, len(bursts), 5)
	for i, burst := range bursts[:len(bursts)-1] {
		assert.GreaterOrEqual(t, burst[1]-burst[0], shortestBurst)
		assert.GreaterOrEqual(t, bursts[i+1][0]-burst[1], shortestPause)
	}
}

// startUnsampled returns a session with one GPU and one process, for a caller that invents the
// launches and the samples.
func startUnsampled(tb testing.TB) (*Session, *gpu, *Process) {
	tb.Helper()
	s, err := Start(tb.Context(), Options{Backend: "emu", Devices: []driver.Device{openEmu(tb, emu.New())}, Dir: tb.TempDir(), ClaimLate: true})
	require.NoError(tb, err)
	g := s.gpus[0]
	g.used = true // This keeps the counters from being claimed at the first launch.
	return s, g, s.NewProcess(result.NewHeader(), result.NewName())
}

// feed gives a session launches of 20 us, of 100 kernels in turn, with samples of a twentieth of
// the time. It returns the most heap that was in use after a collection.
func feed(b *testing.B, launches int) (peak uint64) {
	s, g, p := startUnsampled(b)
	p.Region(1, 0, "step")
	var names [100]string
	for i := range names {
		names[i] = fmt.Sprint("kernel", i)
	}
	const duration = 20 * time.Microsecond
	now, counts := tracing.Now(), make([]uint64, len(g.counters))
	counts[g.checks.Waves] = 1
	for i := range launches {
		p.Work(g.info.UUID, tracing.Work{Symbol: names[i%len(names)], Waves: 2, Start: now, End: now.Add(duration), Region: 1})
		for half := 0; half < 2 && i%20_000 < 1000; half++ {
			start := now.Add(time.Duration(half)*duration/2 + time.Duration(i/20_000%10)*time.Microsecond)
			g.join.AddSample(tracing.Sample{Start: start, End: start.Add(duration / 2), Counts: counts})
		}
		if now = now.Add(duration); i%2500 == 2499 {
			g.join.EndBurst()
			p.Progress(tracing.Progress{Complete: now})
			s.Advance(now)
		}
		if i%100_000 == 99_999 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.HeapAlloc)
		}
	}
	require.NoError(b, s.Finish(func(float64) {}))
	require.Greater(b, g.found.Used, time.Duration(launches)*duration/25)
	return peak
}

// BenchmarkGrowth gives the time and the memory of 10 million launches as multiples of those of 1
// million.
func BenchmarkGrowth(b *testing.B) {
	for b.Loop() {
		began := time.Now()
		small := feed(b, 1_000_000)
		smallTime := time.Since(began)
		large := feed(b, 10_000_000)
		b.ReportMetric(float64(time.Since(began)-smallTime)/float64(smallTime), "time-ratio")
		b.ReportMetric(float64(large)/float64(small), "memory-ratio")
		b.ReportMetric(float64(large)/1e6, "MB")
	}
}
