package counters

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/cupti"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/perf"
	"github.com/wavecount/wavecount/rocprof"
)

// Mode selects what a GPU's counters cover.
type Mode = driver.Mode

const (
	// Sampling counts the whole device, other processes included. It never
	// delays a kernel, and a Read does not wait for kernels that are running.
	Sampling = driver.Sampling
	// Intercept counts this process's dispatches, and a Read waits for those
	// launched before it. It can serialize kernels, on AMD for the rest of the
	// process, so programs with persistent or co-dependent kernels need Sampling.
	Intercept = driver.Intercept
)

// Option is a setting for Open.
type Option func(*config)

type config struct {
	mode      Mode
	drivers   []driver.Driver
	backends  []string
	keepWarm  time.Duration
	watchdog  time.Duration
	lostAfter time.Duration
	onError   func(error)
}

// WithMode sets the mode. Without it, ROCP_HSA_INTERCEPT=1 or
// PAPI_ROCP_SDK_DISPATCH_MODE=1 picks Intercept, and otherwise it is Sampling,
// as in PAPI. On AMD the first Open fixes the mode for the process.
func WithMode(mode Mode) Option { return func(c *config) { c.mode = mode } }

// WithDriver uses d instead of looking for GPUs. It can be given several times.
// CPU events stay available.
func WithDriver(d driver.Driver) Option {
	return func(c *config) { c.drivers = append(c.drivers, d) }
}

// WithBackend opens the named backend, "rocm", "cuda" or "perf", instead of
// looking for GPUs, and makes its absence an error. It can be given several
// times. CPU events stay available.
func WithBackend(name string) Option {
	return func(c *config) { c.backends = append(c.backends, name) }
}

// WithKeepWarm sets how long counters that are slow to claim, as NVIDIA's are,
// stay claimed after the last Stop, so that another Start is quick. Other
// profilers cannot have them meanwhile. The default is one second, 0 releases
// them within Stop, and Close always releases them at once.
func WithKeepWarm(d time.Duration) Option { return func(c *config) { c.keepWarm = d } }

// WithWatchdog sets how long outstanding work may make no progress before the
// sets that wait for it fail with ErrStalled. Time within a graph capture does
// not count. The default is ten minutes, and 0 turns the watchdog off.
func WithWatchdog(timeout time.Duration) Option { return func(c *config) { c.watchdog = timeout } }

// WithLostAfter sets how long the record of a kernel that a Read has seen
// finish may stay missing before it is ErrLost. The default is five seconds.
func WithLostAfter(d time.Duration) Option { return func(c *config) { c.lostAfter = d } }

// WithErrorHandler receives the failures that arise outside any call: the
// watchdog's findings, dropped rows, and a release that failed in the
// background. It may be called from any goroutine, also one that Close waits
// for, so it should close the library only from a goroutine of its own. By
// default the failures are logged through log/slog.
func WithErrorHandler(handle func(error)) Option { return func(c *config) { c.onError = handle } }

func newConfig(options []Option) (*config, error) {
	c := &config{
		mode: Sampling, keepWarm: time.Second,
		watchdog: watchdog.DefaultTimeout, lostAfter: watchdog.DefaultLostAfter,
		onError: func(err error) { slog.Warn("wavecount: " + err.Error()) },
	}
	if os.Getenv("ROCP_HSA_INTERCEPT") == "1" || os.Getenv("PAPI_ROCP_SDK_DISPATCH_MODE") == "1" {
		c.mode = Intercept
	}
	for _, option := range options {
		if option == nil {
			return nil, invalid("an option is nil", "")
		}
		option(c)
	}
	switch {
	case c.mode != Sampling && c.mode != Intercept:
		return nil, invalid(c.mode.String()+" is no mode", "use Sampling or Intercept")
	case c.keepWarm < 0, c.watchdog < 0:
		return nil, invalid("WithKeepWarm or WithWatchdog was given a negative time", "use 0 to turn either off")
	case c.lostAfter <= 0:
		return nil, invalid("WithLostAfter needs a positive time", "")
	case c.onError == nil:
		return nil, invalid("WithErrorHandler was given nil", "")
	case slices.Contains(c.drivers, nil):
		return nil, invalid("WithDriver was given nil", "")
	}
	return c, nil
}

// candidate is a driver to open. One that the user asked for must open.
type candidate struct {
	driver   driver.Driver
	required bool
}

func (c *config) candidates() ([]candidate, error) {
	builtin := []driver.Driver{rocprof.New(), cupti.New(), perf.New()}
	wanted := slices.Clone(c.drivers)
	for _, name := range c.backends {
		i := slices.IndexFunc(builtin, func(d driver.Driver) bool { return d.Name() == name })
		if i < 0 {
			return nil, invalid(fmt.Sprintf("%q is no backend", name), "use rocm, cuda or perf, or WithDriver(emu.New()) for the software GPU")
		}
		wanted = append(wanted, builtin[i])
	}

	var all []candidate
	names := map[string]bool{}
	for _, d := range wanted {
		if names[d.Name()] {
			return nil, invalid(fmt.Sprintf("two drivers are named %q", d.Name()), "")
		}
		names[d.Name()] = true
		all = append(all, candidate{d, true})
	}
	for _, d := range builtin {
		if !names[d.Name()] && (len(wanted) == 0 || kindOf(d) != GPU) {
			all = append(all, candidate{d, false})
		}
	}
	return all, nil
}
