//go:build linux && amd64

package sdk

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/multi"
)

// bufferBytes holds a usual sample. A larger one arrives in several batches.
const bufferBytes = 128 << 10

// sampler is a GPU's device counting context. Each GPU has its own, since one
// GPU that cannot start fails the whole context.
type sampler struct {
	context, buffer uintptr
	setUpErr        error

	// Whoever sets taken owns the context and the next two fields.
	taken     atomic.Bool
	config    Config
	configErr error

	mu      sync.Mutex // covers the rest, which the buffer callback fills
	serial  uint64     // of the sample being taken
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
	// Configuring may lock the GPU against other profilers until the process ends.
	if g.hidden() {
		return &driver.Error{
			Kind: driver.ErrUnsupported, Detail: "rocprofiler-sdk takes this GPU to be hidden from HIP",
			Remedy: "choose devices with ROCR_VISIBLE_DEVICES alone",
		}
	}
	if s.context, err = t.Get("rocprofiler_create_context"); err != nil {
		return err
	}
	s.buffer, err = t.GetLast("rocprofiler_create_buffer", s.context, bufferBytes, bufferBytes, bufferLossless, callbacks.buffer, index)
	if err != nil {
		return err
	}
	return t.Call("rocprofiler_configure_device_counting_service", s.context, s.buffer, uintptr(g.id), callbacks.device, index)
}

// Err says why the GPU could not be prepared for the Tool's mode.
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
	// Without a config the start succeeds, and every sample is empty.
	s.config, s.configErr = config, errors.New("rocprofiler-sdk started counting without asking for the counters")
	err := g.tool.start(s.context)
	if err == nil {
		err = s.configErr
	}
	if err == nil {
		return nil
	}
	// A context whose start failed is still marked as active.
	return multi.Join(err, g.StopSampling())
}

// StopSampling ends what StartSampling began.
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

	// Releases take three arguments or five. All can write to a buffer.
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
		// A sample that failed may have left records behind.
		if h.Category == bufferCategoryCounters && h.Kind == counterRecordValue && h.Payload.UserData == s.serial {
			s.records = append(s.records, *h.Payload)
		}
	}
}
