// Package span times asynchronous work on CUDA, HIP and emu streams: copies,
// collectives, graph launches, or anything else that a stream can hold.
//
// A span is two events recorded on a stream. Beginning and ending one never
// waits for the device and never serializes it. One [Poller] reads the events
// of any number of streams and hands each finished span to a function.
//
// Errors match those of package counters: ErrLost, ErrCaptureActive,
// ErrDeviceFault, ErrStalled, ErrClosed and ErrInvalidArgument.
// Every method is safe from any goroutine.
package span

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

// Stream is a stream that spans can begin on.
type Stream struct {
	owner *Poller
	inner *poller.Stream
}

// Spec describes a span.
type Spec struct {
	Name string
	// Bytes is how much the work moves, or 0.
	Bytes uint64
	// Attrs are copied into the Record.
	Attrs []slog.Attr
	// Parent, which may be on another stream, completes after this span and
	// fails if this span does. A parent that has ended, along with all its
	// children so far, is only named in the Record and does not wait.
	Parent Span
}

// Span is a span that has begun. The zero Span is none: ending it does nothing,
// and as a parent it is no parent.
type Span struct{ inner poller.Span }

// Record is a span that has finished or failed.
type Record struct {
	// ID is unique within the Poller. Parent is 0 for a span with no parent.
	ID, Parent uint64
	Name       string
	// Stream names the stream, as in "cuda stream 0x5a10".
	Stream string
	Bytes  uint64
	Attrs  []slog.Attr
	// Start is on the host's clock. With GPU timing it is right to within the
	// poller's interval, and Duration is the device's own figure.
	Start    time.Time
	Duration time.Duration
	// Estimated marks CPU timing: both ends are when the poller saw them.
	Estimated bool
	// Err says why the span has no times.
	Err error
}

// Begin starts a span behind the work queued on the stream so far.
//
// With an error it returns the zero Span, so a caller may go on regardless, and
// Flush reports the loss. The error is ErrLost if the pool is full. It is
// ErrCaptureActive if the stream is capturing, which is no loss, since the work
// does not run. Flush does not report a closed stream, or a parent from another
// Poller.
func (s *Stream) Begin(spec Spec) (Span, error) {
	flags := driver.Flags(s.owner.flags.Load())
	if flags&driver.Spans == 0 {
		return Span{}, nil
	}
	inner, err := s.inner.Begin(poller.Spec{
		Flags: flags, HostTimed: s.owner.timing == CPU, Observer: s.owner.handler,
		Name: spec.Name, Bytes: spec.Bytes, Attrs: slices.Clone(spec.Attrs), Parent: spec.Parent.inner,
	})
	if errors.Is(err, poller.ErrForeignParent) {
		err = fmt.Errorf("%w: %w", counters.ErrInvalidArgument, err)
	}
	return Span{inner}, err
}

// Close waits for the stream's spans and gives up its events. Spans that have
// not ended fail at once, and the rest when ctx ends. Call it before destroying
// the stream's context. The stream itself remains the caller's.
func (s *Stream) Close(ctx context.Context) error { return s.inner.Close(ctx) }

// ID is the ID that the span's Record will have, or 0 for the zero Span.
func (s Span) ID() uint64 { return s.inner.ID() }

// End ends the span behind the work queued on its stream so far. Later calls do
// nothing. After an error the span is still delivered, with that error.
func (s Span) End() error { return s.inner.End() }

// handler adapts the user's function to the poller.
type handler func(Record)

func (handler) Started() {}

func (h handler) Done(r poller.Result) {
	h(Record{
		ID: r.ID, Parent: r.Parent, Name: r.Name, Stream: r.Stream, Bytes: r.Bytes, Attrs: r.Attrs,
		Start: r.Start, Duration: r.Duration, Estimated: r.HostTimed, Err: r.Err,
	})
}
