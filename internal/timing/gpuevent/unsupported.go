//go:build !(linux && amd64)

package gpuevent

import "github.com/wavecount/wavecount/counters/driver"

var errPlatform = &driver.Error{Kind: driver.ErrUnsupported, Detail: "CUDA and HIP need linux/amd64"}

// InUse does not work on this platform.
func InUse() (*Runtime, error) { return nil, errPlatform }

// CUDA does not work on this platform.
func CUDA() (*Runtime, error) { return nil, errPlatform }

// HIP does not work on this platform.
func HIP() (*Runtime, error) { return nil, errPlatform }
