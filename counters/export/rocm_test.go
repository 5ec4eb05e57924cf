//go:build linux && amd64

package export_test

import (
	"testing"

	"github.com/wavecount/wavecount/internal/backend"
	"github.com/wavecount/wavecount/internal/rocmtest"
)

func TestLaunchesLandUnderTheirCallersOnTheStandInForROCm(t *testing.T) {
	if rocmtest.Child(t, rocmtest.Machine{}) {
		checkCallers(t, backend.ROCm)
	}
}
