//go:build linux && amd64

package sdk

import (
	"errors"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/core/capture"
)

// waits are the calls through which a program mostly learns of a device fault. The SDK
// has no report of one, and the faulting kernel just never completes.
var waits = map[int32]string{
	hipDeviceSynchronize:    "hipDeviceSynchronize",
	hipEventSynchronize:     "hipEventSynchronize",
	hipMemcpy:               "hipMemcpy",
	hipStreamSynchronize:    "hipStreamSynchronize",
	hipStreamSynchronizeSpt: "hipStreamSynchronize",
}

var tracedCalls = []int32{
	hipDeviceSynchronize, hipEventSynchronize, hipMemcpy, hipStreamSynchronize, hipStreamSynchronizeSpt,
	hipStreamBeginCapture, hipStreamBeginCaptureSpt, hipStreamBeginCaptureToGraph,
	hipStreamEndCapture, hipStreamEndCaptureSpt, hipStreamDestroy,
}

// The handles that stand for a default stream, besides null.
const (
	streamLegacy    = 1
	streamPerThread = 2
)

func captureID(operation int32, stream, thread uint64) capture.ID {
	perThreadDefault := operation == hipStreamBeginCaptureSpt || operation == hipStreamEndCaptureSpt
	if stream == streamPerThread || perThreadDefault && stream <= streamLegacy {
		return capture.ID{Backend: "rocm", Stream: streamPerThread, Scope: thread}
	}
	return capture.ID{Backend: "rocm", Stream: stream}
}

// hipTraced runs on the program's thread, around one of tracedCalls. The SDK
// keeps *state from the entry to the exit.
func (t *Tool) hipTraced(operation, phase int32, thread uint64, call *hipCall, state *uint64) {
	id := captureID(operation, call.Stream, thread)
	begins := operation == hipStreamBeginCapture || operation == hipStreamBeginCaptureSpt || operation == hipStreamBeginCaptureToGraph
	if phase == phaseEnter {
		if *state = 0; begins && capture.Begin(id) {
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
		// These three refuse the call, and leave the capture open.
		if code != hip.InvalidValue && code != hip.StreamCaptureUnmatched && code != hip.StreamCaptureWrongThread {
			capture.End(id)
		}
	case code.Fault() != "":
		t.fail(&driver.Error{Kind: driver.ErrDeviceFault, Call: waits[operation], Code: int(code), Status: code.Fault(), Remedy: faultRemedy})
	}
}

const faultRemedy = "HIP does not recover from this, so mend the kernel and restart the program"

// LookForFault asks HIP about a fault that no traced call has shown, since the
// program met it in another call or not at all. It returns Err. It asks nothing
// during a capture, or of a nil HIP.
func (t *Tool) LookForFault(h *hip.API) error {
	if h != nil && t.Err() == nil && capture.Enter() {
		err := h.StickyError()
		capture.Leave()
		if fault, ok := errors.AsType[*driver.Error](err); ok {
			fault.Kind, fault.Remedy = driver.ErrDeviceFault, faultRemedy
			t.fail(fault)
		}
	}
	return t.Err()
}
