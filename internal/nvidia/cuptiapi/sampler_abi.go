//go:build linux && amd64

package cuptiapi

import (
	"cmp"
	"structs"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
)

// Trigger is a CUpti_PmSampling_TriggerMode: the unit of a sampling interval.
type Trigger uint32

// The units. Turing chips and the GA100 support only Cycles.
const (
	Cycles Trigger = iota
	Nanoseconds
)

const (
	hardwareBufferBytes = 64 << 20
	stopImageFull       = 1
	codeOutOfMemory     = 8 // the status of a decode after the hardware buffer has overflowed
)

type samplerEnableParams struct {
	_ structs.HostLayout
	header
	deviceIndex       int
	pPmSamplingObject uintptr
}

type samplerConfigParams struct {
	_ structs.HostLayout
	header
	pPmSamplingObject  uintptr
	configSize         int
	pConfig            *byte
	hardwareBufferSize int
	samplingInterval   uint64
	triggerMode        Trigger
	hwBufferAppendMode uint32
}

type samplerDataSizeParams struct {
	_ structs.HostLayout
	header
	pPmSamplingObject uintptr
	pMetricNames      **byte
	numMetrics        int
	maxSamples        uint32
	counterDataSize   int
}

type samplerDecodeParams struct {
	_ structs.HostLayout
	header
	pPmSamplingObject    uintptr
	pCounterDataImage    *byte
	counterDataImageSize int
	decodeStopReason     uint32
	overflow             uint8
}

type samplerInfoParams struct {
	_ structs.HostLayout
	header
	pCounterDataImage    *byte
	counterDataImageSize int
	numTotalSamples      int
	numPopulatedSamples  int
	numCompletedSamples  int
}

type sampleInfoParams struct {
	_ structs.HostLayout
	header
	pPmSamplingObject    uintptr
	pCounterDataImage    *byte
	counterDataImageSize int
	sampleIndex          int
	startTimestamp       uint64
	endTimestamp         uint64
}

// Sampler samples the counters of one whole device. The GPU writes the samples to a hardware
// buffer, and [Sampler.Decode] moves them to an image. It needs no CUDA context.
type Sampler struct {
	lib     *Library
	config  *Config
	handle  uintptr
	started bool

	// The image has room for capacity samples, and decodes have filled it with used of them.
	image          []byte
	used, capacity int
}

// Sample is what the device counted from Start to End, which are nanoseconds on its own clock.
type Sample struct {
	Start, End uint64
	Values     []float64
}

// EnableSampler takes hold of the GPU's counters and starts sampling, with room for capacity
// samples.
func (c *Config) EnableSampler(device int, trigger Trigger, interval uint64, capacity int) (*Sampler, error) {
	l := c.host.lib
	if err := l.initialize(); err != nil {
		return nil, err
	}
	enable := &samplerEnableParams{deviceIndex: device}
	if err := invoke(l, "cuptiPmSamplingEnable", enable); err != nil {
		return nil, err
	}
	s := &Sampler{lib: l, config: c, handle: enable.pPmSamplingObject}
	err := invoke(l, "cuptiPmSamplingSetConfig", &samplerConfigParams{
		pPmSamplingObject: s.handle, configSize: len(c.image), pConfig: &c.image[0],
		hardwareBufferSize: hardwareBufferBytes, samplingInterval: interval, triggerMode: trigger,
	})
	if err == nil {
		err = s.Clear(capacity)
	}
	if err == nil {
		err = invoke(l, "cuptiPmSamplingStart", &objectParams{object: s.handle})
	}
	if err != nil {
		return nil, cmp.Or(err, s.Close())
	}
	s.started = true
	return s, nil
}

// Room returns how many samples the next [Sampler.Decode] can take. Any more would be lost.
func (s *Sampler) Room() int { return s.capacity - s.used }

// Clear empties the image, and resizes it to hold capacity samples.
func (s *Sampler) Clear(capacity int) error {
	if capacity != s.capacity {
		metrics := s.config.metrics
		size := &samplerDataSizeParams{
			pPmSamplingObject: s.handle, pMetricNames: metrics.array(), numMetrics: metrics.count(), maxSamples: uint32(capacity),
		}
		if err := invoke(s.lib, "cuptiPmSamplingGetCounterDataSize", size); err != nil {
			return err
		}
		image, err := mapImage(size.counterDataSize)
		if err != nil {
			return err
		}
		defer unmapImage(s.image)
		s.image, s.capacity = image, capacity
	}
	s.used = 0
	return invoke(s.lib, "cuptiPmSamplingCounterDataImageInitialize",
		&imageParams{object: s.handle, counterDataSize: len(s.image), pCounterData: &s.image[0]})
}

// Decode calls each with every sample that has ended since the last call, in order. It returns
// [driver.ErrLost] if the hardware buffer or the image overflowed.
func (s *Sampler) Decode(each func(Sample) error) error {
	decode := &samplerDecodeParams{pPmSamplingObject: s.handle, pCounterDataImage: &s.image[0], counterDataImageSize: len(s.image)}
	err := invoke(s.lib, "cuptiPmSamplingDecodeData", decode)
	if dl.CodeOf(err) == codeOutOfMemory || decode.overflow != 0 || decode.decodeStopReason == stopImageFull {
		return &driver.Error{
			Kind: driver.ErrLost, Detail: "the buffer of samples overflowed while this process was stopped or starved",
			Cause: err, Remedy: "stop the sets and start them again",
		}
	}
	if err != nil {
		return err
	}
	info := &samplerInfoParams{pCounterDataImage: &s.image[0], counterDataImageSize: len(s.image)}
	if err := invoke(s.lib, "cuptiPmSamplingGetCounterDataInfo", info); err != nil {
		return err
	}
	times := &sampleInfoParams{pPmSamplingObject: s.handle, pCounterDataImage: &s.image[0], counterDataImageSize: len(s.image)}
	for ; s.used < info.numCompletedSamples; s.used++ {
		times.sampleIndex = s.used
		if err := invoke(s.lib, "cuptiPmSamplingCounterDataGetSampleInfo", times); err != nil {
			return err
		}
		values, err := s.config.evaluate(s.image, s.used)
		if err != nil {
			return err
		}
		if err := each(Sample{Start: times.startTimestamp, End: times.endTimestamp, Values: values}); err != nil {
			return err
		}
	}
	return nil
}

// Close gives the GPU's counters back.
func (s *Sampler) Close() error {
	if s.started {
		// Disabling releases the counters even if stopping fails.
		_ = invoke(s.lib, "cuptiPmSamplingStop", &objectParams{object: s.handle})
	}
	err := invoke(s.lib, "cuptiPmSamplingDisable", &objectParams{object: s.handle})
	if err == nil {
		unmapImage(s.image)
	}
	return err
}
