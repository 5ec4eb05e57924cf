//go:build linux && amd64

package dl

import (
	"runtime"
	"sync"
)

// pinners holds every Pinner that is in use.
var pinners sync.Map

// NewPinner returns a Pinner and the function that unpins it. The runtime ends
// the program if it collects a Pinner that still pins, so this one stays
// reachable, and an owner that is abandoned merely leaks.
func NewPinner() (pinner *runtime.Pinner, unpin func()) {
	pinner = new(runtime.Pinner)
	pinners.Store(pinner, nil)
	return pinner, func() {
		pinner.Unpin()
		pinners.Delete(pinner)
	}
}
