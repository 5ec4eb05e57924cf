package collective

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A rank is called a straggler only if the other ranks spend longer in a call than it does, by both
// this ratio and this margin.
const (
	stragglerRatio  = 1.5
	stragglerMargin = 20 * time.Microsecond
)

// Straggler is the rank that the others wait for.
type Straggler struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	// Own is its mean time in a call, and Others the median of the other ranks' means.
	Own    time.Duration `json:"own_mean_ns"`
	Others time.Duration `json:"others_mean_ns"`
}

// findStraggler returns the rank that arrives last at collectives, or nil. All ranks leave a
// collective together, so the last to arrive spends the least time in it. Comparing durations needs
// no agreement between the machines' clocks.
//
// Each operation's longest call is left out, since ranks never start together and a single late
// start does not make a straggler.
func (c *Communicator) findStraggler() *Straggler {
	var means []Straggler
	for _, r := range c.inOrder() {
		var (
			sum   time.Duration
			calls uint64
		)
		for _, o := range r.Operations {
			if traitsOf(o.Name).waitsForAll && o.Latency.Count > 0 {
				longest := o.Latency.Ties + 1 // calls that shared one kernel have the same time, and go together
				if longest >= o.Latency.Count {
					longest = 1
				}
				sum, calls = sum+o.Latency.Sum-time.Duration(longest)*o.Latency.Max, calls+o.Latency.Count-longest
			}
		}
		if calls > 0 {
			means = append(means, Straggler{Rank: r.Rank, Host: r.Host, Own: time.Duration(float64(sum) / float64(calls))})
		}
	}
	if len(means) < 2 {
		return nil
	}
	slices.SortStableFunc(means, func(a, b Straggler) int { return cmp.Compare(a.Own, b.Own) })
	last, others := means[0], means[1:]
	last.Others = others[(len(others)-1)/2].Own
	if last.Others-last.Own < stragglerMargin || float64(last.Others) < stragglerRatio*float64(last.Own) {
		return nil
	}
	return &last
}

// Cause says why some ranks hold up a call.
type Cause string

// These are the causes, from the one that explains a hang best to the one that explains least.
const (
	NotEnqueued Cause = "not_enqueued"
	NotStarted  Cause = "not_started"
	NoRecord    Cause = "no_record"
	// PeerWaitedFor means that the ranks are the other end of a send or a receive.
	PeerWaitedFor Cause = "peer"
	NotFinished   Cause = "not_finished"
)

// Stuck is the call at which a job stopped.
type Stuck struct {
	Operation string `json:"operation"`
	Sequence  uint64 `json:"sequence"`
	// Ranks are those that hold the others up.
	Ranks []int `json:"ranks"`
	Cause Cause `json:"cause"`
	// Waiting are the ranks that waited for the call, and Waited is the longest of their waits.
	Waiting  []int         `json:"waiting_ranks"`
	Waited   time.Duration `json:"waited_ns"`
	TimedOut bool          `json:"timed_out"`
}

// findStuck looks at each call that some rank has waited long for, and returns the one that best
// explains the hang. It does not simply compare the ranks' progress, because each record was
// written at a different moment, so their progress differs even in a healthy job.
func (c *Communicator) findStuck() *Stuck {
	type call struct {
		operation string
		sequence  uint64
		owner     int // the rank of a send or receive, which has its own numbering; else -1
	}
	var found []*Stuck
	byCall, waits := map[call]*Stuck{}, map[*Stuck]*Wait{}
	for _, r := range c.inOrder() {
		w := r.Wait
		if w == nil || w.Over && w.Peer != nil {
			continue
		}
		key := call{w.Operation, w.Sequence, -1}
		if w.Peer != nil {
			key.owner = r.Rank
		}
		s := byCall[key]
		if s == nil {
			s = &Stuck{Operation: w.Operation, Sequence: w.Sequence}
			byCall[key], found = s, append(found, s)
		}
		// Prefer a wait that is not over, since some ranks may have been aborted while others wait
		// on.
		if waits[s] == nil || waits[s].Over {
			waits[s] = w
		}
		s.Waiting, s.Waited, s.TimedOut = append(s.Waiting, r.Rank), max(s.Waited, w.Duration), s.TimedOut || w.TimedOut
	}
	found = slices.DeleteFunc(found, func(s *Stuck) bool { return !c.blame(s, waits[s]) })
	if len(found) == 0 {
		return nil
	}
	// A rank that is itself waiting is more likely a victim than the cause.
	onlyVictims := func(s *Stuck) int {
		if slices.ContainsFunc(s.Ranks, func(rank int) bool { return !c.waits(rank) }) {
			return 0
		}
		return 1
	}
	causes := []Cause{NotEnqueued, NotStarted, NoRecord, PeerWaitedFor, NotFinished}
	return slices.MinFunc(found, func(a, b *Stuck) int {
		return cmp.Or(onlyVictims(a)-onlyVictims(b), slices.Index(causes, a.Cause)-slices.Index(causes, b.Cause),
			len(b.Waiting)-len(a.Waiting), cmp.Compare(a.Sequence, b.Sequence))
	})
}

func (c *Communicator) waits(rank int) bool {
	r := c.records[rank]
	return r != nil && r.Wait != nil && !r.Wait.Over
}

// blame fills in s.Ranks and s.Cause. It returns false if no rank holds the call up any more.
func (c *Communicator) blame(s *Stuck, w *Wait) bool {
	if w.Peer != nil {
		// The sends and receives of one kernel finish together, so any of its peers may be the
		// cause. Peers that are not waiting themselves are the likeliest.
		s.Ranks, s.Cause = w.Peers, PeerWaitedFor
		if absent := slices.DeleteFunc(slices.Clone(w.Peers), c.waits); len(absent) > 0 {
			s.Ranks = absent
		} else if len(w.Peers) == 0 {
			s.Ranks = []int{*w.Peer}
		}
		return true
	}
	behind := map[Cause][]int{}
	for rank := range c.Ranks {
		cause := NoRecord
		if r := c.records[rank]; r != nil {
			cause = r.causeAt(s.Operation, s.Sequence)
		}
		behind[cause] = append(behind[cause], rank)
	}
	causes := []Cause{NotEnqueued, NotStarted, NoRecord, NotFinished}
	if w.Over {
		// A wait also ends when the job is aborted. If some rank never enqueued the call, that must
		// be what happened, so only that cause still counts.
		causes = causes[:1]
	}
	for _, cause := range causes {
		if behind[cause] != nil {
			s.Ranks, s.Cause = behind[cause], cause
			return true
		}
	}
	return false
}

// causeAt says how far the rank is behind a call. It is empty if the rank has finished the call, or
// its record has no progress.
func (r *Rank) causeAt(operation string, sequence uint64) Cause {
	switch o := r.operation(operation); {
	case o == nil:
		return NotEnqueued
	case o.Progress == nil:
		return ""
	case !o.Progress.Enqueued.has(sequence):
		return NotEnqueued
	case !o.Progress.Started.has(sequence):
		return NotStarted
	case !o.Progress.Finished.has(sequence):
		return NotFinished
	default:
		return ""
	}
}

func (s *Stuck) String() string {
	var cause string
	switch who := rankList(s.Ranks); s.Cause {
	case NotEnqueued:
		cause = who + " never enqueued it"
	case NotStarted:
		cause = who + " enqueued it, behind earlier work that has not finished"
	case NoRecord:
		cause = who + " left no record"
	case PeerWaitedFor:
		cause = "the other end is " + who
		if len(s.Ranks) > 1 {
			cause = "the other ends are " + who
		}
	case NotFinished:
		cause = "every rank started it, and " + who + " did not finish"
	}
	limit := "by the last record"
	if s.TimedOut {
		limit = "past the watchdog's timeout"
	}
	return fmt.Sprintf("stuck at %s sequence %d: %s; %s waited %v, %s",
		s.Operation, s.Sequence, cause, rankList(s.Waiting), s.Waited.Round(100*time.Millisecond), limit)
}

func (s *Straggler) String() string {
	return fmt.Sprintf("straggler: rank %d on %s arrives last; the others spend %s in a collective, and it spends %s",
		s.Rank, s.Host, formatTime(s.Others), formatTime(s.Own))
}

// rankList writes ascending ranks as in "ranks 0-3, 7".
func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for i := 0; i < len(ranks); i++ {
		run, first := strconv.Itoa(ranks[i]), i
		for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			i++
		}
		if i > first {
			run += "-" + strconv.Itoa(ranks[i])
		}
		runs = append(runs, run)
	}
	return "ranks " + strings.Join(runs, ", ")
}
