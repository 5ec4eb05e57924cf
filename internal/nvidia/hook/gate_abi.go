//go:build linux && amd64

package hook

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/counters/driver"
)

// The word of a gate. Its low half is what Close sleeps on.
const (
	inFlightMask = 1<<bypassBit - 1
	bypassBit    = 30
	openBit      = 31
	ownerShift   = 32
)

// The high half of a call's correlation data tells the stub what to do at the
// call's exit. For tagInFlight, the low half is the gate's offset in the table.
const (
	tagInFlight = 0x77630001
	tagFollow   = 0x77630002
)

const (
	callbackIDs = 1024
	maxGates    = 256
	streamBits  = 10
	streamHash  = 0x61c8864680b583eb
)

// stubAddress is the C function in stub_amd64.s.
var stubAddress uintptr

// table is what the stub reads. It is a global, so it never moves.
type table struct {
	gates    [maxGates]Gate
	used     atomic.Uint32 // how many gates the stub searches
	slowPath uintptr
	launches [callbackIDs]uint8 // see stubCode
	// streams remembers which streams belong to which context, each as the two
	// handles XORed. A launch runs in its stream's context, which need not be
	// the current one, so the stub passes only a pair that it finds here.
	streams [1 << streamBits]atomic.Uintptr
}

var shared table

func streamSlot(stream uintptr) *atomic.Uintptr {
	return &shared.streams[stream*streamHash>>(64-streamBits)]
}

// What the stub knows of a callback id. Any other value is streamBias more than
// the offset of the stream in a launch's parameters.
const (
	stubNoLaunch = iota
	stubNoStream
	stubStreamInConfig
	streamBias = 8
)

func (e entry) stubCode() uint8 {
	switch {
	case !e.isLaunch():
		return stubNoLaunch
	case e.kind == kindKernelEx:
		return stubStreamInConfig
	case e.streamAt == noStream:
		return stubNoStream
	default:
		return uint8(e.streamAt + streamBias)
	}
}

func sharedAddress() uintptr { return uintptr(unsafe.Pointer(&shared)) }

// Gate controls the launches of one context. While it is closed they go to the
// device's Listener. The caller serializes calls to its methods.
type Gate struct {
	word    atomic.Uint64
	context atomic.Uintptr
	_       [48]byte // a cache line each
}

func (g *Gate) set(state uint64) {
	for {
		old := g.word.Load()
		if g.word.CompareAndSwap(old, old&inFlightMask|state) {
			return
		}
	}
}

// Open lets the launches of one thread through, or of all if owner is 0.
func (g *Gate) Open(owner driver.ThreadID) { g.set(uint64(owner)<<ownerShift | 1<<openBit) }

// Bypass lets every launch through unseen, until Hub.EndBypass.
func (g *Gate) Bypass() { g.set(1 << bypassBit) }

// Shut sends the next launches to the Listener, and does not wait.
func (g *Gate) Shut() { g.set(0) }

// Close shuts the gate and waits until the launch calls that it let through
// have returned, so that their work is all in the device's queues.
func (g *Gate) Close() {
	const futexWaitPrivate = 128
	g.Shut()
	for {
		low := uint32(g.word.Load())
		if low&inFlightMask == 0 {
			return
		}
		// However the wait ends, the word says whether to go on.
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&g.word)), futexWaitPrivate, uintptr(low), 0, 0, 0)
	}
}

// join counts a launch as in flight, and returns the tag with which the stub
// counts it out.
func (g *Gate) join() uint64 {
	g.word.Add(1)
	return tagInFlight<<32 | uint64(uintptr(unsafe.Pointer(g))-sharedAddress())
}
