// Package api uses every field and method of the public types that were aliases of internal ones
// in this release, since apidiff compares such types by name alone. It only has to compile.
package api

import (
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters"
)

var (
	pending  counters.PendingError
	dispatch counters.PendingDispatch

	_ *string                     = &pending.Device
	_ *int                        = &pending.Count
	_ *[]counters.PendingDispatch = &pending.Oldest
	_ *error                      = &pending.Cause
	_ error                       = &pending
	_ func() error                = pending.Unwrap

	_ *string        = &dispatch.Kernel
	_ *int           = &dispatch.Thread
	_ *time.Duration = &dispatch.Age
	_ *bool          = &dispatch.Finished
	_ fmt.Stringer   = dispatch
	_ map[counters.PendingDispatch]bool
)
