package emu

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wavecount/wavecount/internal/core/capture"
)

// captures gives each capture a number that is unique in the process, as package capture needs.
var captures atomic.Uint64

// Graph is a captured sequence of kernels.
type Graph struct {
	id      capture.ID
	kernels []Kernel
	err     error // what invalidated the capture
}

// BeginCapture makes launches on the stream go into a graph instead of running, until
// [Stream.EndCapture]. Meanwhile [Device.Synchronize] and [Event.Query], from any goroutine,
// invalidate the capture.
func (s *Stream) BeginCapture() error {
	g := &Graph{id: capture.ID{Backend: "emu", Stream: captures.Add(1)}}
	capture.Begin(g.id)

	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	err := s.failureLocked()
	if err == nil && s.graph != nil {
		err = errors.New("emu: the stream is capturing already")
	}
	if err != nil {
		capture.End(g.id)
		return err
	}
	s.graph, d.capture[s] = g, struct{}{}
	return nil
}

// EndCapture returns the graph, or the error that invalidated it. The capture is over either way.
func (s *Stream) EndCapture() (*Graph, error) {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	g := s.graph
	if g == nil {
		return nil, errors.New("emu: the stream is not capturing")
	}
	s.graph = nil
	delete(d.capture, s)
	capture.End(g.id)
	if g.err != nil {
		return nil, g.err
	}
	return g, nil
}

// Capturing says whether the stream is capturing. Asking disturbs no capture.
func (s *Stream) Capturing() bool {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	return s.graph != nil
}

// Replay launches the graph's kernels on the stream, each counted in full.
func (s *Stream) Replay(g *Graph) error {
	if g == nil {
		return errors.New("emu: the graph is nil")
	}
	for _, k := range g.kernels {
		if err := s.Launch(k); err != nil {
			return err
		}
	}
	return nil
}

// invalidateCaptureLocked invalidates the stream's own capture, and returns an error if it has one.
func (s *Stream) invalidateCaptureLocked(call string) error {
	if s.graph == nil {
		return nil
	}
	if s.graph.err == nil {
		s.graph.err = fmt.Errorf("%w by %s", ErrCaptureInvalidated, call)
	}
	return s.graph.err
}
