//go:build linux && amd64

package cupti

import (
	"errors"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/nvidia/hook"
)

// listener is the side of a session that the program's own threads call, from
// CUPTI's callbacks.
type listener struct{ *session }

func (s listener) Fail(err error) { s.sink.Fail(err) }

func (s listener) Launch(l *hook.Launch) {
	s.lock()
	followed := false
	defer func() {
		if !followed {
			s.turn.Give()
		}
	}()

	flags := s.sink.Flags()
	if s.over || s.layout == nil || flags&driver.Counting == 0 {
		s.bypass(l)
		return
	}
	if err := s.openFor(l, flags&splitting); err != nil {
		s.uncounted(l, err)
		return
	}
	r := s.open
	if r.ticket == 0 {
		r.thread, r.split = l.Thread, flags&splitting
		if r.ticket = s.sink.Begin(s.describe(l, r.split)); r.ticket == 0 {
			s.bypass(l)
			return
		}
	}
	// During a capture the range outlasts the flags that it was opened under.
	split := flags&splitting | r.split
	if split != 0 && l.Thread != r.thread {
		s.sink.Share(r.ticket, l.Thread)
	}

	switch {
	case r.split&driver.Rows != 0 && !s.capturing:
		// A row has the device to itself, so the lock is held until it ends.
		stream := l.Stream()
		l.Follow(func() {
			defer s.turn.Give()
			s.endRow(stream)
		})
		followed = true
		r.start = time.Now()
	case split == 0:
		l.Join()
		l.Gate.Open(0)
	case split == driver.Threads:
		l.Join()
		l.Gate.Open(r.thread)
	default:
		l.Join()
	}
}

// bypass lets a context's launches through, uncounted, until the next Configure.
// Counting ends at a Stop's cut, when its last range may still be open.
func (s *session) bypass(l *hook.Launch) {
	switch r := s.open; {
	case r == nil || s.context != l.Context:
	case r.ticket == 0:
		r.stale = true
	case r.split == 0: // the launch began before Stop returned, so it may count
	case s.capturing:
		if l.Thread != r.thread {
			s.sink.Share(r.ticket, l.Thread)
		}
		l.Join()
		return
	default:
		_ = s.onDevice(s.pop) // the sink hears of a failure
	}
	if l.Gate != s.gate {
		l.Gate.Bypass()
		return
	}
	// The next Start is quick, so its first range must wait for these launches
	// to reach the device, or one could land in it.
	l.Join()
	l.Gate.Open(0)
}

// uncounted lets a launch through that no range can hold, and fails the sets
// that should have counted it.
func (s *session) uncounted(l *hook.Launch, cause error) {
	if errors.Is(cause, driver.ErrDeviceFault) {
		s.giveUp(cause)
	} else if ticket := s.sink.Begin(driver.Launch{Layout: s.layout, Thread: l.Thread}); ticket != 0 {
		s.sink.Lose(ticket, cause)
	}
	// Every set that is running has failed, unless it counts another thread.
	if s.sink.Flags()&driver.Threads == 0 {
		s.bypass(l)
	}
}

// openFor sees to it that the open range is one that the launch may join.
func (s *session) openFor(l *hook.Launch, split driver.Flags) error {
	if s.capturing {
		if s.open == nil || s.open.stale || s.context != l.Context {
			return &driver.Error{
				Detail: "a kernel ran during a graph capture, in a context that was not yet being counted",
				Remedy: "launch once in that context before the capture, or use sampling mode",
			}
		}
		return nil
	}
	if err := s.switchTo(l.Context); err != nil {
		return err
	}
	if r := s.open; r != nil && !r.stale {
		sameThread := split&driver.Threads == 0 || r.thread == l.Thread
		if r.ticket == 0 || r.split == split && split&driver.Rows == 0 && sameThread {
			return nil
		}
	}
	return s.onDevice(func() error { return s.push(false) })
}

// endRow closes the range of a single launch. It takes the time from the
// stream, since closing a range takes far longer than a small kernel.
func (s *session) endRow(stream uintptr) {
	_ = s.onDevice(func() error { // the sink hears of a failure
		s.mark(driver.Running)
		if s.device.cuda.Call("cuStreamSynchronize", stream) == nil {
			s.open.end = time.Now()
		} else {
			s.open.start = time.Time{}
		}
		return s.pop()
	})
}

// BeforeCapture delivers all that has run, so that a Read during the capture
// has nothing to collect, and opens a range for whatever else runs meanwhile.
func (s listener) BeforeCapture(context uintptr) {
	s.lock()
	defer s.turn.Give()
	s.capturing = true
	if s.over || s.layout == nil || s.sink.Flags()&driver.Counting == 0 {
		if s.ranges != nil {
			_ = s.onDevice(s.collect) // for a Stop that has taken its cut; the sink hears of a failure
		}
		return
	}
	if s.ranges == nil && (context == 0 || s.arm(context) != nil) {
		return // a launch that needed the range will say so
	}
	_ = s.onDevice(func() error { return s.push(true) }) // the sink hears of a failure
}

func (s listener) InCapture() {
	s.lock()
	defer s.turn.Give()
	s.capturing = true
}

func (s listener) AfterCapture() {
	s.lock()
	defer s.turn.Give()
	s.capturing = false
	if s.open != nil && s.open.ticket == 0 {
		s.open.stale = true // it may stay open across a Reset, and count the memory traffic of copies
	}
}

func (s listener) ContextEnding(context uintptr) {
	s.lock()
	defer s.turn.Give()
	switch {
	case s.ranges == nil || s.context != context:
	case s.capturing:
		s.gate.Close()
		s.giveUp(errors.New("a context was destroyed while another was capturing a graph"))
		s.ranges.Abandon()
		s.ranges, s.gate = nil, nil
	default:
		_ = s.finish() // the sink hears of lost counts, and the context takes the rest with it
	}
}
