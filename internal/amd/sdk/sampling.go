//go:build linux && amd64

package sdk

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/multi"
)

// bufferBytes is enough for a typical sample. A larger sample arrives in several batches.
const bufferBytes = 128 << 10

// sampler holds the SDK context that samples one GPU. Each GPU has its own, because a shared
// context would fail to start if any one of its GPUs did.
type sampler struct {
	context, buffer uintptr
	setUpErr        error

	// The caller that sets taken has sole use of the context and of the next two fields.
	taken     atomic.Bool
	config    Config
	configErr error

	mu      sync.Mutex // covers the fields below, which the buffer callback fills
	serial  uint64     // the number of the sample being taken
	records []Record
	dropped bool
}

func (t *Tool) setUpSampling() {
	for i, g := range t.GPUs {
		g.sampler = new(sampler)
		g.sampler.setUpErr = g.setUpSampling(uintptr(i))
	}
}

func (g *GPU) setUpSampling(index uintptr) (err error) {
	t, s := g.tool, g.sampler
	// Configuring can lock the GPU against other profilers until the process ends, so a GPU that
	// this process cannot use is left alone.
	if g.hidden() {
		return &driver.Error{
			Kind: driver.ErrUnsupported, Detail: "rocprofiler-sdk takes this GPU to be hidden from HIP",
			Remedy: "choose devices with ROCR_VISIBLE_DEVICES alone",
		}
	}
	s.context, err = t.Get("rocprofiler_create_context")
	if err != nil {
		return err
	}
	s.buffer, err = t.GetLast("rocprofiler_create_buffer", s.context, bufferBytes, bufferBytes, bufferLossless, callbacks.buffer, index)
	if err != nil {
		return err
	}
	return t.Call("rocprofiler_configure_device_counting_service", s.context, s.buffer, uintptr(g.id), callbacks.device, index)
}

// Err returns the reason that the GPU could not be prepared for the [Tool]'s mode, if any.
func (g *GPU) Err() error {
	if g.sampler == nil {
		return nil
	}
	return g.sampler.setUpErr
}

// StartSampling zeroes the counters and starts them. A failure leaves nothing behind.
func (g *GPU) StartSampling(config Config) error {
	s := g.sampler
	if s.setUpErr != nil {
		return s.setUpErr
	}
	if !s.taken.CompareAndSwap(false, true) {
		return errTaken
	}
	// The start calls onDevice, which clears this error. If it did not, every sample would be
	// empty.
	s.config, s.configErr = config, errors.New("rocprofiler-sdk started counting without asking for the counters")
	err := g.tool.start(s.context)
	if err == nil {
		err = s.configErr
	}
	if err == nil {
		return nil
	}
	// The SDK marks a context as active even if its start failed, so it must be stopped.
	return multi.Join(err, g.StopSampling())
}

// StopSampling stops the counters that [GPU.StartSampling] started.
func (g *GPU) StopSampling() error {
	defer g.sampler.taken.Store(false)
	return g.tool.stop(g.sampler.context)
}

// Sample reads the totals since the start, and appends them to dst[:0]. It does
// not wait for kernels. Only one call may be in progress.
func (g *GPU) Sample(dst []Record) ([]Record, error) {
	t, s := g.tool, g.sampler
	s.mu.Lock()
	s.serial++
	serial := s.serial
	s.records = dst[:0]
	s.mu.Unlock()

	// Some releases take three arguments, and others two more for an array to write to. With those
	// null, all of them write to the buffer.
	err := t.Call("rocprofiler_sample_device_counting_service", s.context, uintptr(serial), 0, 0, 0)
	if err == nil {
		err = t.Call("rocprofiler_flush_buffer", s.buffer)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	dst, s.records = s.records, nil
	if err == nil && s.dropped {
		err = &driver.Error{Kind: driver.ErrLost, Detail: "rocprofiler-sdk dropped part of a sample"}
	}
	return dst, err
}

func (s *sampler) receive(headers []*recordHeader, dropped uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropped = dropped > 0
	for _, h := range headers {
		// Check the number, because an earlier sample that failed may have left records in the
		// buffer.
		if h.Category == bufferCategoryCounters && h.Kind == counterRecordValue && h.Payload.UserData == s.serial {
			s.records = append(s.records, *h.Payload)
		}
	}
}
