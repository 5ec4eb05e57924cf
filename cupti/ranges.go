//go:build linux && amd64

package cupti

import (
	"cmp"
	"errors"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
)

// splitting holds the flags that decide which launches may share a range.
const splitting = driver.Threads | driver.Rows

// span is one of CUPTI's ranges.
type span struct {
	// ticket is 0 until a launch that counts has joined.
	ticket driver.Ticket
	// stale says that a range without a ticket may hold counts that belong to
	// nobody, so that it must never get one.
	stale bool

	thread     driver.ThreadID // of the first launch
	split      driver.Flags    // the splitting flags at the first launch
	start, end time.Time       // known for a row
}

// The methods in this file need the session's lock, and no capture open.

// inContext makes CUPTI calls from any thread.
func (s *session) inContext(context uintptr, f func() error) error {
	cuda := s.device.cuda
	return s.device.hub.Exempt(func() error { return cuda.In(context, f) })
}

// arm claims the counters for a context.
func (s *session) arm(context uintptr) error {
	gate := s.device.hub.Gate(context)
	gate.Close()
	return s.inContext(context, func() error {
		ranges, err := s.plan.Config.EnableRanges(context)
		if err != nil {
			return cmp.Or(s.device.cuda.CurrentFault(), err)
		}
		s.ranges, s.context, s.gate = ranges, context, gate
		return nil
	})
}

// onDevice runs f in the armed context. If f fails, the profiler's state is
// unknown: its tickets are given up, and the session is left disarmed.
func (s *session) onDevice(f func() error) error {
	err := s.inContext(s.context, f)
	if err == nil {
		return nil
	}
	s.gate.Close()
	_ = s.inContext(s.context, func() error {
		// CUPTI calls every fault an unknown error. The driver knows which.
		if fault := s.device.cuda.Call("cuCtxSynchronize"); errors.Is(fault, driver.ErrDeviceFault) {
			err = fault
		}
		return nil
	})
	s.giveUp(err)
	_ = s.disarm() // err is the cause of whatever fails here
	return err
}

// giveUp tells the sink that the ranges not yet delivered never will be.
func (s *session) giveUp(cause error) {
	if errors.Is(cause, driver.ErrDeviceFault) {
		s.over = true
		s.sink.Fail(cause)
	}
	if s.open != nil {
		s.closed = append(s.closed, *s.open)
	}
	for _, r := range s.closed {
		if r.ticket != 0 {
			s.sink.Lose(r.ticket, cause)
		}
	}
	s.open, s.closed = nil, s.closed[:0]
}

func (s *session) disarm() error {
	s.gate.Close()
	ranges, released := s.ranges, false
	s.ranges, s.gate = nil, nil
	err := s.inContext(s.context, func() error {
		released = true
		return ranges.Close()
	})
	if !released {
		ranges.Abandon() // the context is gone, and its counters with it
	}
	return err
}

// finish delivers what the armed context holds, if there is one, and disarms it.
func (s *session) finish() error {
	if s.ranges == nil {
		return nil
	}
	if err := s.onDevice(s.collect); errors.Is(err, driver.ErrDeviceFault) {
		return err
	}
	if s.ranges == nil {
		return nil // the tickets carry the failure
	}
	return s.disarm()
}

// switchTo arms a context in place of the one that is armed.
func (s *session) switchTo(context uintptr) error {
	if s.ranges != nil && s.context == context {
		return nil
	}
	if s.refusal == nil {
		s.refusal = s.finish()
	}
	if s.refusal == nil {
		s.refusal = s.arm(context)
	}
	return s.refusal
}

// The rest run inside onDevice.

// pop closes the open range, if any, which waits for its kernels.
func (s *session) pop() error {
	if s.open == nil {
		return nil
	}
	s.mark(driver.Running)
	s.gate.Close()
	if err := s.ranges.Pop(); err != nil {
		return err
	}
	s.mark(driver.Held)
	s.open, s.closed = nil, append(s.closed, *s.open)
	return nil
}

func (s *session) mark(stage driver.Stage) {
	if s.open.ticket != 0 {
		s.sink.Mark(s.open.ticket, stage)
	}
}

// collect delivers every range, and leaves the profiler stopped if there was one.
func (s *session) collect() error {
	if err := s.pop(); err != nil || len(s.closed) == 0 {
		return err
	}
	sums := make([]uint64, len(s.plan.Counters))
	err := s.ranges.Collect(func(i int, values []float64) error {
		r := &s.closed[i]
		if r.ticket == 0 {
			return nil
		}
		clear(sums)
		if err := s.plan.Add(sums, values); err != nil {
			return err
		}
		s.sink.Deliver(r.ticket, driver.Record{Values: sums, Start: r.start, End: r.end, HostTimed: !r.end.IsZero()})
		r.ticket = 0
		return nil
	})
	if err == nil {
		s.closed = s.closed[:0]
	}
	return err
}

// push opens a range in place of the open one. With drain, or when there is no
// room for another, it first delivers the ranges so far.
func (s *session) push(drain bool) error {
	if err := s.pop(); err != nil {
		return err
	}
	if s.ranges.Full() || drain && len(s.closed) > 0 {
		if err := s.collect(); err != nil {
			return err
		}
	}
	if err := s.ranges.Restart(); err != nil {
		return err
	}
	s.gate.Close()
	if err := s.ranges.Push(); err != nil {
		return err
	}
	s.open = &span{}
	return nil
}
