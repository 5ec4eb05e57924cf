// Package driver defines what a counter backend implements. Programs use
// [github.com/wavecount/wavecount/counters] instead, which with the packages under it is called the
// core here.
//
// Drivers report facts, and the core decides what they mean. The core parses names, keeps the state
// of a set, waits at the read barrier, computes totals and ratios, and remembers errors. Its
// watchdog fails a set whose work makes no progress. A driver never sums across dispatches and
// never decides whether a value is up to date.
//
// Every method may be called from any goroutine and any OS thread. The interfaces here never gain
// methods: new abilities arrive as new optional interfaces, and new facts as struct fields whose
// zero value keeps the old meaning. [github.com/wavecount/wavecount/counters/counterstest] checks a
// driver against this contract.
package driver

import (
	"context"
	"iter"
	"strconv"
	"time"
)

// Mode selects what a GPU's counters cover.
type Mode uint8

const (
	// Sampling counts everything on the device, other processes included.
	Sampling Mode = iota + 1
	// Intercept counts the dispatches of this process.
	Intercept
)

// String returns "sampling" or "intercept".
func (m Mode) String() string {
	switch m {
	case Sampling:
		return "sampling"
	case Intercept:
		return "intercept"
	default:
		return "Mode(" + strconv.Itoa(int(m)) + ")"
	}
}

// Driver is a backend before it is opened. Making one loads nothing.
type Driver interface {
	// Name is the component: the part of an event name before ":::", such as "rocm".
	Name() string

	// Open loads the backend. It returns [ErrNoDevice] only when the machine has no device of this
	// vendor, because callers then go on quietly with other backends. A device that is there but
	// cannot be used needs a different error. A process may open a driver several times, even
	// concurrently.
	Open(ctx context.Context, cfg Config) (Conn, error)
}

// Config holds the choices that last for the life of a [Conn].
type Config struct {
	Mode Mode
}

// Conn is an opened backend.
type Conn interface {
	// Devices lists the devices that the process can see. The core calls it when it first needs a
	// device, and keeps a successful answer.
	Devices(ctx context.Context) ([]Device, error)

	// Close is called once, after the core has closed or abandoned every [Interception] and
	// [SampleStream]. Vendor callbacks that arrive later must be harmless.
	Close(ctx context.Context) error
}

// Describer is an optional interface of a [Conn]. Its facts go in bug reports.
type Describer interface {
	Describe() []Fact
}

// Fact is one finding about an installation, such as a library's path.
type Fact struct {
	Name  string
	Value string
}

// Device is one source of counters. It also implements [Interceptor] or [Sampler], whichever
// [Config.Mode] calls for, or else [Prober].
type Device interface {
	Info() DeviceInfo

	// Events lists the device's events lazily. It leaves out the portable names, such as [Waves].
	Events() iter.Seq2[EventInfo, error]

	// Resolve says how to compute an event. It returns [ErrUnknownEvent] for a name that the device
	// lacks, [ErrInvalidName] for a bad qualifier, and [ErrUnsupported] for a value that cannot be
	// computed from sums.
	Resolve(name Name) (Metric, error)

	// Check returns nil if the counters, which are distinct, can be counted together in one pass,
	// and otherwise [ErrConflict]. It touches no hardware state and is safe while the device is
	// counting.
	Check(counters []Counter) error
}

// DeviceInfo describes a device and the traits that the core adapts to.
type DeviceInfo struct {
	// Index is the N of "device=N" in an event name. It is the number that a program passes to
	// hipSetDevice or cuDeviceGet.
	Index      int
	Name       string
	Arch       string
	UUID       string
	PCIAddress string
	WaveSize   int
	// Kind says what sort of hardware the device is. If it is left at zero, the device has the kind
	// of its driver, which is [GPU] unless the driver is a [Classifier].
	Kind DeviceKind
	// Warnings name settings that may make counts wrong, each with its remedy.
	Warnings []string
	// Unusable says why the device cannot count. The core then lists the device and calls none of
	// its other methods.
	Unusable error

	// Ranges says that one ticket may stand for a range of many launches. Launches keep joining the
	// open range until [Interception.Synchronize] closes it.
	Ranges bool
	// SlowStart says that claiming the counters takes so long that the core should keep them for a
	// short while after the last set stops.
	SlowStart bool
	// CounterBits is the number of bits after which sampled totals wrap around. Zero means 64.
	CounterBits uint
	// PollEvery is the longest time that a [SampleStream] may go unpolled before a buffer overflows
	// or a total wraps around twice. Zero means no limit.
	PollEvery time.Duration
}
