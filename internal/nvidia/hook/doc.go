// Package hook shares CUPTI's one subscription across the process. It
// keeps package capture up to date, and passes each launch through the gate of
// its context.
//
// A callback into Go costs a launch several microseconds, so CUPTI calls a stub
// in assembly instead. The stub lets a launch through an open gate, counting it
// as in flight until the launch call returns, and enters Go for all the rest.
package hook
