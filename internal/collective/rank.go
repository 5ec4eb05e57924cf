// Package collective holds the files that the RCCL and NCCL plugin writes, and
// the report that sets the ranks side by side.
//
// Each rank of each communicator has two files. Its record is replaced whole
// while the job runs, so a job that hangs or is killed leaves a recent one. Its
// spans are appended, one JSON object to a line.
package collective

import (
	"strings"
	"time"
)

// Version is that of the files. It rises only when an older reader would
// misread them.
const Version = 1

const (
	// Folder is where the files go within a result folder.
	Folder = "collectives"
	// RecordSuffix ends the name of a rank's record.
	RecordSuffix = ".rank.json"
	// SpansSuffix ends the name of its spans.
	SpansSuffix = ".spans.jsonl"

	// CopyEngine ends the name of an operation that the copy engines ran. Those
	// have sequence numbers of their own.
	CopyEngine = "/CE"
)

// The variables through which wavecount stat sets the plugin up.
const (
	PluginVariable = "NCCL_PROFILER_PLUGIN"
	DirVariable    = "WAVECOUNT_COLLECTIVES_DIR"
	JobVariable    = "WAVECOUNT_COLLECTIVES_JOB"
)

// Rank is the record of one rank of one communicator.
type Rank struct {
	Version int `json:"version"`
	// Communicator is the library's hash, which all ranks share.
	Communicator string `json:"communicator"`
	Name         string `json:"name,omitempty"`
	Rank         int    `json:"rank"`
	Ranks        int    `json:"ranks"`
	Host         string `json:"host"`
	PID          int    `json:"pid"`
	// Job names the wavecount stat that ran the process, if one did.
	Job string `json:"job,omitempty"`
	// Interface is the plugin version that the library chose.
	Interface int    `json:"interface"`
	Mask      uint32 `json:"mask"`

	Created time.Time `json:"created"`
	Written time.Time `json:"written"`
	// Ended says that the communicator was destroyed or its process exited.
	Ended bool `json:"ended"`

	Groups     uint64      `json:"groups"`
	Launches   uint64      `json:"launches"`
	Operations []Operation `json:"operations"`
	// Wait is the latest long wait, which may be over.
	Wait *Wait `json:"wait,omitempty"`
	// OmittedSpans did not fit in the trace. The statistics include them.
	OmittedSpans uint64   `json:"omitted_spans,omitempty"`
	Problems     []string `json:"problems,omitempty"`

	// Path is the record's file, less its suffix.
	Path string `json:"-"`
}

// Operation sums up the calls of one function, such as AllReduce or Send.
type Operation struct {
	Name  string `json:"name"`
	Calls uint64 `json:"calls"`
	Bytes uint64 `json:"bytes"`
	// Unsized calls had a data type of unknown size, and are missing from Bytes.
	Unsized uint64 `json:"unsized,omitempty"`
	// Captured calls went into a graph without running, and are not in Calls.
	Captured uint64 `json:"captured,omitempty"`
	// Lost calls should have been followed, but a pool was full or a query failed.
	Lost uint64 `json:"lost,omitempty"`

	Latency Histogram `json:"latency"`
	// Estimated says that some latencies are when the host saw the work.
	Estimated bool `json:"estimated,omitempty"`
	// TimedBytes moved in the time Busy. Calls that share a kernel count its time once.
	TimedBytes uint64        `json:"timed_bytes"`
	Busy       time.Duration `json:"busy_ns"`

	// Progress is nil if the progress counters were off.
	Progress *Progress `json:"progress,omitempty"`
}

// Progress says how far the calls of an operation have come.
type Progress struct {
	Enqueued Stage `json:"enqueued"`
	Started  Stage `json:"started"`
	Finished Stage `json:"finished"`
	// Unobserved calls were enqueued, and their end will never be seen.
	Unobserved uint64 `json:"unobserved,omitempty"`
}

// Stage counts the calls that have come to one stage.
type Stage struct {
	Count uint64 `json:"count"`
	// Last is the highest sequence number among them, unless Count is 0.
	Last uint64 `json:"last_sequence"`
}

// Add counts a call.
func (s *Stage) Add(sequence uint64) {
	s.Count++
	s.Last = max(s.Last, sequence)
}

func (s Stage) has(sequence uint64) bool { return s.Count > 0 && s.Last >= sequence }

// Wait is a call that stayed the oldest unfinished one for a long time.
type Wait struct {
	Operation string `json:"operation"`
	// Sequence is the library's for a collective. A rank numbers its own sends
	// and its own receives, from 0.
	Sequence uint64 `json:"sequence"`
	// Peer is set for a send or a receive.
	Peer *int `json:"peer,omitempty"`
	// Peers are then the other ranks that its kernel has yet to finish with.
	Peers    []int         `json:"peers,omitempty"`
	Duration time.Duration `json:"duration_ns"`
	// TimedOut says that Duration passed the watchdog's timeout.
	TimedOut bool `json:"timed_out"`
	// Over says that the call finished in the end, if only by being aborted.
	Over bool `json:"over"`
}

// Span is one line of a rank's spans.
type Span struct {
	Name  string `json:"name"`
	Track string `json:"track"`
	// Start is in nanoseconds of Unix time.
	Start     int64         `json:"start_ns"`
	Duration  time.Duration `json:"duration_ns"`
	Bytes     uint64        `json:"bytes,omitempty"`
	Sequence  *uint64       `json:"sequence,omitempty"`
	Peer      *int          `json:"peer,omitempty"`
	Algorithm string        `json:"algorithm,omitempty"`
	Protocol  string        `json:"protocol,omitempty"`
	Estimated bool          `json:"estimated,omitempty"`
}

func (r *Rank) operation(name string) *Operation {
	for i := range r.Operations {
		if r.Operations[i].Name == name {
			return &r.Operations[i]
		}
	}
	return nil
}

// traits says how a function's size and bandwidth are reckoned, as in nccl-tests.
type traits struct {
	perRank bool    // its count is of one rank's part
	trips   float64 // the bus carries the bytes this many times (n-1)/n; 0 means once
	meeting bool    // no rank can finish before every rank has begun
}

var functions = map[string]traits{
	"AllReduce":     {trips: 2, meeting: true},
	"AllGather":     {perRank: true, trips: 1, meeting: true},
	"ReduceScatter": {perRank: true, trips: 1, meeting: true},
	"AlltoAll":      {perRank: true, trips: 1, meeting: true},
	"Gather":        {perRank: true, trips: 1},
	"Scatter":       {perRank: true, trips: 1},
}

func traitsOf(operation string) traits { return functions[strings.TrimSuffix(operation, CopyEngine)] }

// Parts is what an operation's element count is multiplied by to give its size.
func Parts(operation string, ranks int) uint64 {
	if traitsOf(operation).perRank {
		return uint64(max(ranks, 1))
	}
	return 1
}

// busFactor turns algorithm bandwidth into bus bandwidth.
func busFactor(operation string, ranks int) float64 {
	if trips := traitsOf(operation).trips; trips > 0 {
		return trips * float64(ranks-1) / float64(ranks)
	}
	return 1
}
