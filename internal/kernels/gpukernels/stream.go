package gpukernels

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl/gpuapi"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// stream implements [kernels.Stream]. Its handle is 0 once it is closed.
type stream struct {
	runtime *Runtime
	handle  uintptr
}

// NewStream implements [kernels.Runtime].
func (r *Runtime) NewStream() (kernels.Stream, error) {
	s := &stream{runtime: r}
	err := r.do(func() (err error) {
		s.handle, err = r.api.Get(r.api.Names.StreamCreate, gpuapi.StreamNonBlocking)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Handle() uintptr { return s.handle }

// inContext refuses a closed stream, because the vendors take handle 0 for the default stream.
func (s *stream) inContext(f func() error) error {
	if s.handle == 0 {
		return driver.ErrClosed
	}
	return s.runtime.inContext(f)
}

func (s *stream) Launch(k kernels.Kernel) error {
	return s.inContext(func() error { return s.runtime.launch(k, s.handle) })
}

func (s *stream) Synchronize() error {
	api := s.runtime.api
	return s.inContext(func() error {
		return api.Relaxed(func() error { return api.Call(api.Names.StreamSynchronize, s.handle) })
	})
}

func (s *stream) Capture(body func() error) (kernels.Graph, error) {
	if s.handle == 0 {
		return nil, driver.ErrClosed
	}
	r, api := s.runtime, s.runtime.api
	var captured uintptr
	// Only the thread that began a capture can end it, and In stays on one thread. The runtime's
	// lock is not held here, because the launches in body take it.
	err := api.In(r.ctx, func() (err error) {
		if err := api.Call(api.Names.BeginCapture, s.handle, gpuapi.CaptureGlobal); err != nil {
			return err
		}
		bodyErr := body()
		captured, err = api.GetLast(api.Names.EndCapture, s.handle)
		return multi.Join(bodyErr, err)
	})
	g := &graph{stream: s}
	if err == nil {
		err = r.do(func() (err error) {
			g.handle, err = r.vendor.Instantiate(captured)
			return err
		})
	}
	if err := multi.Join(err, r.free(api.Names.GraphDestroy, captured)); err != nil {
		return nil, multi.Join(err, g.Close())
	}
	return g, nil
}

func (s *stream) Close() error {
	handle := s.handle
	s.handle = 0
	return s.runtime.free(s.runtime.api.Names.StreamDestroy, handle)
}

// graph implements [kernels.Graph]. Its handle is 0 once it is closed.
type graph struct {
	stream *stream
	handle uintptr
}

func (g *graph) Launch() error {
	if g.handle == 0 {
		return driver.ErrClosed
	}
	api := g.stream.runtime.api
	return g.stream.inContext(func() error { return api.Call(api.Names.GraphLaunch, g.handle, g.stream.handle) })
}

func (g *graph) Close() error {
	r, handle := g.stream.runtime, g.handle
	g.handle = 0
	return r.free(r.api.Names.GraphExecDestroy, handle)
}
