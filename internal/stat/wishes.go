package stat

import (
	"os"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/pmcfile"
)

// Wishes is what must be known of a request before the backend opens, or what
// its passes no longer show.
type Wishes struct {
	// Filtered says that some pass chooses among launches.
	Filtered bool
	// Pinned says that some event was written with a device.
	Pinned bool
}

// Inspect looks at the events and, if it can be read again, at the input file.
func Inspect(input string, events []string) (w Wishes) {
	if info, err := os.Stat(input); err == nil && info.Mode().IsRegular() {
		if file, err := pmcfile.Load(input); err == nil {
			for _, job := range file.Jobs {
				w.Filtered = w.Filtered || !job.Filter.IsZero()
				for _, group := range job.Groups {
					events = slices.Concat(events, group.Events)
				}
			}
		}
	}
	w.Pinned = slices.ContainsFunc(events, func(event string) bool { return strings.Contains(strings.ToLower(event), ":device=") })
	return w
}
