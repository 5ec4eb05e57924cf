//go:build !(linux && amd64)

package cuda

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/kernels"
)

func unsupported() error {
	return &driver.Error{Kind: driver.ErrUnsupported, Cause: driver.ErrNoDevice, Detail: "CUDA needs linux/amd64"}
}

// NewRuntime does not work on this platform.
func NewRuntime(int) (kernels.Runtime, error) { return nil, unsupported() }

// WatchCaptures does not work on this platform.
func WatchCaptures() (release func() error, err error) { return nil, unsupported() }
