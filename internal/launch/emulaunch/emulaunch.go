// Package emulaunch runs the known-answer kernels on the software GPU.
package emulaunch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/launch"
	"github.com/wavecount/wavecount/internal/multi"
)

// inputs are only read, so every runtime shares them.
var inputs = sync.OnceValues(launch.Inputs)

// Runtime implements launch.Runtime.
type Runtime struct {
	device *emu.Device
	tally  atomic.Uint64

	mu      sync.Mutex // covers outputs and spare
	outputs []*vectors
	spare   []*vectors
}

// vectors are the outputs of one stream at a time. Streams that shared them
// would race, which a GPU tolerates and Go does not.
type vectors struct {
	c, d  []float32
	added atomic.Bool
}

// New loads the kernels on a device.
func New(device *emu.Device) *Runtime { return &Runtime{device: device} }

// WavesPerLaunch implements launch.Runtime.
func (*Runtime) WavesPerLaunch() uint64 { return launch.Items / emu.WaveSize }

// Tally implements launch.Runtime.
func (r *Runtime) Tally() (uint64, error) { return r.tally.Load(), nil }

// Close implements launch.Runtime.
func (*Runtime) Close() error { return nil }

// Verify implements launch.Runtime.
func (r *Runtime) Verify() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := errors.New("no vector add has run")
	for _, v := range r.outputs {
		if v.added.Load() {
			if err = launch.Check(v.c); err != nil {
				break
			}
		}
	}
	return err
}

// NewStream implements launch.Runtime. The result is a *Stream.
func (r *Runtime) NewStream() (launch.Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spare) == 0 {
		v := &vectors{c: make([]float32, launch.Items), d: make([]float32, launch.Items)}
		r.outputs, r.spare = append(r.outputs, v), append(r.spare, v)
	}
	s := &Stream{Emu: r.device.NewStream(), runtime: r, out: r.spare[0]}
	r.spare = r.spare[1:]
	return s, nil
}

// Stream implements launch.Stream.
type Stream struct {
	Emu     *emu.Stream
	runtime *Runtime
	out     *vectors
}

// Launch implements launch.Stream.
func (s *Stream) Launch(k launch.Kernel) error {
	a, b := inputs()
	out := s.out
	body := [...]func(w *emu.Wave){
		launch.VecAdd:   func(w *emu.Wave) { add(w.Store(out.c), w.Load(a), w.Load(b), 1) },
		launch.Scale:    func(w *emu.Wave) { double(w.Store(out.d), w.Load(out.c)) },
		launch.AddScale: func(w *emu.Wave) { add(w.Store(out.d), w.Load(a), w.Load(b), 2) },
		launch.Fault:    func(w *emu.Wave) { w.Store(nil) },
	}[k]
	return s.Emu.Launch(emu.Kernel{Name: k.String(), Items: launch.Items, Workgroup: launch.Workgroup, Body: func(w *emu.Wave) {
		if body(w); w.First() == 0 {
			s.runtime.tally.Add(1)
			if k == launch.VecAdd {
				out.added.Store(true)
			}
		}
	}})
}

// The race detector would make these loops thirty times slower.
//
//go:norace
func add(dst, a, b []float32, factor float32) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = factor * (a[i] + b[i])
	}
}

//go:norace
func double(dst, src []float32) {
	src = src[:len(dst)]
	for i := range dst {
		dst[i] = 2 * src[i]
	}
}

// Synchronize implements launch.Stream.
func (s *Stream) Synchronize() error { return s.Emu.Synchronize(context.Background()) }

// Handle implements launch.Stream.
func (s *Stream) Handle() uintptr { return uintptr(s.Emu.ID()) }

// Close implements launch.Stream.
func (s *Stream) Close() error {
	err := s.Synchronize()
	s.runtime.mu.Lock()
	defer s.runtime.mu.Unlock()
	if s.out != nil {
		s.runtime.spare, s.out = append(s.runtime.spare, s.out), nil
	}
	return err
}

// Capture implements launch.Stream.
func (s *Stream) Capture(body func() error) (launch.Graph, error) {
	if err := s.Emu.BeginCapture(); err != nil {
		return nil, err
	}
	failed := body()
	g, err := s.Emu.EndCapture()
	if err = multi.Join(failed, err); err != nil {
		return nil, err
	}
	return graph{s.Emu, g}, nil
}

type graph struct {
	stream *emu.Stream
	graph  *emu.Graph
}

func (g graph) Launch() error { return g.stream.Replay(g.graph) }
func (graph) Close() error    { return nil }
