// Package thread identifies OS threads and says which region each is in.
package thread

import (
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
)

var (
	mu      sync.RWMutex // covers regions
	regions = map[driver.ThreadID]string{}
)

// SetRegion names the region that the thread's launches belong to from now on. The empty name means
// no region, and frees the thread's entry.
func SetRegion(id driver.ThreadID, name string) {
	mu.Lock()
	defer mu.Unlock()
	if name == "" {
		delete(regions, id)
	} else {
		regions[id] = name
	}
}

// Region returns what [SetRegion] last stored for the thread.
func Region(id driver.ThreadID) string {
	mu.RLock()
	defer mu.RUnlock()
	return regions[id]
}
