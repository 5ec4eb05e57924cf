package plugin

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/timing/poller"
)

const (
	maskVariable     = "NCCL_PROFILE_EVENT_MASK"
	timingVariable   = "NCCL_PROFILER_CE_TIMING"
	intervalVariable = "NCCL_PROFILER_CE_POLLER_INTERVAL_MICROSECONDS"
	featuresVariable = "WAVECOUNT_COLLECTIVES"
	timeoutVariable  = "WAVECOUNT_COLLECTIVES_TIMEOUT"
	cuptiVariable    = "WAVECOUNT_COLLECTIVES_CUPTI"

	defaultDir = "wavecount-collectives"
)

type settings struct {
	dir, job    string
	flags       driver.Flags
	mask        Type
	maskGiven   bool
	ceHostTimed bool // copy-engine events are timed on the host's clock
	// cupti has NVIDIA's profiling library report graph captures. It is off by default, because
	// CUPTI serves one profiler at a time: PyTorch's own would then see no kernels.
	cupti      bool
	timeout    time.Duration // the watchdog's
	poller     poller.Config
	traceSpans int           // the most spans that a process writes
	period     time.Duration // the least time between two versions of a record
	drain      time.Duration // how long Finalize waits for a communicator's work
}

// readSettings reads the environment. A variable with a bad value keeps its default, and is
// described in problems.
func readSettings(getenv func(string) string) (s settings, problems []string) {
	s = settings{
		dir: defaultDir, flags: driver.Spans | driver.Progress, timeout: watchdog.DefaultTimeout,
		// The poller's own watchdog stays off. It would give the work up, and a collective that was
		// only slow would then never be seen to finish.
		poller:     poller.Config{Interval: poller.DefaultInterval, Capacity: poller.DefaultCapacity},
		traceSpans: 200_000, period: 200 * time.Millisecond, drain: 2 * time.Second,
	}
	s.job = getenv(collective.JobVariable)
	if dir := getenv(collective.DirVariable); dir != "" {
		s.dir = dir
	}
	read := func(name, remedy string, parse func(value string) bool) {
		value, before := strings.TrimSpace(getenv(name)), s
		if value != "" && !parse(strings.ToLower(value)) {
			s = before
			problems = append(problems, fmt.Sprintf("%s=%.64q is ignored; use %s", name, value, remedy))
		}
	}
	read(maskVariable, "a sum of event bits, in decimal or after 0x", s.parseMask)
	if unknown := s.mask &^ supported(6); unknown != 0 {
		problems = append(problems, fmt.Sprintf("%s has bits %#x, whose events wavecount does not record; they stay off", maskVariable, uint32(unknown)))
	}
	read(timingVariable, "gpu or cpu", func(value string) bool {
		s.ceHostTimed = value == "cpu"
		return s.ceHostTimed || value == "gpu"
	})
	least, most := poller.MinInterval.Microseconds(), poller.MaxInterval.Microseconds()
	read(intervalVariable, fmt.Sprintf("a whole number from %d to %d", least, most), func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		s.poller.Interval = time.Duration(n) * time.Microsecond
		return err == nil && least <= n && n <= most
	})
	read(featuresVariable, "spans, progress, both with a comma between, or off", s.parseFeatures)
	read(timeoutVariable, "a time such as 90s or 10m, or 0 for no timeout", func(value string) bool {
		d, err := time.ParseDuration(value)
		s.timeout = d
		return err == nil && d >= 0
	})
	read(cuptiVariable, "0 or 1", func(value string) bool {
		on, err := strconv.ParseBool(value)
		s.cupti = on
		return err == nil
	})
	return s, problems
}

func (s *settings) parseMask(value string) bool {
	base := 10
	if digits, hex := strings.CutPrefix(value, "0x"); hex {
		value, base = digits, 16
	}
	mask, err := strconv.ParseUint(value, base, 32)
	s.mask, s.maskGiven = Type(mask), true
	return err == nil
}

func (s *settings) parseFeatures(value string) bool {
	s.flags = 0
	for word := range strings.SplitSeq(value, ",") {
		switch word := strings.TrimSpace(word); {
		case word == "spans":
			s.flags |= driver.Spans
		case word == "progress":
			s.flags |= driver.Progress
		case value != "off":
			return false
		}
	}
	return true
}

// maskFor returns the types of event to ask a version of the interface for.
func (s *settings) maskFor(version int) Type {
	mask := supported(version)
	switch {
	case s.flags == 0:
		return 0
	case s.maskGiven:
		return mask & s.mask
	case version == 4: // it does not say which stream a kernel is on, so only channels can time it
		return mask
	case s.flags&driver.Spans == 0: // the steps of a copy-engine collective show only in the trace
		mask &^= CeSync | CeBatch
	}
	return mask &^ KernelCh // reporting channels keeps one of NCCL's threads spinning
}
