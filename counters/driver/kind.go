package driver

import (
	"fmt"
	"slices"
)

// DeviceKind says what sort of hardware a device is. It is written as "gpu", "cpu" or "sensor" in
// text and JSON.
type DeviceKind uint8

const (
	// GPU is a device that runs kernels. Only a GPU has the portable event names, and an event name
	// without a component always means a GPU.
	GPU DeviceKind = iota
	// CPU is the processor that runs the program itself.
	CPU
	// Sensor is a device that reports a physical quantity, such as energy, and runs no work.
	Sensor
)

var kindNames = []string{GPU: "gpu", CPU: "cpu", Sensor: "sensor"}

// String returns "gpu", "cpu" or "sensor".
func (k DeviceKind) String() string {
	if int(k) < len(kindNames) {
		return kindNames[k]
	}
	return fmt.Sprintf("DeviceKind(%d)", k)
}

// MarshalText returns the same text as [DeviceKind.String], and refuses a kind that is not defined.
func (k DeviceKind) MarshalText() ([]byte, error) {
	if int(k) >= len(kindNames) {
		return nil, fmt.Errorf("%v is not a kind of device", k)
	}
	return []byte(k.String()), nil
}

// UnmarshalText reads the text that [DeviceKind.MarshalText] writes.
func (k *DeviceKind) UnmarshalText(text []byte) error {
	i := slices.Index(kindNames, string(text))
	if i < 0 {
		return fmt.Errorf("%.40q is not a kind of device; the kinds are gpu, cpu and sensor", text)
	}
	*k = DeviceKind(i)
	return nil
}

// Classifier is an optional interface of a [Driver], which every driver of something other than
// GPUs should implement. It tells the core the kind of the devices without listing them, which can
// wake a GPU, and even if the driver fails to open.
//
// A driver without it is taken for a GPU driver. The one exception is a driver named "perf", which
// replaces the built-in CPU driver and is taken for a CPU driver.
type Classifier interface {
	// DeviceKind returns the kind of the driver's devices.
	DeviceKind() DeviceKind
}
