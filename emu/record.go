package emu

import (
	"errors"
	"time"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// Fate is what becomes of a kernel's record in intercept mode.
type Fate int

const (
	// Deliver sends the record after the kernel has finished, from another goroutine. It is the
	// default.
	Deliver Fate = iota
	// DeliverOnFlush keeps the record until a read asks the driver to flush. The flush then sends
	// the record from another goroutine, and returns without waiting for it to arrive.
	DeliverOnFlush
	// Double sends the record twice.
	Double
	// Hold keeps the record for [Device.TakeHeld].
	Hold
	// Drop never sends the record.
	Drop
	// Fail reports that the record is corrupt.
	Fail
)

var errCorrupt = errors.New("emu was told to fail the record")

// Record is the counts of one finished kernel, on their way to the library.
type Record struct {
	// Kernel is the kernel's name.
	Kernel string

	dispatch   *dispatch
	counts     counts
	start, end time.Time
}

// Deliver hands the record to the library before it returns. A test may call it in any order, more
// than once, and after the library has closed.
func (r Record) Deliver() {
	if r.dispatch == nil {
		return
	}
	values := make([]uint64, len(r.dispatch.columns))
	for i, column := range r.dispatch.columns {
		values[i] = r.counts[column]
	}
	r.dispatch.interception.sink.Deliver(r.dispatch.ticket, driver.Record{Values: values, Start: r.start, End: r.end})
}

// records holds the records that have not been delivered yet.
type records struct {
	fate            func(Record) Fate
	held, unflushed []Record
	outbox          []Record // waiting for deliverAll
	delivering      bool     // whether a goroutine is running deliverAll
}

// SetFate makes f decide the fate of each later record. If f is nil, all are delivered. Each stream
// calls f before it signals a kernel's completion, so several calls may run at once.
func (d *Device) SetFate(f func(Record) Fate) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records.fate = f
}

// TakeHeld returns the records that have been held since it was last called, oldest first. Once a
// Synchronize has waited for a kernel, its held record is among them.
func (d *Device) TakeHeld() []Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := d.records.held
	d.records.held = nil
	return held
}

// finish announces a kernel's completion, and then gives its record the fate that decide picks.
func (d *Device) finish(r Record, decide func(Record) Fate) {
	fate := Deliver
	if decide != nil {
		defer worker.Recover("the fate function", d.Fault)
		fate = decide(r)
	}
	sink, ticket := r.dispatch.interception.sink, r.dispatch.ticket

	d.mu.Lock()
	defer d.mu.Unlock()
	sink.Mark(ticket, driver.Finished)
	switch fate {
	case DeliverOnFlush:
		d.records.unflushed = append(d.records.unflushed, r)
	case Double:
		d.sendLocked(r, r)
	case Hold:
		d.records.held = append(d.records.held, r)
	case Drop:
	case Fail:
		sink.Lose(ticket, errCorrupt)
	default:
		d.sendLocked(r)
	}
}

// sendLocked queues records for delivery from another goroutine, which it starts if need be.
func (d *Device) sendLocked(batch ...Record) {
	d.records.outbox = append(d.records.outbox, batch...)
	if len(batch) > 0 && !d.records.delivering {
		d.records.delivering = true
		go d.deliverAll()
	}
}

func (d *Device) deliverAll() {
	var batch []Record
	for {
		d.mu.Lock()
		batch, d.records.outbox = d.records.outbox, batch[:0]
		if len(batch) == 0 {
			d.records.outbox, d.records.delivering = nil, false
			d.mu.Unlock()
			return
		}
		d.mu.Unlock()
		for _, r := range batch {
			r.Deliver()
		}
	}
}
