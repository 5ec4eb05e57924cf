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

// call is one collective, send or receive, from when it is enqueued until it
// finishes or is given up. All its methods need the plugin's mutex.
type call struct {
	comm      *comm
	operation *operation
	handle    Handle
	group     Handle // which the calls of one kernel share
	flags     driver.Flags
	sequence  uint64
	bytes     uint64
	peer      int
	p2p       bool

	algorithm, protocol string

	started, over bool

	// The rest is for a call that is followed through its kernel channels.
	unbegun, running int
	seen             time.Time // when the first channel was seen to begin
	origin           uint64    // the timer then
	first, last      int64     // the earliest and latest timers, from the origin
	untimed          bool      // a channel lacked a timer
	whole            *timing   // of the channels that have ended
}

// timing is when something ran, and on which track of the trace.
type timing struct {
	track     string
	start     time.Time
	duration  time.Duration
	estimated bool
}

func (t timing) span(name string, bytes uint64) collective.Span {
	return collective.Span{Name: name, Track: t.track, Start: t.start.UnixNano(), Duration: t.duration, Bytes: bytes, Estimated: t.estimated}
}

// enqueue counts a call. It returns nil for one that does not run or cannot be
// followed.
func (c *comm) enqueue(name string, e *Event, flags driver.Flags) *call {
	o := c.operation(cmp.Or(name, "unnamed"))
	c.touch()
	if e.Parent.captured() && c.isCapture(e) {
		o.Captured++
		return nil
	}
	size := sizeOf(e.Datatype)
	k := &call{comm: c, operation: o, handle: c.plugin.newHandle(), group: e.Group, flags: flags, sequence: e.Sequence, bytes: e.Count * size * o.parts}
	if e.Type == P2p {
		k.p2p, k.peer, k.sequence = true, e.Peer, o.Calls
	} else if e.Parent.captured() && c.mask&KernelCh == 0 {
		// Such a replay comes with the number of the next call that is no replay.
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
	if len(c.flight) == maxFlight {
		k.lose()
		return nil
	}
	c.flight[k.handle] = k
	return k
}

// isCapture tells a graph's capture from its replays. The calls of a graph are
// announced either once, on the capturing thread, or at each replay, on one of
// the runtime's, under the parent that they had then. It needs the mutex.
func (c *comm) isCapture(e *Event) bool {
	_, open := c.plugin.capturing[e.Parent.apiGroup()]
	// A non-blocking communicator launches after its API group has stopped.
	return open || e.Type == CeColl || c.plugin.groups[e.Group].afterCapture
}

// startCall chooses how a Coll or P2p event's end will be seen.
func (c *comm) startCall(e *Event, flags driver.Flags) Handle {
	k := c.enqueue(e.Func, e, flags)
	if k == nil {
		return 0
	}
	// The group claims its launch even for a call that will not need it, or a
	// later group would take that launch for its own.
	var b *batch
	if c.mask&KernelLaunch != 0 && !e.Parent.captured() {
		b = c.batchOf(e)
	}
	toSelf := k.p2p && k.peer == c.record.Rank // a plain copy, which no channel reports
	switch {
	case c.mask&KernelCh != 0 && e.Channels > 0 && !toSelf:
		k.unbegun = e.Channels
	case b != nil:
		b.add(k)
	default:
		k.leave()
	}
	return k.handle
}

func (k *call) start() {
	if k.flags&driver.Progress != 0 && !k.started && !k.over {
		k.started = true
		k.operation.Progress.Started.Add(k.sequence)
		k.comm.touch()
	}
}

// end returns false if the call was over already.
func (k *call) end() bool {
	if k.over {
		return false
	}
	k.over = true
	delete(k.comm.flight, k.handle)
	k.comm.touch()
	return true
}

// leave ends a call that gives no sign of its end.
func (k *call) leave() {
	if k.end() && k.flags&driver.Progress != 0 {
		k.operation.Progress.Unobserved++
	}
}

// lose ends a call whose end should have been seen.
func (k *call) lose() {
	if !k.over {
		k.operation.Lost++
		k.leave()
	}
}

// finish books a call that ran. If shared, its operation has counted the time.
func (k *call) finish(t timing, shared bool) {
	if k.start(); !k.end() {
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
	if !shared {
		o.Busy += t.duration
	}
	span := t.span(o.Name, k.bytes)
	span.Sequence, span.Peer, span.Algorithm, span.Protocol = &k.sequence, k.peerIfAny(), k.algorithm, k.protocol
	c.addSpan(span)
}

func (k *call) peerIfAny() *int {
	if k.p2p {
		return &k.peer
	}
	return nil
}

// channel is one block's share of a call.
type channel struct {
	call  *call
	id    int
	timer uint64
}

// startChannel needs the mutex.
func (c *comm) startChannel(e *Event) Handle {
	k := c.flight[e.Parent]
	if k == nil || k.unbegun == 0 {
		return 0
	}
	if k.flags&driver.Spans != 0 && k.seen.IsZero() {
		k.seen, k.origin = time.Now(), e.Timer
	}
	k.unbegun--
	k.running++
	k.start()
	handle := c.plugin.newHandle() | WantsStop
	c.plugin.channels[handle] = channel{call: k, id: e.Channel, timer: e.Timer}
	return handle
}

// endChannel takes a nil timer if the library gave none. It needs the mutex.
func (p *Plugin) endChannel(handle Handle, timer *uint64) {
	ch, open := p.channels[handle]
	if !open {
		return
	}
	delete(p.channels, handle)
	k := ch.call
	if k.flags&driver.Spans != 0 {
		k.whole = new(ch.time(timer))
	}
	c := k.comm
	switch k.running--; {
	case k.running > 0:
	case k.unbegun == 0:
		c.short = slices.DeleteFunc(c.short, func(earlier *call) bool {
			if earlier.running == 0 && earlier.handle < k.handle && earlier.group != k.group {
				earlier.finishChannels()
			}
			return earlier == k || earlier.over
		})
		k.finishChannels()
	case k.p2p && !slices.Contains(c.short, k):
		// A channel whose share of the bytes is empty is announced and never
		// reported. The end of a later kernel shows that it will not come.
		c.short = append(c.short, k)
	}
}

func (k *call) finishChannels() {
	// The calls of one kernel run side by side.
	counted := k.flags&driver.Spans != 0 && !k.untimed
	if counted && !k.over {
		steps := k.operation.cover(k.origin+uint64(k.first), k.origin+uint64(k.last))
		k.operation.Busy += time.Duration(float64(steps) * k.comm.tick)
	}
	var whole timing
	if k.whole != nil {
		whole = *k.whole
	}
	k.finish(whole, counted)
}

// cover adds a stretch of the GPU's timer to the operation's latest, and returns
// how many of its steps are new.
func (o *operation) cover(from, to uint64) uint64 {
	if from > o.to || to < o.from {
		o.from, o.to = from, to
		return to - from
	}
	before := o.to - o.from
	o.from, o.to = min(o.from, from), max(o.to, to)
	return o.to - o.from - before
}

// time adds the channel's span, and returns its call's time so far.
func (ch channel) time(timer *uint64) timing {
	const track = "kernel channels"
	k := ch.call
	if k.untimed = k.untimed || timer == nil || *timer < ch.timer || k.comm.tick == 0; k.untimed {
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
	k.comm.addSpan(span)
	return between(track, k.first, k.last)
}
