//go:build linux && (amd64 || arm64)

package cupti

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/activity"
	"github.com/wavecount/wavecount/internal/nvidia/hook"
)

// listener implements [hook.Listener] for a session. The program's own threads call it, from inside
// their CUDA calls.
type listener struct{ *session }

func (s listener) Fail(err error) { s.sink.Fail(err) }

// Launch puts a launch into a range, and opens the gate for the later launches that may share it.
func (s listener) Launch(l *hook.Launch) {
	entered := time.Now()
	s.lockForCallback()
	keepLock := false
	defer func() {
		s.chargeLocked(entered)
		if !keepLock {
			s.turn.Give()
		}
	}()

	if l.Outside {
		s.passOverLocked(l)
		return
	}
	s.awaitPassedOverLocked(l)
	uncountable := s.checkLaunchLocked(l)
	if uncountable != nil {
		s.withdrawLocked(uncountable)
	}
	flags := s.sink.Flags()
	if s.ended || s.layout == nil || flags&driver.Counting == 0 {
		s.bypassLocked(l)
		return
	}
	err := uncountable
	if err == nil {
		err = s.openForLocked(l, flags&splitFlags)
	}
	if err != nil {
		s.reportUncountedLocked(l, err)
		return
	}
	r := s.open
	if r.ticket == 0 {
		r.thread, r.split = l.Thread, flags&splitFlags
		r.ticket = s.sink.Begin(s.describeLocked(l, r.split))
		if r.ticket == 0 {
			s.bypassLocked(l)
			return
		}
	}
	// A range cannot be changed during a capture, so it may have been opened under other flags.
	split := flags&splitFlags | r.split
	if split != 0 && l.Thread != r.thread {
		s.sink.Share(r.ticket, l.Thread)
	}

	switch {
	case r.split&driver.Rows != 0 && !s.capturing:
		// No other launch may run in a row's range, so the lock is kept until the launch has ended.
		stream := l.Stream()
		l.OnReturn(func() {
			defer s.turn.Give()
			defer s.chargeLocked(time.Now())
			s.endRowLocked(stream)
		})
		keepLock = true
		r.start = time.Now()
	case split == 0:
		l.MarkInFlight()
		l.Gate.Open(0)
	case split == driver.Threads:
		l.MarkInFlight()
		l.Gate.Open(r.thread)
	default:
		l.MarkInFlight()
	}
}

// chargeLocked counts the time for which a callback has held the program up as overhead, which
// regions and benchmarks leave out. The time up to the end of the last wait for kernels is not
// charged, because the program's own work was running then.
func (s *session) chargeLocked(entered time.Time) {
	if s.kernelsEnded.After(entered) {
		entered = s.kernelsEnded
	}
	activity.Owner{}.Charge(entered)
}

// bypassLocked lets a context's launches through uncounted, until the next Configure. Counting ends
// when Stop takes its cut, and the last range may still be open then.
func (s *session) bypassLocked(l *hook.Launch) {
	if s.keepOutOfRangeLocked(l) {
		l.Bypass()
	} else {
		l.MarkInFlight()
	}
}

// keepOutOfRangeLocked makes sure that a launch does not add to an open range that belongs to
// another thread or row. It reports false if a capture prevents that, and the launch then shares
// the range.
func (s *session) keepOutOfRangeLocked(l *hook.Launch) bool {
	switch r := s.open; {
	case r == nil || s.context != l.Context:
	case r.ticket == 0:
		r.stale = true
	case r.split == 0: // This launch began before Stop returned, so it may be counted.
	case s.capturing:
		if l.Thread != r.thread {
			s.sink.Share(r.ticket, l.Thread)
		}
		return false
	default:
		_ = s.withProfilerLocked(s.closeRangeLocked)
	}
	return true
}

// passOverLocked lets one launch through that lies outside the window. It does not wait for it.
func (s *session) passOverLocked(l *hook.Launch) {
	s.keepOutOfRangeLocked(l)
	l.MarkInFlight()
	if !slices.Contains(s.passedOver, l.Context) {
		s.passedOver = append(s.passedOver, l.Context)
	}
}

// awaitPassedOverLocked waits for the kernels that were passed over in a launch's context. They
// would otherwise run on into its range.
func (s *session) awaitPassedOverLocked(l *hook.Launch) {
	if i := slices.Index(s.passedOver, l.Context); i >= 0 && !s.capturing {
		s.passedOver = slices.Delete(s.passedOver, i, i+1)
		l.Gate.Close()
		// If one of them has faulted, opening the range reports it.
		_ = s.inContext(l.Context, func() error { return s.device.cuda.Call("cuCtxSynchronize") })
	}
}

// reportUncountedLocked handles a launch for which no range could be opened. The launch goes ahead,
// and the sets that should have counted it fail.
func (s *session) reportUncountedLocked(l *hook.Launch, cause error) {
	if errors.Is(cause, driver.ErrDeviceFault) {
		s.loseRangesLocked(cause)
	} else if ticket := s.sink.Begin(driver.Launch{Layout: s.layout, Thread: l.Thread}); ticket != 0 {
		s.sink.Lose(ticket, cause)
	}
	// Unless some set counts only one thread, every running set has now failed, so stop counting.
	if s.sink.Flags()&driver.Threads == 0 {
		s.bypassLocked(l)
	}
}

// openForLocked makes sure that a range is open, and that the launch may share it.
func (s *session) openForLocked(l *hook.Launch, split driver.Flags) error {
	if s.capturing {
		if s.open == nil || s.open.stale || s.context != l.Context {
			return cmp.Or[error](s.enableErr, &driver.Error{
				Detail: "a kernel ran during a graph capture, in a context that was not yet being counted",
				Remedy: "launch once in that context before the capture, or use sampling mode",
			})
		}
		return nil
	}
	if err := s.switchToLocked(l.Context); err != nil {
		return err
	}
	if split&driver.Rows != 0 {
		s.loadLocked(l)
	}
	if r := s.open; r != nil && !r.stale {
		sameThread := split&driver.Threads == 0 || r.thread == l.Thread
		if r.ticket == 0 || r.split == split && split&driver.Rows == 0 && sameThread {
			return nil
		}
	}
	return s.withProfilerLocked(func() error { return s.openRangeLocked(false) })
}

// endRowLocked closes the range of a single launch. It takes the end time by waiting for the
// launch's stream, because closing a range takes far longer than a small kernel does.
func (s *session) endRowLocked(stream uintptr) {
	_ = s.withProfilerLocked(func() error {
		s.markLocked(driver.Running)
		if s.device.cuda.Call("cuStreamSynchronize", stream) == nil {
			s.open.end = time.Now()
		} else {
			s.open.start = time.Time{}
		}
		return s.closeRangeLocked()
	})
}

// BeforeCapture delivers everything that has run, so that a Read during the capture has nothing to
// collect. It then opens a range for any kernels that run while the capture is open.
func (s listener) BeforeCapture(context uintptr) {
	entered := time.Now()
	s.lockForCallback()
	defer s.turn.Give()
	defer s.chargeLocked(entered)
	// Another graph may be made ready while the capture is open, when it would be too late for
	// this.
	graphErr := s.graphErrorLocked()
	if graphErr != nil {
		s.withdrawLocked(graphErr)
	}
	s.capturing = true
	if graphErr != nil || s.ended || s.layout == nil || s.sink.Flags()&driver.Counting == 0 {
		if s.ranges != nil {
			_ = s.withProfilerLocked(s.collectLocked) // A Stop may be waiting for these ranges.
		}
		return
	}
	if s.ranges == nil && (context == 0 || s.enableErr != nil || s.enableLocked(context) != nil) {
		return // If a launch needs the missing range, it reports the failure.
	}
	_ = s.withProfilerLocked(func() error { return s.openRangeLocked(true) })
}

func (s listener) InCapture() {
	s.lockForCallback()
	defer s.turn.Give()
	s.capturing = true
}

func (s listener) AfterCapture() {
	s.lockForCallback()
	defer s.turn.Give()
	s.capturing = false
	if s.open != nil && s.open.ticket == 0 {
		// No kernel used the range. It may stay open past a Reset while it counts the memory
		// traffic of copies, so no later launch may use it either.
		s.open.stale = true
	}
}

func (s listener) ContextEnding(context uintptr) {
	s.lockForCallback()
	defer s.turn.Give()
	switch {
	case s.ranges == nil || s.context != context:
	case s.capturing:
		s.gate.Close()
		s.loseRangesLocked(errors.New("a context was destroyed while another was capturing a graph"))
		s.ranges.Abandon()
		s.ranges, s.gate = nil, nil
	default:
		// Lost counts are reported to the sink. No other failure matters once the context is gone.
		_ = s.finishLocked()
	}
}
