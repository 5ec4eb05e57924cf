//go:build !(linux && amd64)

package hip

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/kernels"
)

// NewRuntime fails on this platform.
func NewRuntime(int) (kernels.Runtime, error) {
	return nil, &driver.Error{Kind: driver.ErrUnsupported, Detail: "HIP needs linux/amd64"}
}
