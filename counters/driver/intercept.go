package driver

import (
	"context"
	"time"
)

// Interceptor is a Device that counts the dispatches of this process.
type Interceptor interface {
	// Intercept claims the device's counters and reports to sink until the
	// Interception is closed. It returns ErrBusy if another Conn holds them.
	// Counting begins with the first Configure.
	Intercept(ctx context.Context, sink Sink) (Interception, error)
}

// Interception is the hold on one device that all its running sets share.
//
// The core makes one call at a time, each on a goroutine that it can abandon.
// A method may therefore block in a vendor call that cannot be cancelled, but
// its own waits should end with ctx. A method that would have to make a call
// that invalidates an open graph capture returns ErrCaptureActive at once and
// changes nothing.
type Interception interface {
	// Configure is called whenever a set starts, often with the same pointer
	// as before. Once it has returned nil, every Sink.Begin carries this
	// layout: choose the layout and call Begin under one lock. Earlier tickets
	// keep theirs. After an error the previous layout is still in force.
	Configure(ctx context.Context, layout *Layout) error

	// Synchronize sets the work up to the cut on its way to being reported as
	// Finished, and must not wait for later work. A driver whose vendor
	// announces completions has nothing to do. A driver with ranges closes the
	// open range. It may deliver records too.
	//
	// An error from Synchronize or Flush, other than ErrCaptureActive, loses
	// the tickets up to the cut. From a driver with ranges it fails the device,
	// so such a driver reports what it recovers from with Sink.Lose.
	Synchronize(ctx context.Context, cut Ticket) error

	// Flush hands over the records that the driver holds. Records still on
	// their way inside the vendor's stack may follow later.
	Flush(ctx context.Context) error

	// Close releases the counters. The core drains first, unless the tickets
	// left are lost, stalled, failed or abandoned at shutdown. A kernel may then
	// still be running, and Close must not harm it. After ErrCaptureActive the
	// core calls Close again when the capture has ended, even if it has closed
	// the Conn by then. Close may follow a failed Configure.
	Close(ctx context.Context) error
}

// Layout is the list of counters that a record holds. It never changes.
type Layout struct {
	Counters []Counter
}

// Ticket numbers a dispatch, or a range of them, on one device. Tickets rise
// from 1, and 0 means none.
type Ticket uint64

// ThreadID is an OS thread as gettid names it. Zero means not known.
type ThreadID int32

// Flags is the word that says what is switched on. A launch reads it once and
// skips all the work of a clear bit.
type Flags uint32

const (
	// Counting asks for tickets and records.
	Counting Flags = 1 << iota
	// Threads asks that a range hold the launches of one thread only.
	Threads
	// Rows asks for one ticket per launch, with Launch and Record filled in.
	Rows
	// Stacks asks for the launcher's Go stack, which Sink.Begin takes.
	Stacks
	// Spans asks for the timing of work on streams.
	Spans
	// Progress asks for the progress counters of collectives.
	Progress
)

// Stage is how far the work of a ticket has come.
type Stage uint8

const (
	// Running work is expected to finish, and the watchdog times it.
	Running Stage = iota
	// Held work waits for the core to ask: a range that is still open, or one
	// that is closed and not yet collected. The watchdog ignores it.
	Held
	// Finished work has ended on the device, and its record is due.
	Finished
)

// Sink is the core's ledger of one device. Its methods are safe from any
// thread and from vendor callbacks. They never wait for a reader, never call
// the driver, and ignore a ticket that is not outstanding, so a late or doubled
// record needs no care.
type Sink interface {
	// Flags returns the flag word. It is one atomic load.
	Flags() Flags

	// Begin takes a ticket. Call it before the work reaches the device, and on
	// the launcher's stack if there is one. It returns 0 when nothing is
	// counting. A launch that is only captured into a graph takes no ticket.
	Begin(launch Launch) Ticket

	// Share says that thread, which is not the one given to Begin, launched
	// into the ticket's range as well. The core refuses to guess: the
	// thread-scoped sets of both threads fail with ErrUnattributed.
	Share(ticket Ticket, thread ThreadID)

	// Mark moves a ticket to another stage.
	Mark(ticket Ticket, stage Stage)

	// Deliver adds the ticket's record and gives the ticket back.
	Deliver(ticket Ticket, record Record)

	// Lose gives back a ticket whose record will never come or is corrupt.
	// The sets that cover it fail with ErrLost and cause until they restart.
	Lose(ticket Ticket, cause error)

	// Fail reports a fault that the device does not recover from. Every
	// ticket is void, and every later call on the device returns err.
	Fail(err error)
}

// Launch describes the work of a ticket. Only Layout is always needed. Thread
// is needed under the Threads and Rows flags, and the rest under Rows. The
// watchdog shows Thread and Kernel whenever they are set.
type Launch struct {
	Layout *Layout
	Stage  Stage
	Thread ThreadID
	// Kernel may be nil. The driver must not change it afterwards.
	Kernel *Kernel
	// Grid is in work-items, not in workgroups.
	Grid      [3]uint64
	Workgroup [3]uint32
	// Stream is the vendor's stream or, where that is not known, its queue.
	Stream      uint64
	Correlation uint64
	// Graph says that the ticket stands for a whole replayed graph.
	Graph bool
}

// Kernel holds what all launches of one kernel share. Zero means not known.
type Kernel struct {
	// Name is demangled.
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
	// Values follows the order of the ticket's layout. The core does not keep
	// the slice.
	Values []uint64
	// Start and End are on the host's wall clock, or zero if not known.
	Start, End time.Time
	// HostTimed says that Start and End are when the host saw the work begin
	// and end, so they only bound the time on the device.
	HostTimed bool
}
