package plugin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/atomicfile"
	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/core/watchdog"
)

const (
	// longWait is when a wait goes on record, so that a job which is killed
	// before the watchdog's timeout still says where it stood.
	longWait = time.Second
	// On a slow file system the writer rests this many times as long as it
	// wrote, but no longer than longestRest.
	restPerWrite = 10
	longestRest  = 5 * time.Second
)

// keepWriting keeps the records on disk fresh, and is the watchdog. It sleeps
// while nothing has changed and nothing is in flight.
func (p *Plugin) keepWriting(ctx context.Context) {
	for ctx.Err() == nil {
		changed, alarms, idle := p.survey()
		var rest <-chan time.Time
		if !idle {
			began := time.Now()
			for _, c := range changed {
				p.Report(c.write())
			}
			for _, alarm := range alarms {
				p.say(alarm)
			}
			rest = time.After(max(p.settings.period, min(restPerWrite*time.Since(began), longestRest)))
		}
		select {
		case <-rest:
		case <-p.wake:
		case <-ctx.Done():
		}
	}
}

func (p *Plugin) survey() (changed []*comm, alarms []string, idle bool) {
	progress, now := p.settings.flags&driver.Progress != 0, watchdog.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	idle = true
	for _, c := range p.comms {
		if progress && len(c.flight) > 0 {
			idle = false
			if c.watch(now) {
				alarms = append(alarms, fmt.Sprintf("rank %d of communicator %s has waited %v for %s sequence %d; to compare the ranks, run: wavecount report %s",
					c.record.Rank, c.record.Communicator, p.settings.timeout, c.record.Wait.Operation, c.record.Wait.Sequence, p.settings.dir))
			}
		}
		if c.dirty {
			changed, idle = append(changed, c), false
		}
	}
	p.asleep = idle
	return changed, alarms, idle
}

// watch times the oldest call in flight, and reports whether it has just passed
// the timeout. A long queue that moves is no stall. It needs the mutex.
func (c *comm) watch(now time.Duration) bool {
	if c.oldest == nil || c.oldest.over {
		c.oldest, c.since = nil, now
		for _, k := range c.flight {
			if c.oldest == nil || k.handle < c.oldest.handle {
				c.oldest = k
			}
		}
	}
	k, waited, timeout := c.oldest, now-c.since, c.plugin.settings.timeout
	late := timeout > 0 && waited >= timeout
	if c.waiting != k {
		if !late && waited < longWait {
			return false
		}
		c.waiting, c.record.Wait = k, &collective.Wait{Operation: k.operation.Name, Sequence: k.sequence, Peer: k.peerIfAny()}
	}
	wait := c.record.Wait
	alarm := late && !wait.TimedOut
	// A long hang is rewritten less and less often.
	if alarm || waited > wait.Duration+wait.Duration/10 {
		wait.Duration, wait.TimedOut, c.dirty = waited, late, true
		wait.Peers = k.peersInFlight()
	}
	return alarm
}

// peersInFlight returns the other ranks of the unfinished sends and receives in
// the kernel of a send or a receive. It needs the mutex.
func (k *call) peersInFlight() (peers []int) {
	if !k.p2p || k.group == 0 {
		return nil
	}
	for _, other := range k.comm.flight {
		if other.group == k.group && other.p2p && other.peer != k.comm.record.Rank {
			peers = append(peers, other.peer)
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// snapshot copies what has changed, and takes the spans.
func (c *comm) snapshot() (_ *collective.Rank, spans []collective.Span) {
	p := c.plugin
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.dirty {
		return nil, nil
	}
	r := c.record
	r.Written, r.Problems = time.Now(), slices.Clone(p.problems)
	if r.Wait != nil {
		r.Wait = new(*r.Wait)
	}
	for _, name := range slices.Sorted(maps.Keys(c.operations)) {
		o := c.operations[name].Operation
		o.Latency.Buckets = maps.Clone(o.Latency.Buckets)
		if o.Progress != nil {
			o.Progress = new(*o.Progress)
		}
		r.Operations = append(r.Operations, o)
	}
	spans, c.trace, c.spare, c.dirty = c.trace, c.spare, nil, false
	return &r, spans
}

// write brings the communicator's files up to date.
func (c *comm) write() error {
	p := c.plugin
	p.writing.Lock()
	defer p.writing.Unlock()
	r, spans := c.snapshot()
	if r == nil {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(r.Path), 0o777)
	if err == nil {
		err = appendSpans(r.Path+collective.SpansSuffix, spans)
	}
	clear(spans)
	p.mu.Lock()
	if err != nil {
		r.OmittedSpans += uint64(len(spans))
		c.record.OmittedSpans += uint64(len(spans))
	}
	// Growing a new buffer would copy it under the mutex, again and again.
	if len(spans) > 0 {
		c.spare = spans[:0]
	}
	p.mu.Unlock()
	err = cmp.Or(err, atomicfile.Write(r.Path+collective.RecordSuffix, func(w io.Writer) error { return json.NewEncoder(w).Encode(r) }))
	if err != nil {
		return fmt.Errorf("collectives are not being saved: %w; set %s to a folder that can be written", err, collective.DirVariable)
	}
	return nil
}

func appendSpans(path string, spans []collective.Span) error {
	if len(spans) == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	encoder := json.NewEncoder(buffer)
	for i := 0; i < len(spans) && err == nil; i++ {
		err = encoder.Encode(&spans[i])
	}
	return cmp.Or(err, buffer.Flush(), file.Close())
}
