//go:build linux && amd64

package hook

import (
	"fmt"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/core/thread"
	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
)

// Driver is what the hub asks of CUDA, always on a callback's own thread.
type Driver interface {
	DeviceOf(context uintptr) (int, error)
	ContextOf(stream uintptr) (uintptr, error)
	Capturing(stream uintptr) (bool, error)
}

// Listener counts one device. The program's threads call it, and wait for it.
type Listener interface {
	// Launch is called before a launch that the stub did not let through. Its
	// gate is closed, or its stream is new. A captured launch is left out.
	Launch(l *Launch)
	// BeforeCapture is called before the first of overlapping captures begins,
	// with the capturing context if it is on this device, and otherwise 0.
	BeforeCapture(context uintptr)
	// InCapture is called instead if the listener arrives during a capture.
	InCapture()
	// AfterCapture is called when the last of them has ended.
	AfterCapture()
	// ContextEnding is called before a context, of any device, is destroyed.
	ContextEnding(context uintptr)
	// Fail is told of a panic in a callback.
	Fail(err error)
}

// Hub is the subscription. A process has at most one.
//
// Its locks are taken in the order declared. A Listener's own lock comes after
// captureMu and before mu.
type Hub struct {
	lib  *cuptiapi.Library
	cuda Driver

	// subscriptionMu covers the next three fields. No callback takes it, in
	// case CUPTI waits for callbacks while it changes a subscription.
	subscriptionMu sync.Mutex
	subscriber     *cuptiapi.Subscriber
	watchers       int // users of the subscription
	launchWatchers int // those of them who need the launch callbacks

	// captureMu covers captures, and is held while listeners hear of them.
	captureMu sync.Mutex
	captures  map[capture.ID]uintptr // the context of each open capture

	mu        sync.Mutex // covers the rest, and the assignment of gates
	listeners map[int]Listener
	exempt    map[driver.ThreadID]int
	followers map[driver.ThreadID]func()
	prelude   func()

	idle atomic.Pointer[func()] // see WhenIdle
}

// New makes the process's hub. It subscribes only when someone needs it to.
func New(lib *cuptiapi.Library, cuda Driver) *Hub {
	h := &Hub{
		lib: lib, cuda: cuda,
		captures:  map[capture.ID]uintptr{},
		listeners: map[int]Listener{},
		exempt:    map[driver.ThreadID]int{},
		followers: map[driver.ThreadID]func(){},
	}
	shared.slowPath = h.newCallback()
	for id, e := range entries {
		shared.launches[id] = e.stubCode()
	}
	return h
}

// Watch keeps the record of captures until release, which may be called twice.
func (h *Hub) Watch() (release func() error, err error) { return h.subscribe(false) }

// BeforeFirstLaunch has f run once, before the next launch or capture, and
// holds all of those until it returns. The subscription then lasts for good.
func (h *Hub) BeforeFirstLaunch(f func()) error {
	h.mu.Lock()
	h.prelude = sync.OnceFunc(f)
	h.mu.Unlock()
	_, err := h.subscribe(true)
	if err != nil {
		h.mu.Lock()
		h.prelude = nil
		h.mu.Unlock()
	}
	h.EndBypass()
	return err
}

// Attach sends a device's launches to l until detach. If a capture is open, l
// hears of it at once. Close the listener's gate before detaching it.
func (h *Hub) Attach(device int, l Listener) (detach func() error, err error) {
	release, err := h.subscribe(true)
	if err != nil {
		return nil, err
	}
	if !h.claim(device, l) {
		_ = release() // the other listener holds the subscription, so this makes no call
		return nil, &driver.Error{
			Kind: driver.ErrBusy, Detail: fmt.Sprintf("another Library of this process counts on CUDA device %d", device),
			Remedy: "share one Library, or close the other",
		}
	}
	return sync.OnceValue(func() error {
		h.mu.Lock()
		delete(h.listeners, device)
		h.mu.Unlock()
		return release()
	}), nil
}

func (h *Hub) claim(device int, l Listener) bool {
	h.captureMu.Lock()
	defer h.captureMu.Unlock()
	h.mu.Lock()
	_, taken := h.listeners[device]
	if !taken {
		h.listeners[device] = l
	}
	h.mu.Unlock()
	if !taken && len(h.captures) > 0 {
		l.InCapture()
	}
	return !taken
}

func (h *Hub) subscribe(launches bool) (release func() error, err error) {
	h.subscriptionMu.Lock()
	defer h.subscriptionMu.Unlock()
	if h.watchers == 0 {
		if h.subscriber, err = h.lib.Subscribe(stubAddress, sharedAddress()); err != nil {
			return nil, err
		}
		if err = h.subscriber.Enable(true, domainResource, contextDestroyStarting); err == nil {
			err = h.enable(true, false)
		}
	}
	h.watchers++
	if launches {
		if h.launchWatchers++; h.launchWatchers == 1 && err == nil {
			err = h.enable(true, true)
		}
	}
	if err != nil {
		_ = h.unsubscribe(launches) // err is the cause of whatever fails here
		return nil, err
	}
	return sync.OnceValue(func() error {
		h.subscriptionMu.Lock()
		defer h.subscriptionMu.Unlock()
		return h.unsubscribe(launches)
	}), nil
}

func (h *Hub) unsubscribe(launches bool) error {
	if launches {
		h.launchWatchers--
	}
	if h.watchers--; h.watchers > 0 {
		if launches && h.launchWatchers == 0 {
			return h.enable(false, true)
		}
		return nil
	}
	err := h.subscriber.Close()
	// Nothing will tell of the end of these captures and contexts.
	h.endCaptures(func(capture.ID, uintptr) bool { return true })
	h.freeGates(func(uintptr) bool { return true })
	return err
}

// enable switches the launch callbacks, or the capture callbacks.
func (h *Hub) enable(on, launches bool) error {
	for id, e := range entries {
		if e.isLaunch() != launches {
			continue
		}
		if err := h.subscriber.Enable(on, domainDriver, id); err != nil && id < firstOptionalID {
			return err
		}
	}
	return nil
}

// Exempt runs f on one thread, and ignores the callbacks that f causes there.
// A listener makes its CUPTI calls in it, so that it never waits for itself.
func (h *Hub) Exempt(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	id := thread.ID()
	h.mu.Lock()
	h.exempt[id]++
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.exempt[id]--; h.exempt[id] == 0 {
			delete(h.exempt, id)
		}
	}()
	return f()
}

// Gate returns the gate of a context, which starts out closed.
func (h *Hub) Gate(context uintptr) *Gate {
	h.mu.Lock()
	defer h.mu.Unlock()
	used := int(shared.used.Load())
	free := used
	for i := range used {
		switch shared.gates[i].context.Load() {
		case context:
			return &shared.gates[i]
		case 0:
			free = min(free, i)
		}
	}
	if free == maxGates-1 {
		// The stub never finds the last gate, so any number of contexts can
		// share it, each launch by way of the listener.
		return &shared.gates[free]
	}
	shared.gates[free].Shut()
	shared.gates[free].context.Store(context)
	shared.used.Store(uint32(max(used, free+1)))
	return &shared.gates[free]
}

func (h *Hub) freeGates(match func(context uintptr) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range shared.streams {
		shared.streams[i].Store(0)
	}
	for i := range shared.used.Load() {
		if g := &shared.gates[i]; match(g.context.Load()) {
			g.context.Store(0)
		}
	}
}

// EndBypass closes every gate that is bypassed.
func (h *Hub) EndBypass() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range shared.used.Load() {
		shared.gates[i].word.And(^uint64(1 << bypassBit))
	}
}

func (h *Hub) allListeners() map[int]Listener {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.listeners)
}

func (h *Hub) fail(err error) {
	for _, l := range h.allListeners() {
		l.Fail(err)
	}
}
