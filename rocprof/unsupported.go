//go:build !(linux && amd64)

package rocprof

import (
	"context"

	"github.com/wavecount/wavecount/counters/driver"
)

// New returns the driver for AMD's rocprofiler-sdk, which does not work on this platform.
func New() driver.Driver { return unsupported{} }

type unsupported struct{}

func (unsupported) Name() string { return "rocm" }

func (unsupported) Open(context.Context, driver.Config) (driver.Conn, error) {
	return nil, &driver.Error{Kind: driver.ErrUnsupported, Cause: driver.ErrNoDevice, Detail: "the rocm backend needs linux/amd64"}
}
