// Package kernelstest runs the conformance suite with the known-answer kernels.
package kernelstest

import (
	"testing"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/counterstest"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/kernels"
)

// NewRuntime loads the kernels on a device.
type NewRuntime func(device int) (kernels.Runtime, error)

// Conform runs the suite on device 0.
func Conform(t *testing.T, d driver.Driver, mode counters.Mode, newRuntime NewRuntime) {
	t.Helper()
	counterstest.Run(t, target(d, mode, newRuntime))
}

// Fault runs the test with a faulting kernel, after which the process can no longer use device 0.
func Fault(t *testing.T, d driver.Driver, mode counters.Mode, newRuntime NewRuntime) {
	t.Helper()
	counterstest.RunFault(t, target(d, mode, newRuntime))
}

func target(d driver.Driver, mode counters.Mode, newRuntime NewRuntime) counterstest.Target {
	return counterstest.Target{
		Driver: d, Mode: mode,
		RefusesInCapture: d.Name() == "cuda" && mode == counters.Intercept,
		Load: func() (counterstest.Workload, error) {
			runtime, err := newRuntime(0)
			return workload{runtime}, err
		},
	}
}

type workload struct{ kernels.Runtime }

func (w workload) NewStream() (counterstest.Stream, error) {
	s, err := w.Runtime.NewStream()
	return stream{s}, err
}

type stream struct{ kernels.Stream }

func (s stream) Launch() error      { return s.Stream.Launch(kernels.VecAdd) }
func (s stream) LaunchFault() error { return s.Stream.Launch(kernels.Fault) }

func (s stream) Capture(body func() error) (counterstest.Graph, error) {
	return s.Stream.Capture(body)
}
