package plugin

import (
	"cmp"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/collective"
)

// call is one collective, send or receive, from when it is enqueued until it finishes or is given
// up. The plugin's mutex covers it.
type call struct {
	comm      *comm
	operation *operation
	handle    Handle
	group     Handle // its Group event, which the calls of one kernel share
	flags     driver.Flags
	sequence  uint64 // its number among the calls of its operation
	bytes     uint64
	peer      int
	p2p       bool // it is a send or a receive (point to point)

	algorithm, protocol string

	started, over bool

	// The rest is for a call that is followed through its kernel channels.
	toStart, running int       // how many channels have yet to start, and how many are running
	seen             time.Time // when the first channel was seen to start
	origin           uint64    // the GPU's timer at that start
	first, last      int64     // the earliest and latest timer of any channel, minus origin
	untimed          bool      // some channel had no usable timer, so the host's clock is used
	whole            timing    // the call's time, from the channels that have ended
}

// timing is when something ran, and on which track (horizontal line) of the trace.
type timing struct {
	track     string
	start     time.Time
	duration  time.Duration
	estimated bool
}

func (t timing) span(name string, bytes uint64) collective.Span {
	return collective.Span{Name: name, Track: t.track, Start: t.start.UnixNano(), Duration: t.duration, Bytes: bytes, Estimated: t.estimated}
}

// enqueueLocked counts a call. It returns nil for one that is only captured into a graph and so
// does not run, and for one that exceeds maxInFlight.
func (c *comm) enqueueLocked(name string, e *Event, flags driver.Flags) *call {
	o := c.operationLocked(cmp.Or(name, "unnamed"))
	c.markDirtyLocked()
	if e.Parent.captured() && c.isCaptureLocked(e) {
		o.Captured++
		return nil
	}
	size := sizeOf(e.Datatype)
	k := &call{comm: c, operation: o, handle: c.plugin.newHandle(), group: e.Group, flags: flags, sequence: e.Sequence, bytes: e.Count * size * o.parts}
	if e.Type == P2p {
		k.p2p, k.peer, k.sequence = true, e.Peer, o.Calls
	} else if e.Parent.captured() && c.mask&KernelCh == 0 {
		// Unless kernel channel events are on, NCCL does not advance its numbering for a call that a
		// graph replays. It passes the number that the next call outside a graph will get. Keeping
		// that would claim progress that the rank has not made, so the number before it is used.
		k.sequence = max(k.sequence, 1) - 1
	}
	o.Calls++
	o.Bytes += k.bytes
	if size == 0 {
		o.Unsized++
	}
	if flags&driver.Spans != 0 && e.Type == Coll && c.plugin.traceLeft > 0 {
		k.algorithm, k.protocol = unique.Make(e.Algorithm).Value(), unique.Make(e.Protocol).Value()
	}
	if flags&driver.Progress != 0 {
		if o.Progress == nil {
			o.Progress = new(collective.Progress)
		}
		o.Progress.Enqueued.Add(k.sequence)
	}
	if len(c.inFlight) == maxInFlight {
		k.endLostLocked()
		return nil
	}
	c.inFlight[k.handle] = k
	return k
}

// isCaptureLocked reports whether a call of a graph is being captured now, as opposed to replayed.
// NCCL announces such a call either once, on the capturing thread, or at each replay, on a thread
// of the GPU runtime. Its parent is the event from the capture in both cases.
func (c *comm) isCaptureLocked(e *Event) bool {
	_, open := c.plugin.capturing[e.Parent.apiGroup()]
	// Usually the capture's GroupAPI event is still open. Two kinds of call lack that sign. A
	// copy-engine collective is only ever announced at the capture. And a communicator that the
	// program made with blocking=0 launches on a thread of NCCL's, after the GroupAPI event has
	// stopped. There the sign is that the same thread has just launched into a graph.
	return open || e.Type == CeColl || c.plugin.groups[e.Group].afterCapture
}

// startCallLocked counts a Coll or P2p event, and chooses how the call's end will be seen.
func (c *comm) startCallLocked(e *Event, flags driver.Flags) Handle {
	k := c.enqueueLocked(e.Func, e, flags)
	if k == nil {
		return 0
	}
	// The group is paired with its launch even if the call will not need it. Otherwise a later
	// group would take that launch for its own.
	var b *batch
	if c.mask&KernelLaunch != 0 && !e.Parent.captured() {
		b = c.batchForCallLocked(e)
	}
	toSelf := k.p2p && k.peer == c.record.Rank // NCCL does this as a copy, with no channel
	switch {
	case c.mask&KernelCh != 0 && e.Channels > 0 && !toSelf:
		k.toStart = e.Channels
	case b != nil:
		b.addLocked(k)
	default:
		k.endUnobservedLocked()
	}
	return k.handle
}

// startLocked notes that the GPU has begun to run the call.
func (k *call) startLocked() {
	if k.flags&driver.Progress != 0 && !k.started && !k.over {
		k.started = true
		k.operation.Progress.Started.Add(k.sequence)
		k.comm.markDirtyLocked()
	}
}

// endLocked removes the call from inFlight. It returns false if the call was over already.
func (k *call) endLocked() bool {
	if k.over {
		return false
	}
	k.over = true
	delete(k.comm.inFlight, k.handle)
	k.comm.markDirtyLocked()
	return true
}

// endUnobservedLocked stops following a call whose end we cannot see.
func (k *call) endUnobservedLocked() {
	if k.endLocked() && k.flags&driver.Progress != 0 {
		k.operation.Progress.Unobserved++
	}
}

// endLostLocked stops following a call whose end we should have been able to see.
func (k *call) endLostLocked() {
	if !k.over {
		k.operation.Lost++
		k.endUnobservedLocked()
	}
}

// finishLocked counts a call that has run. Calls can run side by side in one kernel, so counted
// says that the operation's busy time includes this call's time already.
func (k *call) finishLocked(t timing, counted bool) {
	k.startLocked()
	if !k.endLocked() {
		return
	}
	c, o := k.comm, k.operation
	if k.flags&driver.Progress != 0 {
		o.Progress.Finished.Add(k.sequence)
		if c.waiting == k {
			c.record.Wait.Over = true
		}
	}
	if k.flags&driver.Spans == 0 {
		return
	}
	o.Latency.Add(t.duration)
	o.Estimated = o.Estimated || t.estimated
	o.TimedBytes += k.bytes
	if !counted {
		o.Busy += t.duration
	}
	span := t.span(o.Name, k.bytes)
	span.Sequence, span.Peer, span.Algorithm, span.Protocol = &k.sequence, k.peerIfAny(), k.algorithm, k.protocol
	c.addSpanLocked(span)
}

func (k *call) peerIfAny() *int {
	if k.p2p {
		return &k.peer
	}
	return nil
}

// channel is a running KernelCh event. NCCL divides a call among several blocks of GPU threads,
// which it calls channels, and can report the GPU's timer at the start and end of each.
type channel struct {
	call  *call
	id    int
	timer uint64 // at its start
}

func (c *comm) startChannelLocked(e *Event) Handle {
	k := c.inFlight[e.Parent]
	if k == nil || k.toStart == 0 {
		return 0
	}
	if k.flags&driver.Spans != 0 && k.seen.IsZero() {
		k.seen, k.origin = time.Now(), e.Timer
	}
	k.toStart--
	k.running++
	k.startLocked()
	handle := c.plugin.newHandle() | WantsStop
	c.plugin.channels[handle] = channel{call: k, id: e.Channel, timer: e.Timer}
	return handle
}

// endChannelLocked ends a channel, and with the last one its call. The timer is nil if not known.
func (p *Plugin) endChannelLocked(handle Handle, timer *uint64) {
	ch, open := p.channels[handle]
	if !open {
		return
	}
	delete(p.channels, handle)
	k := ch.call
	if k.flags&driver.Spans != 0 {
		k.whole = ch.addSpanLocked(timer)
	}
	c := k.comm
	k.running--
	switch {
	case k.running > 0:
	case k.toStart == 0:
		// Kernels run in order, so the channels that earlier kernels still lack will never come.
		c.lackingChannels = slices.DeleteFunc(c.lackingChannels, func(earlier *call) bool {
			if earlier.running == 0 && earlier.handle < k.handle && earlier.group != k.group {
				earlier.finishChannelsLocked()
			}
			return earlier == k || earlier.over
		})
		k.finishChannelsLocked()
	case k.p2p && !slices.Contains(c.lackingChannels, k):
		// NCCL includes a channel in the count even if it gets no bytes, and then never starts it.
		c.lackingChannels = append(c.lackingChannels, k)
	}
}

// finishChannelsLocked finishes a call whose channels have all ended. If the GPU timed them, it
// counts the busy time itself, because only here can overlaps with other calls be seen.
func (k *call) finishChannelsLocked() {
	counted := k.flags&driver.Spans != 0 && !k.untimed
	if counted && !k.over {
		steps := k.operation.extendBusyLocked(k.origin+uint64(k.first), k.origin+uint64(k.last))
		k.operation.Busy += time.Duration(float64(steps) * k.comm.tick)
	}
	k.finishLocked(k.whole, counted)
}

// extendBusyLocked merges a stretch of the GPU's timer into the latest one in which the operation
// was busy. It returns how many steps that adds, so that calls which overlap count only once.
func (o *operation) extendBusyLocked(from, to uint64) uint64 {
	if from > o.busyTo || to < o.busyFrom {
		o.busyFrom, o.busyTo = from, to
		return to - from
	}
	before := o.busyTo - o.busyFrom
	o.busyFrom, o.busyTo = min(o.busyFrom, from), max(o.busyTo, to)
	return o.busyTo - o.busyFrom - before
}

// addSpanLocked adds a channel that has ended to the trace, and returns its call's time so far.
func (ch channel) addSpanLocked(timer *uint64) timing {
	const track = "kernel channels"
	k := ch.call
	k.untimed = k.untimed || timer == nil || *timer < ch.timer || k.comm.tick == 0
	if k.untimed {
		return timing{track: track, start: k.seen, duration: time.Since(k.seen), estimated: true}
	}
	between := func(track string, from, to int64) timing {
		steps := func(n int64) time.Duration { return time.Duration(float64(n) * k.comm.tick) }
		return timing{track: track, start: k.seen.Add(steps(from)), duration: steps(to - from)}
	}
	from, to := int64(ch.timer-k.origin), int64(*timer-k.origin)
	k.first, k.last = min(k.first, from), max(k.last, to)
	span := between("channel "+strconv.Itoa(ch.id), from, to).span(k.operation.Name, 0)
	span.Sequence = &k.sequence
	k.comm.addSpanLocked(span)
	return between(track, k.first, k.last)
}
