//go:build linux && amd64

package hook

import (
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/dl"
)

// Launch is a CUDA call that is about to run kernels. It is valid only during [Listener.Launch].
type Launch struct {
	Context uintptr // the context in which the kernels will run
	Gate    *Gate
	Thread  driver.ThreadID

	hub   *Hub
	entry entry
	data  *callbackData
}

// Stream returns the handle of the launch's stream.
func (l *Launch) Stream() uintptr { return l.entry.stream(l.data) }

// Graph reports whether the launch replays a graph.
func (l *Launch) Graph() bool { return l.entry.kind == kindGraph }

// Correlation returns the number by which CUPTI identifies the call.
func (l *Launch) Correlation() uint32 { return l.data.correlationId }

// Symbol returns the kernel's mangled name. For other work it returns the CUDA function's name.
func (l *Launch) Symbol() string {
	if l.entry.kind <= kindOldKernel && l.data.symbolName != nil {
		return dl.GoString(l.data.symbolName)
	}
	return l.entry.name
}

// MarkInFlight makes [Gate.Close] wait until the launch call has returned.
func (l *Launch) MarkInFlight() { *l.data.correlationData = l.Gate.enter() }

// OnReturn arranges for f to run on this thread just before the launch call returns. A launch can
// use either this or [Launch.MarkInFlight], but not both.
func (l *Launch) OnReturn(f func()) {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	l.hub.onReturn[l.Thread] = f
	*l.data.correlationData = tagSlowExit << 32
}

// driverCall is the slow path. It handles the entry or the exit of any watched CUDA call.
func (h *Hub) driverCall(id uint32, data *callbackData) {
	e, known := entries[id]
	caller := thread.ID()
	h.mu.Lock()
	exempt, beforeFirst := h.exempt[caller] > 0, h.beforeFirst
	h.mu.Unlock()
	if !exempt && (id == synchronizeID || id == synchronizeV2ID) {
		h.synchronizeCall(id, data)
	}
	if !known || exempt {
		return
	}
	entering := data.callbackSite == siteEnter
	if beforeFirst != nil && entering && e.kind != kindEndCapture {
		_ = h.Exempt(func() error { beforeFirst(); return nil })
	}
	switch {
	case !e.isLaunch():
		h.captureCall(e, data, caller)
	case entering:
		h.launchEntering(&Launch{Context: data.context, Thread: caller, hub: h, entry: e, data: data})
	default:
		*data.correlationData = 0
		h.mu.Lock()
		onReturn := h.onReturn[caller]
		delete(h.onReturn, caller)
		h.mu.Unlock()
		if onReturn != nil {
			onReturn()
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
		return // There is no context, so CUDA will refuse the launch.
	}
	device, err := h.cuda.DeviceOf(l.Context)
	if err != nil {
		return // The context is unusable, so CUDA will refuse the launch too.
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
