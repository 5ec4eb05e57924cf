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
	ceHostTimed bool
	// cupti is off unless asked for: whoever holds CUPTI's one subscription
	// blinds a torch.profiler that the job starts later.
	cupti   bool
	timeout time.Duration
	poller  poller.Config
	// traceSpans bounds the spans that a process writes.
	traceSpans int
	// period is the least time between two versions of a record.
	period time.Duration
	// drain is how long the end of a communicator waits for its work.
	drain time.Duration
}

// readSettings keeps the default of each variable that it has to complain of.
func readSettings(getenv func(string) string) (s settings, problems []string) {
	s = settings{
		dir: defaultDir, flags: driver.Spans | driver.Progress, timeout: watchdog.DefaultTimeout,
		// The poller's own watchdog stays off. It would give the work up, and a
		// collective that was only slow would then never be seen to finish.
		poller:     poller.Config{Interval: poller.DefaultInterval, Capacity: poller.DefaultCapacity},
		traceSpans: 200_000, period: 200 * time.Millisecond, drain: 2 * time.Second,
	}
	s.job = getenv(collective.JobVariable)
	if dir := getenv(collective.DirVariable); dir != "" {
		s.dir = dir
	}
	read := func(name, remedy string, parse func(value string) bool) {
		value := strings.TrimSpace(getenv(name))
		if value != "" && !parse(strings.ToLower(value)) {
			problems = append(problems, fmt.Sprintf("%s=%.64q is ignored; use %s", name, value, remedy))
		}
	}
	read(maskVariable, "a sum of event bits, in decimal or after 0x", s.parseMask)
	if unknown := s.mask &^ covered(6); unknown != 0 {
		problems = append(problems, fmt.Sprintf("%s has bits %#x, whose events wavecount does not record; they stay off", maskVariable, uint32(unknown)))
	}
	read(timingVariable, "gpu or cpu", func(value string) bool {
		s.ceHostTimed = value == "cpu"
		return s.ceHostTimed || value == "gpu"
	})
	least, most := poller.MinInterval.Microseconds(), poller.MaxInterval.Microseconds()
	read(intervalVariable, fmt.Sprintf("a whole number from %d to %d", least, most), func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return false
		}
		s.poller.Interval = time.Duration(n) * time.Microsecond
		return true
	})
	read(featuresVariable, "spans, progress, both with a comma between, or off", s.parseFeatures)
	read(timeoutVariable, "a time such as 90s or 10m, or 0 for no timeout", func(value string) bool {
		d, err := time.ParseDuration(value)
		if err != nil || d < 0 {
			return false
		}
		s.timeout = d
		return true
	})
	read(cuptiVariable, "0 or 1", func(value string) bool {
		on, err := strconv.ParseBool(value)
		if err == nil {
			s.cupti = on
		}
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
	if err == nil {
		s.mask, s.maskGiven = Type(mask), true
	}
	return err == nil
}

func (s *settings) parseFeatures(value string) bool {
	var flags driver.Flags
	for word := range strings.SplitSeq(value, ",") {
		switch word = strings.TrimSpace(word); {
		case word == "spans":
			flags |= driver.Spans
		case word == "progress":
			flags |= driver.Progress
		case value != "off":
			return false
		}
	}
	s.flags = flags
	return true
}

// maskFor returns the events to ask a version of the interface for.
func (s *settings) maskFor(version int) Type {
	switch {
	case s.flags == 0:
		return 0
	case s.maskGiven:
		return s.mask & covered(version)
	case s.flags&driver.Spans == 0: // the parts of a collective only ever show in the trace
		return defaultMask(version) &^ (CeSync | CeBatch)
	default:
		return defaultMask(version)
	}
}
