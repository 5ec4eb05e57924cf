package driver

import (
	"context"
	"time"
)

// Interceptor is a [Device] that counts the dispatches of this process.
type Interceptor interface {
	// Intercept claims the device's counters and reports to sink until the [Interception] is
	// closed. It returns [ErrBusy] if another [Conn] holds them. Counting begins with the first
	// [Interception.Configure]. The context ends if the caller of Start gives up during the call.
	Intercept(ctx context.Context, sink Sink) (Interception, error)
}

// Interception is the claim on one device's counters, which all its running sets share.
//
// The core makes one call at a time, each on a goroutine that it can abandon. A method may
// therefore block in a vendor call that cannot be cancelled, but its own waits should end with ctx.
// A method that would have to make a call that invalidates an open graph capture returns
// [ErrCaptureActive] at once and changes nothing.
type Interception interface {
	// Configure is called whenever a set starts, often with the same pointer as before. Once it has
	// returned nil, every call of [Sink.Begin] must carry this layout, so a driver reads its
	// current layout and calls Begin under one lock. Earlier tickets keep the layout that they
	// began with. After an error the previous layout is still in force.
	Configure(ctx context.Context, layout *Layout) error

	// Synchronize does whatever is needed for the tickets up to the cut to be marked [Finished]
	// once their work ends, and must not wait for later work. A driver whose vendor announces
	// completions has nothing to do. A driver with [DeviceInfo.Ranges] closes the open range. It
	// may deliver records too.
	//
	// After an error from Synchronize or Flush, other than [ErrCaptureActive], the core treats the
	// tickets up to the cut as lost. If the driver has ranges, the core fails the whole device
	// instead, so such a driver reports a failure that it can recover from with [Sink.Lose].
	Synchronize(ctx context.Context, cut Ticket) error

	// Flush delivers the records that the driver holds. Records that are still inside the vendor's
	// libraries may follow later.
	Flush(ctx context.Context) error

	// Close releases the counters. The core first waits for the outstanding tickets, except those
	// that are lost, stalled, failed or abandoned at shutdown. A kernel may therefore still be
	// running, and Close must not harm it. If Close returns [ErrCaptureActive], the core calls it
	// again when the capture has ended, even if it has closed the [Conn] by then. Close may follow
	// a failed Configure.
	Close(ctx context.Context) error
}

// Batcher is an optional interface of an [Interception] that reports launches to its [Sink] in
// batches, some time after they were made.
type Batcher interface {
	// CatchUp calls [Sink.Begin] for every launch whose call has returned and that has no ticket yet,
	// and passes on the records that have arrived. The core calls it before each cut. It may be
	// called at any time and from any goroutine, even after Close, and must not wait for the device.
	// It should be quick, and not allocate, when there is nothing to report.
	CatchUp()
}

// Layout is the list of counters that a [Record] holds. It never changes.
type Layout struct {
	Counters []Counter
}

// Ticket numbers a dispatch, or a range of them, on one device. Tickets rise from 1, and 0 means
// none.
type Ticket uint64

// ThreadID is an OS thread as gettid names it. Zero means not known.
type ThreadID int32

// Flags is a bit mask of the features that are switched on. A driver reads it once for each launch,
// and skips all the work of a feature whose bit is clear.
type Flags uint32

const (
	// Counting asks for tickets and records.
	Counting Flags = 1 << iota
	// Threads asks that a range hold the launches of one thread only.
	Threads
	// Rows asks for one ticket per launch, with [Launch] and [Record] filled in.
	Rows
	// Stacks asks for the Go stack of each launch, which [Sink.Begin] takes.
	Stacks
	// Spans asks for the start and end times of work on the GPU's streams, which are its work
	// queues.
	Spans
	// Progress asks for counts of how far collectives, the operations that span GPUs, have come.
	Progress
)

// Stage is how far the work of a ticket has come.
type Stage uint8

const (
	// Running work is expected to finish by itself, and the watchdog reports it if it does not.
	Running Stage = iota
	// Held work will not finish until the core calls [Interception.Synchronize], so the watchdog
	// ignores it. It is a range that is still open, or one that is closed and not yet collected.
	Held
	// Finished work has ended on the device, but its record has not been delivered yet.
	Finished
)

// Sink is the core's ledger of one device. Its methods are safe from any thread and from vendor
// callbacks. They never wait for a reader and never call the driver. They ignore a ticket that is
// not outstanding, so a driver need not guard against a record that comes late or twice.
type Sink interface {
	// Flags returns the current flags. It is one atomic load.
	Flags() Flags

	// Begin takes a ticket. Call it before the work reaches the device and, if possible, on the
	// goroutine that launches. It returns 0 when nothing is counting. A launch that is only
	// captured into a graph takes no ticket. A [Batcher] may call it later.
	Begin(launch Launch) Ticket

	// Share says that thread, which is not the one given to Begin, launched into the ticket's range
	// as well. The core cannot divide a range's counts between threads, so the thread-scoped sets
	// of both threads fail with [ErrUnattributed].
	Share(ticket Ticket, thread ThreadID)

	// Mark moves a ticket to another stage.
	Mark(ticket Ticket, stage Stage)

	// Deliver adds the ticket's record to the sums. The ticket is then no longer outstanding.
	Deliver(ticket Ticket, record Record)

	// Lose ends a ticket whose record will never come or is corrupt. The sets that were counting it
	// fail with [ErrLost] and cause, until they restart.
	Lose(ticket Ticket, cause error)

	// Fail reports a fault that the device does not recover from. All tickets are dropped, and
	// every later call on the device returns err.
	Fail(err error)
}

// Launch describes the work of a ticket. Only Layout is always needed. Thread is needed under the
// [Threads] and [Rows] flags, and the rest under [Rows]. The watchdog shows Thread and Kernel
// whenever they are set.
type Launch struct {
	Layout *Layout
	Stage  Stage
	Thread ThreadID
	// Kernel may be nil. The driver must not change it afterwards.
	Kernel *Kernel
	// Grid is the number of GPU threads in each dimension, not the number of workgroups.
	Grid      [3]uint64
	Workgroup [3]uint32
	// Stream identifies the work queue of the launch: the vendor's stream or, if that is not known,
	// the hardware queue.
	Stream      uint64
	Correlation uint64
	// Graph says that the ticket stands for a whole graph, which is a captured sequence of
	// launches.
	Graph bool
	// Origin is for a driver that calls [Sink.Begin] later than the launch, or on another goroutine.
	// If it is nil, Begin takes the origin itself.
	Origin *Origin
}

// Origin is where in the program a launch was made. It is needed only under the [Rows] flag.
type Origin struct {
	// Region names the region that the launching thread was in.
	Region string
	// Stack is the launching goroutine's stack, as [runtime.Callers] gives it. It is needed only
	// under the [Stacks] flag.
	Stack []uintptr
}

// Kernel holds what all launches of one kernel share. Zero means not known.
type Kernel struct {
	// Name is demangled: it reads as in the source code, not as a linker symbol.
	Name         string
	ID           uint64
	SharedBytes  uint32
	ScratchBytes uint32
	VGPRs        uint32
	AccumVGPRs   uint32
	SGPRs        uint32
}

// Record is what the work of one ticket counted.
type Record struct {
	// Values follows the order of the ticket's layout. The core does not keep the slice.
	Values []uint64
	// Layout, if not nil, replaces the ticket's. It is for a launch that took its ticket before a
	// call of [Interception.Configure], but was counted with the layout of that call.
	Layout *Layout
	// Start and End are on the host's wall clock, or zero if not known.
	Start, End time.Time
	// HostTimed says that Start and End are when the CPU saw the work begin and end, so the work
	// may have run for less of that time.
	HostTimed bool
}
