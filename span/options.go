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
	// GPU is the device's time between the span's two events.
	GPU Timing = iota
	// CPU is when the poller saw each event, so it is an estimate that can be
	// out by the poller's interval. It takes fewer driver calls.
	CPU
)

// Option is a setting for NewPoller.
type Option func(*settings)

type settings struct {
	poller.Config
	timing    Timing
	unwatched bool
}

// WithInterval sets the pause between polls while work is pending, from 10 µs
// to 10 s. The default is 500 µs.
func WithInterval(d time.Duration) Option { return func(s *settings) { s.Interval = d } }

// WithTiming chooses the timing. The default is GPU.
func WithTiming(t Timing) Option { return func(s *settings) { s.timing = t } }

// WithCapacity bounds the spans that have begun and are not yet delivered. The
// default is 16,384. Records and events are made as they are needed.
func WithCapacity(spans int) Option { return func(s *settings) { s.Capacity = spans } }

// WithWatchdog sets how long a stream may make no progress before its pending
// spans fail with ErrStalled. Time in a graph capture does not count. The
// default is 10 minutes, and 0 means for ever.
func WithWatchdog(timeout time.Duration) Option { return func(s *settings) { s.Watchdog = timeout } }

// WithoutCUPTI leaves CUPTI's one subscription free for another profiler. The
// poller then does not know of CUDA captures, and relies on relaxed capture
// mode alone to leave them intact.
func WithoutCUPTI() Option { return func(s *settings) { s.unwatched = true } }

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
