package emu_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/launch"
	"github.com/wavecount/wavecount/internal/launch/emulaunch"
	"github.com/wavecount/wavecount/internal/launch/launchtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func runtimeOn(dev *emu.Device) launchtest.NewRuntime {
	return func(int) (launch.Runtime, error) { return emulaunch.New(dev), nil }
}

func TestConformance(t *testing.T) {
	for _, mode := range []counters.Mode{counters.Intercept, counters.Sampling} {
		t.Run(mode.String(), func(t *testing.T) {
			dev := emu.New()
			launchtest.Conform(t, dev, mode, runtimeOn(dev))
			t.Run("Fault", func(t *testing.T) { launchtest.Fault(t, dev, mode, runtimeOn(dev)) })
		})
	}
}
