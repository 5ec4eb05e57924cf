package account_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
)

// fakeDriver has one device, on which every event is one running total that the test sets.
type fakeDriver struct{ device driver.Device }

func (fakeDriver) Name() string                                               { return "fake" }
func (d fakeDriver) Open(context.Context, driver.Config) (driver.Conn, error) { return d, nil }
func (fakeDriver) Close(context.Context) error                                { return nil }

func (d fakeDriver) Devices(context.Context) ([]driver.Device, error) {
	return []driver.Device{d.device}, nil
}

type fakeDevice struct {
	driver.Device
	total atomic.Uint64
}

func (*fakeDevice) Info() driver.DeviceInfo      { return driver.DeviceInfo{} }
func (*fakeDevice) Check([]driver.Counter) error { return nil }

func (*fakeDevice) Resolve(name driver.Name) (driver.Metric, error) {
	return driver.Metric{Name: name.Base, Inputs: []driver.Counter{driver.Counter(name.Base)}}, nil
}

type prober struct{ *fakeDevice }

func (p prober) Probe([]driver.Counter, driver.ThreadID) (driver.Probe, error) { return p, nil }
func (prober) Close() error                                                    { return nil }

func (p prober) Read(dst []uint64) error {
	dst[0] = p.total.Load()
	return nil
}

type sampler struct{ *fakeDevice }

func (sampler) Now() (driver.Timestamp, error) { return 0, nil }
func (sampler) Close(context.Context) error    { return nil }

func (s sampler) Sample(context.Context, []driver.Counter) (driver.SampleStream, error) {
	return s, nil
}

func (s sampler) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	dst[0] = s.total.Load()
	return 0, nil
}

func TestATotalThatFallsIsAnErrorUntilTheNextStart(t *testing.T) {
	device := new(fakeDevice)
	for kind, source := range map[string]driver.Device{"prober": prober{device}, "sampler": sampler{device}} {
		// The total starts at 300 and rises to 400 before it falls.
		for name, fallsTo := range map[string]uint64{"below its start": 250, "above its start": 350} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				ctx := t.Context()
				lib, err := counters.Open(ctx, counters.WithDriver(fakeDriver{source}), counters.WithMode(counters.Sampling))
				require.NoError(t, err)
				defer func() { assert.NoError(t, lib.Close()) }()
				set, err := lib.NewEventSet("fake:::energy")
				require.NoError(t, err)
				expect := func(total, want uint64) {
					device.total.Store(total)
					values, err := set.Read(ctx)
					require.NoError(t, err)
					require.Equal(t, want, values[0].Uint64())
				}

				device.total.Store(300)
				require.NoError(t, set.Start(ctx))
				expect(400, 100)
				device.total.Store(fallsTo)
				_, err = set.Read(ctx)
				require.ErrorIs(t, err, counters.ErrLost)
				assert.ErrorContains(t, err, "energy went backwards from 400")

				device.total.Store(1000)
				values, err := set.Stop(ctx)
				require.ErrorIs(t, err, counters.ErrLost, "rising again does not bring back what was lost")
				assert.EqualValues(t, 100, values[0].Uint64(), "Stop has the last good value")

				require.NoError(t, set.Start(ctx))
				expect(1007, 7)
			})
		}
	}
}
