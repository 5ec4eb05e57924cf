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
	alongside := newest.jobsAlongside(f)
	replaced := func(h result.Header) bool { return newest.replaces(h) && !alongside[h.Job] }
	found := len(f.Summaries)
	f.Summaries = slices.DeleteFunc(f.Summaries, func(s result.Summary) bool { return replaced(s.Header) })
	if slices.ContainsFunc(f.Summaries, func(s result.Summary) bool { return alongside[s.Job] }) {
		f.Notes = append(f.Notes, "several measurements that no launcher tells apart ran at the same time in this folder, and their counts are added")
	}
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
		return !kept[m.Job] && (hasSummary[m.Job] || replaced(m.Header))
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
// number of ranks and the batch job agree.
func (n newestFiles) replaces(h result.Header) bool {
	newest := n.ofOrigin[h.Origin]
	if h.Job == "" || h.Job == newest.Job {
		return false
	}
	return !mayBeRanksOfOneJob(h, newest) || h.Job != n.ofRank[rankOf(h)].Job
}

func mayBeRanksOfOneJob(a, b result.Header) bool {
	return a.Rank != nil && b.Rank != nil && a.Ranks == b.Ranks && a.BatchJob == b.BatchJob
}

// jobsAlongside returns the jobs that seem to be replaced, but were still running when the job
// that replaces them began. Those are no earlier measurement. They were started by a launcher that
// we do not know, or by two launchers that each number their ranks from 0.
func (n newestFiles) jobsAlongside(f *result.Folder) map[string]bool {
	headers, periods := jobPeriods(f)
	// These hold when the measurement began, for each origin and for each rank. Every job that
	// joins the measurement may move that time back, and so let an earlier job join too.
	originBegan, rankBegan := map[string]time.Time{}, map[rankOfOrigin]time.Time{}
	for origin, h := range n.ofOrigin {
		originBegan[origin] = periods[h.Job].start
	}
	for rank, h := range n.ofRank {
		rankBegan[rank] = periods[h.Job].start
	}
	slices.SortFunc(headers, func(a, b result.Header) int { return periods[b.Job].end.Compare(periods[a.Job].end) })
	alongside := map[string]bool{}
	for _, h := range headers {
		period, began := periods[h.Job], originBegan[h.Origin]
		if mayBeRanksOfOneJob(h, n.ofOrigin[h.Origin]) {
			began = rankBegan[rankOf(h)]
		}
		// A job that was to count nothing has not been entered, and may be the only one.
		if !began.IsZero() && n.replaces(h) && period.end.After(began) {
			alongside[h.Job] = true
			originBegan[h.Origin] = earlier(originBegan[h.Origin], period.start)
			rankBegan[rankOf(h)] = earlier(rankBegan[rankOf(h)], period.start)
		}
	}
	return alongside
}

// period is the time in which a job ran.
type period struct{ start, end time.Time }

// jobPeriods returns the headers of all files, and the period of each job.
func jobPeriods(f *result.Folder) ([]result.Header, map[string]period) {
	var headers []result.Header
	for _, s := range f.Summaries {
		headers = append(headers, s.Header)
	}
	for _, m := range f.Manifests {
		headers = append(headers, m.Header)
	}
	periods := map[string]period{}
	for _, h := range headers {
		p, known := periods[h.Job]
		if !known || h.Start.Before(p.start) {
			p.start = h.Start
		}
		if h.End.After(p.end) {
			p.end = h.End
		}
		periods[h.Job] = p
	}
	// A process that outlives its command must not tie its job to the next one.
	for _, m := range f.Manifests {
		if !m.End.IsZero() {
			periods[m.Job] = period{m.Start, m.End}
		}
	}
	return headers, periods
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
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
