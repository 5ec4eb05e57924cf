//go:build linux && amd64

package hip

import (
	"fmt"
	"runtime"

	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/internal/multi"
)

// object is a stream or a graph. Its handle is 0 once it is closed.
type object struct {
	k *loadedKernels
	resource
}

func (o *object) do(f func() error) error {
	if o.handle == 0 {
		return errClosed
	}
	return o.k.do(f)
}

// Close works after the runtime's Close too, since tests defer them in any order.
func (o *object) Close() error {
	handle := o.handle
	if handle == 0 {
		return nil
	}
	o.handle = 0
	return o.k.hip.onDevice(o.k.device, func() error { return o.k.hip.call(o.free, handle) })
}

type stream struct{ object }

func (k *loadedKernels) NewStream() (kernels.Stream, error) {
	s := &stream{object{k, resource{free: "hipStreamDestroy"}}}
	if err := k.do(func() (err error) {
		s.handle, err = k.hip.create("hipStreamCreateWithFlags", streamNonBlocking)
		return err
	}); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Handle() uintptr { return s.handle }

func (s *stream) Launch(kernel kernels.Kernel) error {
	if kernel < 0 || int(kernel) >= len(s.k.functions) {
		return fmt.Errorf("hip: no kernel has the number %d", int(kernel))
	}
	return s.do(func() error { return s.k.launch(kernel, s.handle) })
}

func (s *stream) Synchronize() error {
	return s.do(func() error { return s.k.hip.call("hipStreamSynchronize", s.handle) })
}

func (s *stream) Capture(body func() error) (kernels.Graph, error) {
	// Only the thread that began a capture can end it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	h := s.k.hip
	if err := s.do(func() error { return h.call("hipStreamBeginCapture", s.handle, captureGlobal) }); err != nil {
		return nil, err
	}
	launching := body()
	g := &graph{object{s.k, resource{free: "hipGraphExecDestroy"}}, s}
	err := multi.Join(launching, s.do(func() error {
		captured, err := h.endCapture(s.handle)
		if err != nil {
			return err
		}
		g.handle, err = h.create("hipGraphInstantiate", captured, 0, 0, 0)
		return multi.Join(err, h.call("hipGraphDestroy", captured))
	}))
	if err != nil {
		return nil, multi.Join(err, g.Close())
	}
	return g, nil
}

type graph struct {
	object
	stream *stream
}

func (g *graph) Launch() error {
	if g.stream.handle == 0 {
		return errClosed
	}
	return g.do(func() error { return g.k.hip.call("hipGraphLaunch", g.handle, g.stream.handle) })
}
