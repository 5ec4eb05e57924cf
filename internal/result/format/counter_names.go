package format

import (
	"regexp"
	"strings"

	"github.com/wavecount/wavecount/internal/eventname"
)

// Other tools' files do not say which counters add up, so that is decided by name.
var (
	// blockCounter matches the counters of AMD's hardware blocks, and captures the suffix with which
	// rocprofv3 marks their sum over the block's instances.
	blockCounter = regexp.MustCompile(`(?i)^(?:SQC?|GRBM|TC[ACP]|T[AD]|SPI|CP[CF]|GDS|GL[12][AC])_\w+?(_sum)?$`)
	// otherCount matches the other names of whole counts: AMD's, PAPI's, NVIDIA's and our own.
	otherCount = regexp.MustCompile(`(?i)^(Wavefronts|MfmaFlops\w*|ValuIops|TOTAL_\d+_OPS|MemWrites32B|WRITE_REQ_32B|PAPI_\w+|` +
		`[\w.]+__\w+(\.sum|:stat=sum)|waves|instructions|bytes_read|bytes_written)$`)
	// sizeCounter matches AMD's sizes in KiB, which add up but have fractions.
	sizeCounter = regexp.MustCompile(`(?i)^((FETCH|WRITE)_?SIZE|[RW]DATA1_SIZE)$`)
	// ratioCounter matches the rates and extremes whose names begin like those of counts.
	ratioCounter = regexp.MustCompile(`(?i)_(UTIL|RATE|RATIO|PERCENT|AVG|AVR|MAX|MIN)(_|$)`)
	// levelName matches the words for what a sensor reads at one moment, and for other quantities
	// that it makes no sense to add.
	levelName = regexp.MustCompile(`(?i)(^|[^a-z])(power|temp|temperature|fan|clock|clk|freq|frequency|voltage|util|utilization|busy|` +
		`percent|pct|rate|ratio|avg|average|max|min|per)([^a-z]|$)`)
)

// baseName returns a counter's name without its qualifiers, except for NVIDIA's statistic as PAPI
// writes it. A count stays a count on any one of the chip's units.
func baseName(counter string) string {
	base, qualifiers, _ := strings.Cut(counter, ":")
	if strings.Contains(base, "__") && strings.Contains(":"+qualifiers+":", ":stat=sum:") {
		return base + ":stat=sum"
	}
	return base
}

// knownToBeWhole reports whether a counter's name is that of a count without fractions.
func knownToBeWhole(counter string) bool {
	base := baseName(counter)
	// This one counts the stalls for having reached a maximum, and is no maximum itself.
	isRatio := ratioCounter.MatchString(base) && !strings.Contains(base, "STALL_INFLIGHT_MAX")
	return (blockCounter.MatchString(base) || otherCount.MatchString(base)) && !isRatio
}

func knownToAdd(counter string) bool {
	return knownToBeWhole(counter) || sizeCounter.MatchString(baseName(counter))
}

// deltaAdds reports whether an event adds up that PAPI has read as a difference. PAPI does that
// for every event unless it is told otherwise, even for a percentage or a temperature.
func deltaAdds(component, name string) bool {
	switch component {
	case eventname.CPU:
		return true
	case "rocm", "rocp_sdk", "cuda":
		// The cuda component of PAPI 6 has "event:" before a count, and "metric:" before the rest.
		return knownToAdd(eventname.Counter(name)) || strings.HasPrefix(name, "cuda:::event:")
	default:
		_, counter, _ := eventname.Split(name)
		return strings.Contains(strings.ToLower(counter), "energy") || !levelName.MatchString(counter)
	}
}

// usualSpelling returns the name of a counter in a CSV as rocprofv3 and we write it, so that the
// same counter has one name in all files.
func usualSpelling(counter string) string {
	if name, err := eventname.Parse(counter); err == nil && strings.HasSuffix(counter, "]") {
		counter = eventname.Qualified(name.Name)
	}
	base, _, _ := strings.Cut(counter, ":")
	qualifiers := counter[len(base):]
	if match := blockCounter.FindStringSubmatch(base); match != nil && !ratioCounter.MatchString(base) {
		return strings.ToUpper(strings.TrimSuffix(base, match[1])) + strings.ToLower(match[1]) + qualifiers
	}
	if sizeCounter.MatchString(base) && strings.Contains(base, "_") {
		return strings.ToUpper(base) + qualifiers
	}
	return counter
}
