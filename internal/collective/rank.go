// Package collective defines the files that the plugin for NCCL and RCCL writes, and the report
// that compares the ranks.
//
// NCCL and RCCL are NVIDIA's and AMD's libraries for moving data between GPUs. A communicator is a
// group of ranks, and a collective is an operation, such as AllReduce, that every rank of a
// communicator must call. A call is first enqueued on the GPU, then started, and then finished.
//
// Each rank of each communicator has two files. The record is a summary, which is replaced whole
// while the job runs, so a job that hangs or is killed leaves a recent one. The spans are the start
// and length of each call, which are appended as one JSON object to a line.
package collective

import (
	"strings"
	"time"
)

// Version is the version of the files' format. It rises only when an older reader would misread
// them.
const Version = 1

const (
	// Folder is where the files go within a result folder.
	Folder = "collectives"
	// RecordSuffix ends the name of a rank's record.
	RecordSuffix = ".rank.json"
	// SpansSuffix ends the name of its spans.
	SpansSuffix = ".spans.jsonl"

	// CopyEngine ends the name of an operation that was run by the GPU's copy engines instead of a
	// kernel. Such operations have sequence numbers of their own.
	CopyEngine = "/CE"
)

// These are the environment variables through which `wavecount stat` sets the plugin up.
const (
	PluginVariable = "NCCL_PROFILER_PLUGIN"
	DirVariable    = "WAVECOUNT_COLLECTIVES_DIR"
	JobVariable    = "WAVECOUNT_COLLECTIVES_JOB"
)

// Rank is the record of one rank of one communicator.
type Rank struct {
	Version int `json:"version"`
	// Communicator is the hash by which NCCL identifies the communicator. All its ranks share it.
	Communicator string `json:"communicator"`
	Name         string `json:"name,omitempty"`
	Rank         int    `json:"rank"`
	Ranks        int    `json:"ranks"`
	Host         string `json:"host"`
	PID          int    `json:"pid"`
	// Job identifies the run of `wavecount stat` that started the process, if one did.
	Job string `json:"job,omitempty"`
	// Interface is the version of the plugin interface that NCCL chose, and Mask is the set of
	// notifications that the plugin asked for.
	Interface int    `json:"interface"`
	Mask      uint32 `json:"mask"`

	Created time.Time `json:"created"`
	Written time.Time `json:"written"`
	// Ended says that the communicator was destroyed or its process exited.
	Ended bool `json:"ended"`

	Groups     uint64      `json:"groups"`
	Launches   uint64      `json:"launches"`
	Operations []Operation `json:"operations"`
	// Wait is the latest call that took very long. It may have finished since.
	Wait *Wait `json:"wait,omitempty"`
	// OmittedSpans counts the spans that did not fit in the trace. The statistics include them.
	OmittedSpans uint64   `json:"omitted_spans,omitempty"`
	Problems     []string `json:"problems,omitempty"`

	// Path is the record's file name without [RecordSuffix].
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
	// Lost calls were not followed to their end, because the plugin had no room for more calls in
	// flight or could not query the GPU.
	Lost uint64 `json:"lost,omitempty"`

	Latency Histogram `json:"latency"`
	// Estimated says that some latencies were measured on the CPU, not by the GPU's own clock.
	Estimated bool `json:"estimated,omitempty"`
	// TimedBytes is the size of the calls that were timed, and Busy is the time that they took.
	// Calls that share a kernel count its time once.
	TimedBytes uint64        `json:"timed_bytes"`
	Busy       time.Duration `json:"busy_ns"`

	// Progress is nil if the plugin was told not to follow progress.
	Progress *Progress `json:"progress,omitempty"`
}

// Progress says how far the calls of an operation have come.
type Progress struct {
	Enqueued Stage `json:"enqueued"`
	Started  Stage `json:"started"`
	Finished Stage `json:"finished"`
	// Unobserved calls were enqueued, but the plugin has no way to see them finish.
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
	// Sequence is the call's number among those of its operation. NCCL numbers collectives alike on
	// all ranks. Each rank numbers its own sends and its own receives, from 0.
	Sequence uint64 `json:"sequence"`
	// Peer is the rank at the other end of a send or a receive, and nil for a collective.
	Peer *int `json:"peer,omitempty"`
	// Peers is set with Peer. One kernel may carry several sends and receives, and these are the
	// other ends of those that have not finished.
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

// traits says how an operation's size and bandwidth are computed. It follows NVIDIA's nccl-tests.
type traits struct {
	perRank     bool    // the call's element count covers only one rank's part
	trips       float64 // among n ranks, each byte crosses a link trips*(n-1)/n times; 0 means once
	waitsForAll bool    // no rank can finish before every rank has begun
}

var functions = map[string]traits{
	"AllReduce":     {trips: 2, waitsForAll: true},
	"AllGather":     {perRank: true, trips: 1, waitsForAll: true},
	"ReduceScatter": {perRank: true, trips: 1, waitsForAll: true},
	"AlltoAll":      {perRank: true, trips: 1, waitsForAll: true},
	"Gather":        {perRank: true, trips: 1},
	"Scatter":       {perRank: true, trips: 1},
}

func traitsOf(operation string) traits { return functions[strings.TrimSuffix(operation, CopyEngine)] }

// Parts returns the factor that turns a call's element count into its total number of elements.
func Parts(operation string, ranks int) uint64 {
	if traitsOf(operation).perRank {
		return uint64(max(ranks, 1))
	}
	return 1
}

// busFactor turns algorithm bandwidth, which is a call's bytes over its time, into bus bandwidth,
// which is the load on the links and can be compared with the hardware's peak.
func busFactor(operation string, ranks int) float64 {
	if trips := traitsOf(operation).trips; trips > 0 {
		return trips * float64(ranks-1) / float64(ranks)
	}
	return 1
}
