package poller

import (
	"cmp"
	"fmt"
	"time"

	"github.com/wavecount/wavecount/internal/core/worker"
)

// spanState holds a span from Begin until it is delivered. It is then reused under a new id.
//
// A span is sealed once it and all its children have ended. From then on it waits only for the GPU,
// so a Flush can wait for it. It is complete once it is sealed, has no marks left, and its children
// are complete.
type spanState struct {
	id     uint64 // 0 while it is free, and until Begin has recorded its start
	spec   Spec
	stream *Stream
	parent *spanState
	err    error

	ending             bool // End has been called
	ended              bool // End has added its mark, or has failed to
	marks              int
	unsealedChildren   int
	incompleteChildren int
	sealNumber         uint64 // n for the nth span to be sealed, and 0 until then
	complete           bool

	// Only the poller's goroutine uses the rest.
	startEvent *pooledEvent // kept from when the start is reached until the end is
	start      time.Time
	duration   time.Duration
}

// failLocked keeps the span's first failure. It ignores nil.
func (span *spanState) failLocked(err error) { span.err = cmp.Or(span.err, err) }

// allocateLocked returns a free spanState for the stream, or nil if the capacity is used up.
func (p *Poller) allocateLocked(s *Stream) (span *spanState) {
	switch last := len(p.free) - 1; {
	case last >= 0:
		span, p.free = p.free[last], p.free[:last]
	case len(p.spans) < p.config.Capacity:
		span = new(spanState)
		p.spans = append(p.spans, span)
	default:
		return nil
	}
	span.stream = s
	s.spans++
	return span
}

func (p *Poller) freeLocked(span *spanState) {
	span.stream.spans--
	*span = spanState{}
	p.free = append(p.free, span)
}

// updateLocked seals and completes a span that has changed, if it can, and then its ancestors.
func (p *Poller) updateLocked(span *spanState) {
	for ; span != nil; span = span.parent {
		seals := span.sealNumber == 0 && span.ended && span.unsealedChildren == 0
		if seals {
			p.sealed++
			span.sealNumber = p.sealed
		}
		completes := span.sealNumber != 0 && !span.complete && span.marks == 0 && span.incompleteChildren == 0
		if completes {
			span.complete = true
			p.ready = append(p.ready, span)
			p.newWork.BroadcastLocked()
		}
		if span.parent == nil || !seals && !completes {
			return
		}
		if seals {
			span.parent.unsealedChildren--
		}
		if completes {
			span.parent.incompleteChildren--
			span.parent.failLocked(span.errorForParent())
		}
	}
}

// childError is the error of a span whose descendant failed. It names that descendant alone, so
// that its length does not grow with the depth of the nesting.
type childError struct{ error }

func (e childError) Unwrap() error { return e.error }

func (span *spanState) errorForParent() error {
	if _, wrapped := span.err.(childError); wrapped || span.err == nil { //nolint:errorlint // only our own outermost wrapping counts
		return span.err
	}
	return childError{fmt.Errorf("span %q within it failed: %w", span.spec.Name, span.err)}
}

func (span *spanState) result() Result {
	result := Result{
		ID: span.id, Parent: span.spec.Parent.id, Name: span.spec.Name, Stream: span.stream.name,
		Bytes: span.spec.Bytes, Attrs: span.spec.Attrs, Estimated: span.spec.HostTimed, Err: span.err,
	}
	if span.err == nil {
		result.Start, result.Duration = span.start, span.duration
	}
	return result
}

// deliver hands the complete spans to their observers. It counts them as delivered only afterwards,
// so that Flush waits for the observers too.
func (p *Poller) deliver(buf *buffers) {
	p.mu.Lock()
	buf.ready, p.ready = p.ready, buf.ready[:0]
	p.mu.Unlock()
	for _, span := range buf.ready {
		p.callObserver(func() { span.spec.Observer.Done(span.result()) })
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, span := range buf.ready {
		if span.err == nil {
			p.stats.Completed++
		} else {
			p.stats.Failed++
			p.losses.add(span.err)
		}
		if span.startEvent != nil { // its end was never timed
			span.stream.releaseEventLocked(span.startEvent)
			span.stream.openSpans--
		}
		p.delivered++
		for f := range p.flushes {
			if span.sealNumber <= f.cut {
				f.left--
			}
		}
		p.freeLocked(span)
	}
}

func (p *Poller) callObserver(f func()) {
	defer worker.Recover("a span's handler", p.report)
	f()
}
