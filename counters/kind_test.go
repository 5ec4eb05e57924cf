package counters_test

import (
	"context"
	"encoding/json"
	"iter"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/emu"
)

// hostDriver is a driver, its connection and its one device, which has the events "ticks" and
// "instructions". It is no driver.Classifier.
type hostDriver struct {
	driver.Prober
	name       string
	deviceKind driver.DeviceKind
	listed     bool
}

func (h *hostDriver) Name() string                                             { return h.name }
func (h *hostDriver) Open(context.Context, driver.Config) (driver.Conn, error) { return h, nil }
func (h *hostDriver) Close(context.Context) error                              { return nil }
func (h *hostDriver) Info() driver.DeviceInfo                                  { return driver.DeviceInfo{Kind: h.deviceKind} }
func (h *hostDriver) Check([]driver.Counter) error                             { return nil }

func (h *hostDriver) Devices(context.Context) ([]driver.Device, error) {
	h.listed = true
	return []driver.Device{h}, nil
}

func (h *hostDriver) Events() iter.Seq2[driver.EventInfo, error] {
	return func(yield func(driver.EventInfo, error) bool) { yield(driver.EventInfo{Name: "ticks"}, nil) }
}

func (h *hostDriver) Resolve(name driver.Name) (driver.Metric, error) {
	if name.Portable || name.Base != "ticks" && name.Base != "instructions" {
		return driver.Metric{}, driver.ErrUnknownEvent
	}
	return driver.Metric{Name: name.Base, Inputs: []driver.Counter{driver.Counter(name.Base)}}, nil
}

// classified is a hostDriver that says what kind its devices are.
type classified struct {
	*hostDriver
	kind driver.DeviceKind
}

func (c classified) DeviceKind() driver.DeviceKind { return c.kind }

func TestADriverOfCPUsOrSensorsIsNeverTakenForAGPU(t *testing.T) {
	for _, c := range []struct {
		driver       driver.Driver
		kind         counters.DeviceKind
		instructions string
	}{
		{classified{&hostDriver{name: "host"}, driver.CPU}, counters.CPU, "host:::instructions:device=0"},
		{classified{&hostDriver{name: "meter"}, driver.Sensor}, counters.Sensor, "meter:::instructions:device=0"},
		{&hostDriver{name: "perf"}, counters.CPU, "perf:::instructions"},
	} {
		name := c.driver.Name()
		t.Run(name, func(t *testing.T) {
			gpu := emu.New()
			r := newRigOn(t, gpu, counters.WithDriver(c.driver), counters.WithDriver(gpu))
			assert.Equal(t, c.kind, r.Backends()[0].Kind)
			assert.Equal(t, counters.GPU, r.Backends()[1].Kind)

			e, err := r.Lookup(name + ":::instructions")
			require.NoError(t, err)
			assert.Equal(t, c.instructions, e.Name)
			assert.Equal(t, c.kind, e.DeviceKind)

			e, err = r.Lookup("waves")
			require.NoError(t, err)
			assert.Equal(t, "gpu:::waves:device=0", e.Name, "there is only one GPU backend")
			assert.Equal(t, counters.GPU, e.DeviceKind)

			_, err = r.Lookup("ticks")
			require.ErrorIs(t, err, counters.ErrUnknownEvent)
			assert.ErrorContains(t, err, "did you mean "+name+":::ticks")

			devices, err := r.Devices(r.ctx)
			require.NoError(t, err)
			assert.Equal(t, c.kind, devices[0].Kind)
			assert.Equal(t, counters.GPU, devices[1].Kind)
			for info, err := range devices[0].Events() {
				require.NoError(t, err)
				assert.Contains(t, info.Name, "ticks", "only a GPU lists the portable names")
			}
		})
	}
}

func TestTheKindOfABackendIsKnownWithoutListingItsDevices(t *testing.T) {
	host := &hostDriver{name: "host"}
	r := newRigOn(t, nil, counters.WithDriver(classified{host, driver.CPU}))
	for _, b := range r.Backends() {
		assert.Equal(t, counters.CPU, b.Kind, b.Name)
	}
	_, err := r.Lookup("waves")
	require.ErrorIs(t, err, counters.ErrNoDevice)
	assert.False(t, host.listed)
}

func TestADeviceMayGiveItsKindItself(t *testing.T) {
	r := newRigOn(t, nil, counters.WithDriver(&hostDriver{name: "host", deviceKind: driver.Sensor}))
	e, err := r.Lookup("host:::ticks")
	require.NoError(t, err)
	assert.Equal(t, counters.Sensor, e.DeviceKind)
	_, err = r.Lookup("ticks")
	require.ErrorIs(t, err, counters.ErrNoDevice, "a name without a component means a GPU")
}

func TestDeviceKindsAsText(t *testing.T) {
	kinds := []counters.DeviceKind{0, counters.CPU, counters.Sensor}
	text, err := json.Marshal(kinds)
	require.NoError(t, err)
	assert.JSONEq(t, `["gpu", "cpu", "sensor"]`, string(text))
	var read []counters.DeviceKind
	require.NoError(t, json.Unmarshal(text, &read))
	assert.Equal(t, kinds, read)

	assert.ErrorContains(t, json.Unmarshal([]byte(`["fan"]`), &read), `"fan" is not a kind of device`)
	_, err = json.Marshal(counters.DeviceKind(3))
	assert.ErrorContains(t, err, "DeviceKind(3) is not a kind of device")
}
