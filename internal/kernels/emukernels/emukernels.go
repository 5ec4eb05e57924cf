// Package emukernels runs the known-answer kernels on the software GPU.
package emukernels

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// inputs are only read, so every runtime shares them.
var inputs = sync.OnceValues(kernels.Inputs)

// Runtime implements [kernels.Runtime].
type Runtime struct {
	device *emu.Device
	tally  atomic.Uint64

	mu      sync.Mutex // covers outputs and spare
	outputs []*vectors
	spare   []*vectors
}

// vectors holds the outputs c and d, which one stream uses at a time. If streams shared them, their
// kernels would race. A GPU tolerates that, but Go's race detector does not.
type vectors struct {
	c, d  []float32
	added atomic.Bool // whether VecAdd has written c
}

// New loads the kernels on a device.
func New(device *emu.Device) *Runtime { return &Runtime{device: device} }

// WavesPerLaunch implements [kernels.Runtime].
func (*Runtime) WavesPerLaunch() uint64 { return kernels.Items / emu.WaveSize }

// Tally implements [kernels.Runtime].
func (r *Runtime) Tally() (uint64, error) { return r.tally.Load(), nil }

// Close implements [kernels.Runtime].
func (*Runtime) Close() error { return nil }

// Verify implements [kernels.Runtime].
func (r *Runtime) Verify() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := errors.New("no vector add has run")
	for _, v := range r.outputs {
		if v.added.Load() {
			if err = kernels.Check(v.c); err != nil {
				break
			}
		}
	}
	return err
}

// NewStream implements [kernels.Runtime]. The result is a *Stream.
func (r *Runtime) NewStream() (kernels.Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spare) == 0 {
		v := &vectors{c: make([]float32, kernels.Items), d: make([]float32, kernels.Items)}
		r.outputs, r.spare = append(r.outputs, v), append(r.spare, v)
	}
	s := &Stream{Emu: r.device.NewStream(), runtime: r, out: r.spare[0]}
	r.spare = r.spare[1:]
	return s, nil
}

// Stream implements [kernels.Stream].
type Stream struct {
	Emu     *emu.Stream
	runtime *Runtime
	out     *vectors
}

// Launch implements [kernels.Stream].
func (s *Stream) Launch(k kernels.Kernel) error {
	a, b := inputs()
	out := s.out
	body := [...]func(w *emu.Wave){
		kernels.VecAdd:   func(w *emu.Wave) { add(w.Store(out.c), w.Load(a), w.Load(b), 1) },
		kernels.Scale:    func(w *emu.Wave) { double(w.Store(out.d), w.Load(out.c)) },
		kernels.AddScale: func(w *emu.Wave) { add(w.Store(out.d), w.Load(a), w.Load(b), 2) },
		kernels.Fault:    func(w *emu.Wave) { w.Store(nil) },
	}[k]
	return s.Emu.Launch(emu.Kernel{Name: k.String(), Items: kernels.Items, Workgroup: kernels.Workgroup, Body: func(w *emu.Wave) {
		body(w)
		if w.First() == 0 {
			s.runtime.tally.Add(1)
			if k == kernels.VecAdd {
				out.added.Store(true)
			}
		}
	}})
}

// These two loops are hidden from the race detector, which would make them thirty times slower.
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

// Synchronize implements [kernels.Stream].
func (s *Stream) Synchronize() error { return s.Emu.Synchronize(context.Background()) }

// Handle implements [kernels.Stream].
func (s *Stream) Handle() uintptr { return uintptr(s.Emu.ID()) }

// Close implements [kernels.Stream].
func (s *Stream) Close() error {
	err := s.Synchronize()
	s.runtime.mu.Lock()
	defer s.runtime.mu.Unlock()
	if s.out != nil {
		s.runtime.spare, s.out = append(s.runtime.spare, s.out), nil
	}
	return err
}

// Capture implements [kernels.Stream].
func (s *Stream) Capture(body func() error) (kernels.Graph, error) {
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
