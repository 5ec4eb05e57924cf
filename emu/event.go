package emu

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Event is a marker in a stream's queue, which is reached when the work before it has run. It is
// what GPU runtimes call an event, and has nothing to do with the events that are counted.
type Event struct {
	device *Device
	done   chan struct{}
	// These are set before done is closed.
	at  time.Time
	err error
}

// Record returns an event that is reached when the work queued so far has run. A capture cannot
// hold events, so recording one invalidates it.
func (s *Stream) Record() (*Event, error) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if err := s.invalidateCaptureLocked("recording or synchronizing on the capturing stream"); err != nil {
		return nil, err
	}
	return s.newEventLocked(), nil
}

// newEventLocked returns an event at the current end of the stream's queue.
func (s *Stream) newEventLocked() *Event {
	e := &Event{device: s.device, done: make(chan struct{})}
	if _, running := s.device.busy[s]; running {
		s.pushLocked(step{reach: e})
	} else {
		e.reach(s.failureLocked())
	}
	return e
}

// Wait makes the stream's later work wait for an event, which may be on another device. If the work
// before the event failed, this stream fails with it.
func (s *Stream) Wait(e *Event) error {
	if e == nil || e.done == nil {
		return errors.New("emu: the event was not recorded")
	}
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if err := s.invalidateCaptureLocked("waiting for an event"); err != nil {
		return err
	}
	s.pushLocked(step{await: e})
	return s.failureLocked()
}

func (e *Event) reach(err error) {
	e.at, e.err = time.Now(), err
	close(e.done)
}

func (e *Event) wait(ctx context.Context) error {
	select {
	case <-e.done:
	case <-ctx.Done():
	}
	select { // an event that has been reached wins over a context that has ended
	case <-e.done:
		return e.err
	default:
		return fmt.Errorf("emu: waiting for the device: %w", ctx.Err())
	}
}

// Query returns when the event was reached, or the zero time if it has not been. The error is the
// failure of the work before it. As on a real GPU, a query invalidates every capture that is open
// on the device.
func (e *Event) Query() (time.Time, error) {
	e.device.mu.Lock()
	err := e.device.invalidateCapturesLocked("Event.Query")
	e.device.mu.Unlock()
	if err != nil {
		return time.Time{}, err
	}
	select {
	case <-e.done:
		return e.at, e.err
	default:
		return time.Time{}, nil
	}
}
