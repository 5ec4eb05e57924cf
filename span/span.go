// Package span times asynchronous work on CUDA, HIP and emu streams, which are a GPU's queues of
// work: copies, collectives, graph launches, or anything else that a stream can hold.
//
// A span is a pair of GPU events, which are markers in a stream whose times the device notes.
// Beginning and ending one never waits for the device, and never keeps its work from overlapping.
// One [Poller] reads the events of any number of streams, and hands each span to a function.
//
// Errors match those of package counters, such as [counters.ErrLost] and [counters.ErrStalled].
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

// Stream is a GPU stream on which spans can begin.
type Stream struct {
	owner *Poller
	inner *poller.Stream
}

// Spec describes a span.
type Spec struct {
	Name string
	// Bytes is how much the work moves, or 0.
	Bytes uint64
	// Attrs are copied into the [Record].
	Attrs []slog.Attr
	// Parent, which may be on another stream, is delivered after this span and fails if this span
	// does. If the parent and all its earlier children have ended already, it does neither, and is
	// only named in the Record.
	Parent Span
}

// Span is a span that has begun. The zero Span stands for no span. Ending it does nothing, and a
// [Spec] that has it as Parent has no parent.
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
	// Start is on the host's clock. With [GPU] timing it is right to within the poller's interval,
	// and Duration is the device's own figure.
	Start    time.Time
	Duration time.Duration
	// Estimated marks [CPU] timing, in which both ends are when the poller saw them.
	Estimated bool
	// Err says why the span has no times.
	Err error
}

// Begin starts a span behind the work queued on the stream so far.
//
// With an error it returns the zero Span, so a caller may go on and let [Poller.Flush] report the
// loss. The error is [counters.ErrLost] if the poller's capacity is used up. Flush does not report
// three errors: a closed stream, a parent from another Poller, and [counters.ErrCaptureActive],
// which means that the stream's work is being captured into a graph and does not run.
func (s *Stream) Begin(spec Spec) (Span, error) {
	if s.owner.disabled.Load() {
		return Span{}, nil
	}
	inner, err := s.inner.Begin(poller.Spec{
		Flags: driver.Spans, HostTimed: s.owner.timing == CPU, Observer: s.owner.handler,
		Name: spec.Name, Bytes: spec.Bytes, Attrs: slices.Clone(spec.Attrs), Parent: spec.Parent.inner,
	})
	if errors.Is(err, poller.ErrForeignParent) {
		err = fmt.Errorf("%w: %w", counters.ErrInvalidArgument, err)
	}
	return Span{inner}, err
}

// Close waits for the stream's spans and gives up its events. Spans that have not ended fail at
// once, and the rest fail when ctx ends, after which it takes at most one more second to deliver
// them. Call it before destroying the CUDA or HIP context that the stream belongs to. It does not
// destroy the GPU's stream, which remains the caller's.
func (s *Stream) Close(ctx context.Context) error { return s.inner.Close(ctx) }

// ID returns the ID that the span's [Record] will have, or 0 for the zero Span.
func (s Span) ID() uint64 { return s.inner.ID() }

// End ends the span behind the work queued on its stream so far. Later calls do nothing. After an
// error the span is still delivered, with that error.
func (s Span) End() error { return s.inner.End() }

// handler adapts the user's function to [poller.Observer].
type handler func(Record)

func (handler) Started() {}

func (h handler) Done(r poller.Result) { h(Record(r)) }
