//go:build linux && amd64

package cuda

import "github.com/wavecount/wavecount/internal/kernels"

const captureGlobal = 0

type stream struct {
	runtime *Runtime
	handle  uintptr
}

func (s *stream) Handle() uintptr { return s.handle }

func (s *stream) Launch(k kernels.Kernel) error {
	r := s.runtime
	return r.api.In(r.ctx, func() error { return r.launch(k, s.handle) })
}

func (s *stream) Synchronize() error {
	r := s.runtime
	return r.do(func() error { return r.api.Call("cuStreamSynchronize", s.handle) })
}

// Capture stays on one thread, since CUDA ends a capture only where it began.
func (s *stream) Capture(body func() error) (kernels.Graph, error) {
	r := s.runtime
	var recorded uintptr
	err := r.api.In(r.ctx, func() (err error) {
		if err := r.api.Call("cuStreamBeginCapture_v2", s.handle, captureGlobal); err != nil {
			return err
		}
		failure := body()
		recorded, err = r.api.endCapture(s.handle)
		return firstOf(failure, err)
	})
	g := &graph{stream: s}
	if err == nil {
		err = r.do(func() (err error) {
			g.exec, err = r.api.Get("cuGraphInstantiateWithFlags", recorded, 0)
			return err
		})
	}
	if err := firstOf(err, r.free("cuGraphDestroy", recorded)); err != nil {
		return nil, firstOf(err, g.Close())
	}
	return g, nil
}

func (s *stream) Close() error {
	handle := s.handle
	s.handle = 0
	return s.runtime.free("cuStreamDestroy_v2", handle)
}

type graph struct {
	stream *stream
	exec   uintptr
}

func (g *graph) Launch() error {
	r := g.stream.runtime
	return r.api.In(r.ctx, func() error { return r.api.Call("cuGraphLaunch", g.exec, g.stream.handle) })
}

func (g *graph) Close() error {
	exec := g.exec
	g.exec = 0
	return g.stream.runtime.free("cuGraphExecDestroy", exec)
}
