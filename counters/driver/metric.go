package driver

// Name is a parsed event name without its component and device.
type Name struct {
	// Base is the name proper, such as "SQ_WAVES" or "sm__warps_launched.sum".
	Base string
	// Portable says that Base is one of the portable names below, for the
	// driver to map to its own counters. There are then no qualifiers.
	Portable bool
	// Qualifiers are in the order written. No key occurs twice.
	Qualifiers []Qualifier
}

// Qualifier is one ":key=value" of an event name.
type Qualifier struct {
	Key   string
	Value string
}

// The portable names, and the unit in which a driver reports each.
const (
	Waves        = "waves"         // waves or warps launched
	Instructions = "instructions"  // wave-level instructions executed
	BytesRead    = "bytes_read"    // bytes read from device memory
	BytesWritten = "bytes_written" // bytes written to device memory
	Busy         = "busy"          // percent of elapsed cycles spent working
)

// Counter names a raw quantity: a whole number that adds up over dispatches
// and over time. The text means something only to the driver that made it, but
// it appears in error messages, so it should be readable. A driver reduces
// over a dispatch's dimensions first, so "reduce(GRBM_COUNT,max)" is one.
type Counter string

// Metric says how to compute an event from the sums of raw counters.
type Metric struct {
	// Name is the canonical spelling, with qualifiers but without component
	// and device. Resolving it gives the same metric. For a portable name it
	// is the vendor's name for what is counted.
	Name        string
	Unit        string
	Description string

	// Inputs are the raw counters. An input may occur twice.
	Inputs []Counter

	// Formula computes the value from the sums of the inputs, in their order.
	// It must be pure, must not allocate, and returns NaN or an infinity where
	// the value is undefined. Nil means that the event is a count: the sum of
	// the first input, exactly.
	Formula func(sums []uint64) float64

	// FormulaText is Formula as text, which result files store beside the raw sums so that a ratio
	// can be computed over several processes. "$N" is the sum of input N. The operations are
	// +, -, *, /, max(a,b) and min(a,b), and one within another needs parentheses, as in
	// "(100*$0)/$1". Without the text, such a ratio is reported as a range.
	FormulaText string

	// Additive says that Formula is linear without an offset, so that values
	// of separate dispatches add up. A count is additive regardless.
	Additive bool

	// TimeShared says that the hardware may count for only part of the time.
	// The last two inputs are then the time enabled and the time running, by
	// which the core scales the value and marks it as estimated.
	TimeShared bool

	// Deterministic says that the same work gives the same value on every run.
	Deterministic bool
}

// EventInfo is one entry of a device's catalogue.
type EventInfo struct {
	// Name is a Name.Base that Resolve knows, though it may refuse it.
	Name        string
	Unit        string
	Description string
	// Expression is the vendor's formula, for a derived event.
	Expression string
	// Qualifiers shows what may follow the name, as in "instance=0..15".
	Qualifiers []string
}
