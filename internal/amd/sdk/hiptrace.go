//go:build linux && amd64

package sdk

import (
	"errors"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/core/capture"
)

// waitCalls names the HIP calls that wait for the GPU, which is where a program usually learns of a
// device fault. Their results are our only sign of one: to the SDK, the kernel just never
// completes.
var waitCalls = map[int32]string{
	hipDeviceSynchronize:    "hipDeviceSynchronize",
	hipEventSynchronize:     "hipEventSynchronize",
	hipMemcpy:               "hipMemcpy",
	hipStreamSynchronize:    "hipStreamSynchronize",
	hipStreamSynchronizeSpt: "hipStreamSynchronize",
}

// captureCalls lists the HIP calls that begin or end a graph capture.
var captureCalls = []int32{
	hipStreamBeginCapture, hipStreamBeginCaptureSpt, hipStreamBeginCaptureToGraph,
	hipStreamEndCapture, hipStreamEndCaptureSpt, hipStreamDestroy,
}

// Besides 0, these handles stand for a default stream: the device's, and the calling thread's own.
const (
	streamLegacy    = 1
	streamPerThread = 2
)

// captureID identifies the capture on a stream. A thread's own default stream has the same handle
// in every thread, and in the variants of HIP's functions that end in _spt, the other handles mean
// it too.
func captureID(operation int32, stream, thread uint64) capture.ID {
	perThreadDefault := operation == hipStreamBeginCaptureSpt || operation == hipStreamEndCaptureSpt
	if stream == streamPerThread || perThreadDefault && stream <= streamLegacy {
		return capture.ID{Backend: "rocm", Stream: streamPerThread, Scope: thread}
	}
	return capture.ID{Backend: "rocm", Stream: stream}
}

// hipTraced runs on the program's thread, at the entry and at the exit of each of captureCalls, and
// at the exit of any of waitCalls that fails. The SDK keeps *state from an entry to its exit. It is
// 1 if the entry recorded a new capture.
func (t *Tool) hipTraced(operation, phase int32, thread uint64, call *hipCall, state *uint64) {
	id := captureID(operation, call.Stream, thread)
	begins := operation == hipStreamBeginCapture || operation == hipStreamBeginCaptureSpt || operation == hipStreamBeginCaptureToGraph
	if phase == phaseEnter {
		*state = 0
		if begins && capture.Begin(id) {
			*state = 1
		}
		return
	}

	code := hip.Code(call.result())
	switch {
	case begins:
		if code != hip.Success && *state == 1 {
			capture.End(id)
		}
	case operation == hipStreamDestroy:
		if code == hip.Success {
			capture.End(id)
		}
	case operation == hipStreamEndCapture || operation == hipStreamEndCaptureSpt:
		// With these three codes HIP refused the call, and the capture is still open.
		if code != hip.InvalidValue && code != hip.StreamCaptureUnmatched && code != hip.StreamCaptureWrongThread {
			capture.End(id)
		}
	case code.Fault() != "":
		t.faulted(&driver.Error{Kind: driver.ErrDeviceFault, Call: waitCalls[operation], Code: int(code), Status: code.Fault(), Remedy: faultRemedy})
	}
}

// faulted ends counting after a fault. What was counted before it is passed on first, since Stop
// returns those values with the error.
func (t *Tool) faulted(err error) {
	if t.tracker != nil {
		t.tracker.drain()
	}
	t.fail(err)
}

const faultRemedy = "HIP does not recover from this, so mend the kernel and restart the program"

// LookForFault asks HIP whether there has been a device fault that no traced call has shown, and
// then returns [Tool.Err]. It does not ask if h is nil or a capture is open.
func (t *Tool) LookForFault(h *hip.API) error {
	if h != nil && t.Err() == nil && capture.Enter() {
		err := h.StickyError()
		capture.Leave()
		if fault, ok := errors.AsType[*driver.Error](err); ok {
			fault.Kind, fault.Remedy = driver.ErrDeviceFault, faultRemedy
			t.faulted(fault)
		}
	}
	return t.Err()
}
