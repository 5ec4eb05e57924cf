// Package limits holds the sizes past which input is refused.
package limits

const (
	// NameBytes bounds an event name.
	NameBytes = 1 << 10
	// SetEvents bounds the events in one set.
	SetEvents = 4096
	// FileBytes bounds an input file.
	FileBytes = 1 << 20
	// Nesting bounds the depth of an expression or an input file.
	Nesting = 64
	// RegionDepth bounds the nesting of regions.
	RegionDepth = 1024
)
