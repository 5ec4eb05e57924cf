// Package driver defines what a counter backend implements. Programs use
// package counters instead.
//
// Drivers report facts; the core decides what they mean. Parsing names, the
// state of a set, the read barrier, totals, ratios, the watchdog and sticky
// errors all live in the core. A driver never sums across dispatches and never
// decides whether a value is fresh.
//
// Every method may be called from any goroutine and any OS thread. The
// interfaces here never gain methods: new abilities arrive as new optional
// interfaces, and new facts as struct fields whose zero value keeps the old
// meaning. Package counterstest checks a driver against this contract.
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
	// Name is the component in event names, such as "rocm".
	Name() string

	// Open loads the backend. It returns ErrNoDevice only when the machine
	// has no device of this vendor, since callers take that as leave to look
	// elsewhere. A device that is there but cannot be used is another error.
	// A process may open a driver several times, also at once.
	Open(ctx context.Context, cfg Config) (Conn, error)
}

// Config holds the choices that last for the life of a Conn.
type Config struct {
	Mode Mode
}

// Conn is an opened backend.
type Conn interface {
	// Devices lists the devices that the process can see. The core calls it
	// when it first needs a device, and keeps a successful answer.
	Devices(ctx context.Context) ([]Device, error)

	// Close is called once, after the core has closed or abandoned every
	// Interception and SampleStream. Vendor callbacks that arrive later must
	// be harmless.
	Close(ctx context.Context) error
}

// Describer is an optional interface of a Conn. Its facts go in bug reports.
type Describer interface {
	Describe() []Fact
}

// Fact is one finding about an installation, such as a library's path.
type Fact struct {
	Name  string
	Value string
}

// Device is one source of counters. It also implements Interceptor or Sampler,
// whichever the Conn's mode calls for, or else Prober.
type Device interface {
	Info() DeviceInfo

	// Events lists the catalogue lazily. It leaves out the portable names.
	Events() iter.Seq2[EventInfo, error]

	// Resolve says how to compute an event. It returns ErrUnknownEvent for a
	// name that the device lacks, ErrInvalidName for a bad qualifier, and
	// ErrUnsupported for a value that cannot be computed from sums.
	Resolve(name Name) (Metric, error)

	// Check returns nil if the counters, which are distinct, can be counted
	// together in one pass, and otherwise ErrConflict. It touches no hardware
	// state and is safe while the device is counting.
	Check(counters []Counter) error
}

// DeviceInfo describes a device and the traits that the core adapts to.
type DeviceInfo struct {
	// Index is the ordinal that a program passes to hipSetDevice or
	// cuDeviceGet. It is the N of "device=N".
	Index      int
	Name       string
	Arch       string
	UUID       string
	PCIAddress string
	WaveSize   int
	// Kind says what sort of hardware the device is. If it is left at zero, the device has the kind
	// of its driver, which is [GPU] unless the driver is a [Classifier].
	Kind DeviceKind
	// Warnings name settings that may spoil counts, each with its remedy.
	Warnings []string
	// Unusable says why the device cannot count. The core then lists the
	// device and calls none of its other methods.
	Unusable error

	// Ranges says that one ticket may stand for many launches, which keep
	// joining it until Interception.Synchronize closes it.
	Ranges bool
	// SlowStart says that acquiring the counters is dear enough for the core
	// to hold them briefly after the last set stops.
	SlowStart bool
	// CounterBits is the width at which sampled totals wrap. Zero means 64.
	CounterBits uint
	// PollEvery is the longest time that a SampleStream may go unpolled before
	// it overflows a buffer or wraps twice. Zero means no limit.
	PollEvery time.Duration
}
