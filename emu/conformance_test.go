package emu_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/kernels/emukernels"
	"github.com/wavecount/wavecount/internal/kernels/kernelstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func runtimeOn(dev *emu.Device) kernelstest.NewRuntime {
	return func(int) (kernels.Runtime, error) { return emukernels.New(dev), nil }
}

func TestConformance(t *testing.T) {
	for _, mode := range []counters.Mode{counters.Intercept, counters.Sampling} {
		t.Run(mode.String(), func(t *testing.T) {
			dev := emu.New()
			kernelstest.Conform(t, dev, mode, runtimeOn(dev))
			t.Run("Fault", func(t *testing.T) { kernelstest.Fault(t, dev, mode, runtimeOn(dev)) })
		})
	}
}
