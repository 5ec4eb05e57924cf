package driver

import "context"

// Sampler is a [Device] that counts everything it runs.
type Sampler interface {
	// Sample claims the device's counters and starts them. It returns [ErrBusy] if another [Conn]
	// or process holds them. A failure leaves nothing behind.
	Sample(ctx context.Context, counters []Counter) (SampleStream, error)
}

// Timestamp is a reading of the clock of a [SampleStream], which never goes back.
type Timestamp uint64

// SampleStream is the claim on one device's counters, which all its running sets share. The core
// makes one call at a time, from a goroutine that it can abandon. No method may wait for a kernel,
// or make a vendor call that would invalidate a graph capture.
type SampleStream interface {
	// Now reads the clock that stamps the samples.
	Now() (Timestamp, error)

	// Poll stores the running totals of the newest sample in dst, in the order given to
	// [Sampler.Sample]. It returns a time such that the totals include all work that had finished
	// by then. The totals may begin at any value, and wrap around at [DeviceInfo.CounterBits].
	//
	// The sample may be an old one. The core polls in a loop until the returned time reaches one
	// that it took from Now. So that this loop does not spin, a driver with nothing new should wait
	// for the next sample or for ctx, unless its call to the vendor is slow anyway.
	//
	// An error ends the stream. [ErrLost], for a gap in the samples, lasts until the sets restart.
	// [ErrDeviceFault] is permanent.
	Poll(ctx context.Context, dst []uint64) (Timestamp, error)

	// Close releases the counters. If it returns [ErrCaptureActive], the core calls it again when
	// the capture has ended.
	Close(ctx context.Context) error
}

// Prober is a [Device] whose counters can be read at once and exactly, such as a CPU. It works in
// either mode, and each set gets a [Probe] of its own.
type Prober interface {
	// Probe starts counting one thread, or the whole process if thread is 0.
	Probe(counters []Counter, thread ThreadID) (Probe, error)
}

// Probe is the counters of one set. The core makes one call at a time.
type Probe interface {
	// Read stores the running totals in dst, in the order given to [Prober.Probe]. It must neither
	// wait nor allocate. If a total falls, the core fails the set with [ErrLost].
	Read(dst []uint64) error
	Close() error
}
