package emu

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Event is a point in a stream.
type Event struct {
	device *Device
	done   chan struct{}
	// These are set before done is closed.
	at  time.Time
	err error
}

// Record returns an event that is reached when the work queued so far has run.
// A capture cannot hold events, so recording one invalidates it.
func (s *Stream) Record() (*Event, error) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if err := s.refuseInCapture("recording or synchronizing on the capturing stream"); err != nil {
		return nil, err
	}
	return s.mark(), nil
}

// mark needs the mutex.
func (s *Stream) mark() *Event {
	e := &Event{device: s.device, done: make(chan struct{})}
	if _, running := s.device.busy[s]; running {
		s.push(step{reach: e})
	} else {
		e.reach(s.failure())
	}
	return e
}

// Wait makes the stream's later work wait for an event, which may be on another
// device. If the work before the event failed, this stream fails with it.
func (s *Stream) Wait(e *Event) error {
	if e == nil || e.done == nil {
		return errors.New("emu: the event was not recorded")
	}
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if err := s.refuseInCapture("waiting for an event"); err != nil {
		return err
	}
	s.push(step{await: e})
	return s.failure()
}

func (e *Event) reach(err error) {
	e.at, e.err = time.Now(), err
	close(e.done)
}

func (e *Event) wait(ctx context.Context) error {
	select {
	case <-e.done:
	case <-ctx.Done():
		select {
		case <-e.done:
		default:
			return fmt.Errorf("emu: waiting for the device: %w", ctx.Err())
		}
	}
	return e.err
}

// Query returns when the event was reached, or the zero time if it has not
// been. The error is the failure of the work before it. As on a real GPU, a
// query invalidates every capture that is open on the device.
func (e *Event) Query() (time.Time, error) {
	e.device.mu.Lock()
	err := e.device.invalidate("Event.Query")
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
