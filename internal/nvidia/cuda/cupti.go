//go:build linux && amd64

package cuda

import (
	"sync"

	"github.com/wavecount/wavecount/internal/nvidia/cuptiapi"
	"github.com/wavecount/wavecount/internal/nvidia/hook"
)

var (
	hubMu sync.Mutex // covers cupti and hub
	cupti *cuptiapi.Library
	hub   *hook.Hub
)

// CUPTI loads the CUPTI that suits the driver, and returns it with the hub
// through which the whole process shares CUPTI's one subscription.
func (a *API) CUPTI() (*cuptiapi.Library, *hook.Hub, error) {
	hubMu.Lock()
	defer hubMu.Unlock()
	if hub == nil {
		lib, err := cuptiapi.Find(a.Version)
		if err != nil {
			return nil, nil, err
		}
		cupti, hub = lib, hook.New(lib, a)
	}
	return cupti, hub, nil
}

func sharedHub() (*hook.Hub, error) {
	api, err := Load()
	if err != nil {
		return nil, err
	}
	_, hub, err := api.CUPTI()
	return hub, err
}

// WatchCaptures keeps package capture up to date with the process's CUDA graph
// captures until release is called. It counts nothing and costs a launch
// nothing. It cannot see a capture that began earlier, and returns ErrBusy if
// another tool holds CUPTI's subscription.
func WatchCaptures() (release func() error, err error) {
	hub, err := sharedHub()
	if err != nil {
		return nil, err
	}
	return hub.Watch()
}

// BeforeFirstLaunch has f run once, when the program is about to launch its
// first kernel or begin its first capture, and holds all such calls until f
// returns. It is safe inside cuInit, where opening the driver is not; f runs
// with CUDA initialized, a context made and none of the driver's locks held.
func BeforeFirstLaunch(f func()) error {
	hub, err := sharedHub()
	if err != nil {
		return err
	}
	return hub.BeforeFirstLaunch(f)
}

// WhenIdle has f run once, when the program has next waited for all of its work
// itself, so that a Read cannot disturb it. Something must be counting.
func WhenIdle(f func()) error {
	hub, err := sharedHub()
	if err != nil {
		return err
	}
	return hub.WhenIdle(f)
}
