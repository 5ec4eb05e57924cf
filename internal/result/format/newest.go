package format

import (
	"fmt"
	"slices"
	"time"

	"github.com/wavecount/wavecount/internal/result"
)

// keepNewest drops what earlier measurements left in a folder that was used again.
func keepNewest(f *result.Folder) {
	newest := newestFiles{map[string]result.Header{}, map[rankOfOrigin]result.Header{}}
	hasSummary := map[string]bool{}
	for _, s := range f.Summaries {
		newest.add(s.Header)
		hasSummary[s.Job] = true
	}
	// A job that failed to count has only its manifest, and earlier counts must not pass for its.
	for _, m := range f.Manifests {
		if !hasSummary[m.Job] && m.Events != nil {
			newest.add(m.Header)
		}
	}
	found := len(f.Summaries)
	f.Summaries = slices.DeleteFunc(f.Summaries, func(s result.Summary) bool { return newest.replaces(s.Header) })
	if dropped := found - len(f.Summaries); dropped > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("left out %d results of earlier measurements in the same folder", dropped))
	}
	if gap := gapBetweenRanks(f.Summaries); gap > time.Minute {
		f.Notes = append(f.Notes, fmt.Sprintf("one rank began %v after another had ended, so they may be of different measurements", gap.Round(time.Second)))
	}

	// A manifest stays as long as one of its summaries does or, without any, until it is replaced.
	kept := map[string]bool{}
	for _, s := range f.Summaries {
		kept[s.Job] = true
	}
	for _, m := range f.Manifests {
		if !hasSummary[m.Job] {
			newest.add(m.Header)
		}
	}
	f.Manifests = slices.DeleteFunc(f.Manifests, func(m result.Manifest) bool {
		return !kept[m.Job] && (hasSummary[m.Job] || newest.replaces(m.Header))
	})
}

// newestFiles holds the file that began last, for each origin and for each rank within it.
type newestFiles struct {
	ofOrigin map[string]result.Header
	ofRank   map[rankOfOrigin]result.Header
}

type rankOfOrigin struct {
	origin string
	rank   int // It is -1 outside a parallel job.
}

func rankOf(h result.Header) rankOfOrigin {
	if h.Rank == nil {
		return rankOfOrigin{h.Origin, -1}
	}
	return rankOfOrigin{h.Origin, *h.Rank}
}

func (n newestFiles) add(h result.Header) {
	if h.Start.After(n.ofOrigin[h.Origin].Start) {
		n.ofOrigin[h.Origin] = h
	}
	if h.Start.After(n.ofRank[rankOf(h)].Start) {
		n.ofRank[rankOf(h)] = h
	}
}

// replaces reports whether a file belongs to an earlier measurement. Under a launcher each rank
// has a job of its own, so a file of another job stays if it is the newest of its rank and the
// number of ranks agrees.
func (n newestFiles) replaces(h result.Header) bool {
	newest := n.ofOrigin[h.Origin]
	if h.Job == "" || h.Job == newest.Job {
		return false
	}
	return h.Rank == nil || newest.Rank == nil || h.Ranks != newest.Ranks || h.Job != n.ofRank[rankOf(h)].Job
}

// gapBetweenRanks returns how long after the first rank's end the last rank began. A long gap
// suggests that a rank wrote nothing this time, and that its files are from an earlier time.
func gapBetweenRanks(all []result.Summary) time.Duration {
	var lastToBegin, firstToEnd *result.Summary
	for _, s := range all {
		if s.Rank == nil || s.Version == 0 || s.Run != 1 || s.Pass != 1 || s.Origin != all[0].Origin {
			continue
		}
		if lastToBegin == nil || s.Start.After(lastToBegin.Start) {
			lastToBegin = &s
		}
		if firstToEnd == nil || s.End.Before(firstToEnd.End) {
			firstToEnd = &s
		}
	}
	if lastToBegin == nil || lastToBegin.Job == firstToEnd.Job {
		return 0
	}
	return lastToBegin.Start.Sub(firstToEnd.End)
}
