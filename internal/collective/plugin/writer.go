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
)

const (
	// longWait is how long a call must have waited before the record says so. A job that is killed
	// before the watchdog's timeout then still shows where it was stuck.
	longWait = time.Second
	// On a slow file system the writer rests restPerWrite times as long as it has just spent
	// writing, but no longer than longestRest.
	restPerWrite = 10
	longestRest  = 5 * time.Second
)

// keepWriting is the writer. It keeps the records on disk up to date, and warns of calls that have
// stalled. It sleeps while nothing has changed and no call is in flight.
func (p *Plugin) keepWriting(ctx context.Context) {
	for ctx.Err() == nil {
		busy, warnings := p.waitForWork(ctx)
		began := time.Now()
		for _, c := range busy {
			p.Report(c.write())
		}
		for _, warning := range warnings {
			p.print(warning)
		}
		select {
		case <-time.After(max(p.settings.period, min(restPerWrite*time.Since(began), longestRest))):
		case <-ctx.Done():
		}
	}
}

// waitForWork waits until some communicators have changed or have calls to watch, and returns them.
// It also returns a warning for each call that has just stalled.
func (p *Plugin) waitForWork(ctx context.Context) (busy []*comm, warnings []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.changed.WaitLocked(ctx, &p.mu, func() bool { // if ctx ends, there is just no work
		for _, c := range p.comms {
			watched := p.settings.flags&driver.Progress != 0 && len(c.inFlight) > 0
			if watched && c.checkWaitLocked() {
				warnings = append(warnings, fmt.Sprintf("rank %d of communicator %s has waited %v for %s sequence %d; to compare the ranks, run: wavecount report %s",
					c.record.Rank, c.record.Communicator, p.settings.timeout, c.record.Wait.Operation, c.record.Wait.Sequence, p.settings.dir))
			}
			if watched || c.dirty {
				busy = append(busy, c)
			}
		}
		return len(busy) > 0
	})
	return busy, warnings
}

// checkWaitLocked shows the oldest call in flight to the watchdog, and puts a long wait for it in
// the record. It returns true when the call is first found to have stalled.
func (c *comm) checkWaitLocked() bool {
	if c.oldest == nil || c.oldest.over {
		c.oldest = nil
		for _, k := range c.inFlight {
			if c.oldest == nil || k.handle < c.oldest.handle {
				c.oldest = k
			}
		}
	}
	k := c.oldest
	waited, stalled := c.stalls.Observe(uint64(k.handle))
	if c.waiting != k {
		if !stalled && waited < longWait {
			return false
		}
		c.waiting, c.record.Wait = k, &collective.Wait{Operation: k.operation.Name, Sequence: k.sequence, Peer: k.peerIfAny()}
	}
	wait := c.record.Wait
	justStalled := stalled && !wait.TimedOut
	// The record is rewritten when the wait has grown by a tenth, so ever less often in a hang.
	if justStalled || waited > wait.Duration+wait.Duration/10 {
		wait.Duration, wait.TimedOut, c.dirty = waited, stalled, true
		wait.Peers = k.peersInFlightLocked()
	}
	return justStalled
}

// peersInFlightLocked returns the ranks that a send or a receive may be waiting for. They are the
// peers of all the unfinished sends and receives that run in the same kernel.
func (k *call) peersInFlightLocked() (peers []int) {
	if !k.p2p || k.group == 0 {
		return nil
	}
	for _, other := range k.comm.inFlight {
		if other.group == k.group && other.p2p && other.peer != k.comm.record.Rank {
			peers = append(peers, other.peer)
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// snapshot returns a copy of the record, and takes away the spans that are not yet written. It
// returns nil if nothing has changed since the last snapshot.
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
	spans, c.trace, c.spareTrace, c.dirty = c.trace, c.spareTrace, nil, false
	return &r, spans
}

// write brings the communicator's files up to date.
func (c *comm) write() error {
	p := c.plugin
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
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
	// The buffer is reused, because growing a new one would copy it repeatedly with the mutex held.
	if len(spans) > 0 {
		c.spareTrace = spans[:0]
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
