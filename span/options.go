package span

import (
	"fmt"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

// Timing says where a span's times come from.
type Timing uint8

const (
	// GPU timing is the device's time between the span's two events.
	GPU Timing = iota
	// CPU timing uses the times at which the poller saw the events, so it is an estimate that can
	// be off by the poller's interval. It takes fewer driver calls.
	CPU
)

// Option is a setting for [NewPoller].
type Option func(*settings)

type settings struct {
	poller.Config
	timing  Timing
	noCUPTI bool
}

// WithInterval sets the pause between polls while work is pending, from 10 µs to 10 s. The default
// is 500 µs.
func WithInterval(d time.Duration) Option { return func(s *settings) { s.Interval = d } }

// WithTiming chooses the timing. The default is [GPU].
func WithTiming(t Timing) Option { return func(s *settings) { s.timing = t } }

// WithCapacity bounds the spans that have begun and are not yet delivered. The default is 16,384.
// Memory and GPU events are allocated only as they are needed.
func WithCapacity(spans int) Option { return func(s *settings) { s.Capacity = spans } }

// WithWatchdog sets how long a stream may make no progress before its pending spans fail with
// [counters.ErrStalled]. Time in a graph capture does not count. The default is 10 minutes, and 0
// turns the watchdog off.
func WithWatchdog(timeout time.Duration) Option { return func(s *settings) { s.Watchdog = timeout } }

// WithoutCUPTI keeps the poller from using CUPTI, NVIDIA's profiling library, which serves only one
// profiler in a process. The poller then does not learn of CUDA graph captures. It still leaves
// them intact, since it always queries in the "relaxed" mode that other threads' captures ignore.
func WithoutCUPTI() Option { return func(s *settings) { s.noCUPTI = true } }

func (s *settings) check() error {
	switch {
	case s.Interval < poller.MinInterval || s.Interval > poller.MaxInterval:
		return invalid("an interval of %v; use %v to %v", s.Interval, poller.MinInterval, poller.MaxInterval)
	case s.Capacity < 1 || s.Capacity > poller.MaxCapacity:
		return invalid("a capacity of %d spans; use 1 to %d", s.Capacity, poller.MaxCapacity)
	case s.Watchdog < 0:
		return invalid("a watchdog timeout of %v; use 0 to turn it off", s.Watchdog)
	case s.timing > CPU:
		return invalid("timing %d; use GPU or CPU", s.timing)
	default:
		return nil
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", counters.ErrInvalidArgument, fmt.Sprintf(format, args...))
}
