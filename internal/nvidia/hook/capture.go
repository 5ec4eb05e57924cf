//go:build linux && amd64

package hook

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/thread"
)

// captureCall handles the entry or the exit of a call that begins or ends a capture.
func (h *Hub) captureCall(e entry, data *callbackData, caller driver.ThreadID) {
	stream := e.stream(data)
	id := capture.ID{Backend: "cuda", Stream: uint64(stream)}
	if stream == perThreadStream {
		id.Stream, id.Scope = uint64(data.context), uint64(caller) // each thread has one in each context
	}
	end := func() { h.endCaptures(func(open capture.ID, _ uintptr) bool { return open == id }) }

	if data.callbackSite == siteEnter {
		// By the exit of cuStreamDestroy, the handle may be another stream's. So
		// what the exit has to do is settled now.
		var follow bool
		if e.kind == kindBeginCapture {
			follow = h.beginCapture(id, data.context)
		} else {
			follow = h.onRecord(id)
			streamSlot(stream).Store(0)
		}
		if *data.correlationData = 0; follow {
			*data.correlationData = tagFollow << 32
		}
		return
	}
	switch failed := *data.functionReturnValue != 0; {
	case *data.correlationData != tagFollow<<32:
	case e.kind == kindBeginCapture:
		if failed {
			end()
		}
	case !failed:
		end()
	default:
		// Some failures end the capture and some leave it open.
		if open, err := h.cuda.Capturing(stream); err != nil || !open {
			end()
		}
	}
}

func (h *Hub) onRecord(id capture.ID) bool {
	h.captureMu.Lock()
	defer h.captureMu.Unlock()
	_, known := h.captures[id]
	return known
}

// AwaitRecord returns once package capture has every capture that the listeners
// have heard of. They hear first, so that the watchdog still runs while they
// wait for kernels. Do not call it under a listener's lock.
func (h *Hub) AwaitRecord() {
	h.captureMu.Lock()
	defer h.captureMu.Unlock()
}

// beginCapture returns false if the capture was already on record.
func (h *Hub) beginCapture(id capture.ID, context uintptr) bool {
	h.captureMu.Lock()
	defer h.captureMu.Unlock()
	if _, known := h.captures[id]; known {
		return false
	}
	if len(h.captures) == 0 {
		current := -1
		if context != 0 {
			if device, err := h.cuda.DeviceOf(context); err == nil {
				current = device
			}
		}
		for device, l := range h.allListeners() {
			if device == current {
				l.BeforeCapture(context)
			} else {
				l.BeforeCapture(0)
			}
		}
	}
	h.captures[id] = context
	capture.Begin(id)
	return true
}

func (h *Hub) endCaptures(match func(id capture.ID, context uintptr) bool) {
	h.captureMu.Lock()
	defer h.captureMu.Unlock()
	for id, context := range h.captures {
		if !match(id, context) {
			continue
		}
		// Listeners hear first, so that whoever waits for the record to clear
		// finds them ready.
		if delete(h.captures, id); len(h.captures) == 0 {
			for _, l := range h.allListeners() {
				l.AfterCapture()
			}
		}
		capture.End(id)
	}
}

func (h *Hub) contextEnding(context uintptr) {
	h.mu.Lock()
	exempt := h.exempt[thread.ID()] > 0
	h.mu.Unlock()
	if !exempt {
		h.endCaptures(func(_ capture.ID, owner uintptr) bool { return owner == context })
		for _, l := range h.allListeners() {
			l.ContextEnding(context)
		}
	}
	h.freeGates(func(owner uintptr) bool { return owner == context })
}
