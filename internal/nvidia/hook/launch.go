//go:build linux && amd64

package hook

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/dl"
)

// Launch is a call that is about to put work on the device. It is valid only
// during Listener.Launch.
type Launch struct {
	Context uintptr // in which it will run
	Gate    *Gate
	Thread  driver.ThreadID

	hub   *Hub
	entry entry
	data  *callbackData
}

// Stream returns the launch's stream, as the plain entry points name it.
func (l *Launch) Stream() uintptr { return l.entry.stream(l.data) }

// Graph reports whether the launch replays a graph.
func (l *Launch) Graph() bool { return l.entry.kind == kindGraph }

// Correlation returns CUPTI's number for the call.
func (l *Launch) Correlation() uint32 { return l.data.correlationId }

// Symbol returns the kernel's mangled name or, for other work, the name of the
// driver function.
func (l *Launch) Symbol() string {
	if l.entry.kind <= kindOldKernel && l.data.symbolName != nil {
		return dl.GoString(l.data.symbolName)
	}
	return l.entry.name
}

// Join counts the launch as in flight at its gate until its call returns.
func (l *Launch) Join() { *l.data.correlationData = l.Gate.join() }

// Follow has f run on this thread when the launch call is about to return. A
// launch is joined or followed, not both.
func (l *Launch) Follow(f func()) {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	l.hub.followers[l.Thread] = f
	*l.data.correlationData = tagFollow << 32
}

// driverCall is the slow path of the driver API's callbacks.
func (h *Hub) driverCall(id uint32, data *callbackData) {
	e, known := entries[id]
	caller := thread.ID()
	h.mu.Lock()
	exempt, prelude := h.exempt[caller] > 0, h.prelude
	h.mu.Unlock()
	if !exempt && (id == synchronizeID || id == synchronizeV2ID) {
		h.synchronizeCall(id, data)
	}
	if !known || exempt {
		return
	}
	entering := data.callbackSite == siteEnter
	if prelude != nil && entering && e.kind != kindEndCapture {
		_ = h.Exempt(func() error { prelude(); return nil })
	}
	switch {
	case !e.isLaunch():
		h.captureCall(e, data, caller)
	case entering:
		h.launchEntering(&Launch{Context: data.context, Thread: caller, hub: h, entry: e, data: data})
	default:
		*data.correlationData = 0
		h.mu.Lock()
		follower := h.followers[caller]
		delete(h.followers, caller)
		h.mu.Unlock()
		if follower != nil {
			follower()
		}
	}
}

func (h *Hub) launchEntering(l *Launch) {
	stream := l.Stream()
	if captured, err := h.cuda.Capturing(stream); err == nil && captured {
		return
	}
	if stream > perThreadStream {
		if owner, err := h.cuda.ContextOf(stream); err == nil && owner != 0 {
			l.Context = owner
			streamSlot(stream).Store(stream ^ owner)
		}
	}
	if l.Context == 0 {
		return // the launch fails
	}
	device, err := h.cuda.DeviceOf(l.Context)
	if err != nil {
		return // the context is dead, so the launch fails too
	}
	l.Gate = h.Gate(l.Context)
	h.mu.Lock()
	listener := h.listeners[device]
	if listener == nil {
		l.Gate.Bypass()
	}
	h.mu.Unlock()
	if listener != nil {
		listener.Launch(l)
	}
}
