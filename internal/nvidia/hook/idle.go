//go:build linux && amd64

package hook

import "errors"

// The callbacks of cuCtxSynchronize and of its second version.
const (
	synchronizeID   = 17
	synchronizeV2ID = 800
)

// WhenIdle has f run once, on the program's thread, when the program has next
// waited for all of its work itself. Closing a range then waits for nothing, so
// it cannot hold a launch that a running kernel needs. That is known only of a
// program that launches in a single context.
func (h *Hub) WhenIdle(f func()) error {
	h.subscriptionMu.Lock()
	defer h.subscriptionMu.Unlock()
	if h.watchers == 0 {
		return errors.New("nothing is watching CUDA's calls")
	}
	h.idle.Store(&f)
	_ = h.subscriber.Enable(true, domainDriver, synchronizeV2ID) // CUDA 12 lacks it
	return h.subscriber.Enable(true, domainDriver, synchronizeID)
}

// synchronizeCall shuts the gate as the wait begins. If it is still shut at the
// end, no other thread has launched meanwhile.
func (h *Hub) synchronizeCall(id uint32, data *callbackData) {
	gate := &shared.gates[0]
	quiet := h.idle.Load() != nil && shared.used.Load() == 1 && gate.context.Load() == data.context
	if id == synchronizeV2ID {
		named := data.word(0)
		quiet = quiet && (named == 0 || named == data.context)
	}
	if data.callbackSite == siteEnter {
		if *data.correlationData = 0; quiet {
			if gate.Shut(); gate.word.Load() == 0 {
				*data.correlationData = tagFollow << 32
			}
		}
		return
	}
	if quiet && *data.correlationData == tagFollow<<32 && *data.functionReturnValue == 0 && gate.word.Load() == 0 {
		if f := h.idle.Swap(nil); f != nil {
			(*f)()
		}
	}
}
