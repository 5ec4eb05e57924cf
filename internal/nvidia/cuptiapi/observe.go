//go:build linux && amd64

package cuptiapi

import (
	"sync"
	"sync/atomic"
	"time"
)

// Call is one finished call into CUPTI.
type Call struct {
	Name         string
	Began, Ended time.Time
}

type journal struct {
	mu    sync.Mutex // covers calls
	calls []Call
}

var observed atomic.Pointer[journal]

// Observe returns the CUPTI calls that the process began and ended while f ran,
// in the order that they ended. A CPU profile cannot stand in for it, since it
// misses the time spent waiting. One Observe may run at a time.
func Observe(f func()) []Call {
	j := &journal{}
	observed.Store(j)
	defer observed.Store(nil)
	f()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.calls[:len(j.calls):len(j.calls)]
}

func (j *journal) add(name string, began time.Time) {
	call := Call{Name: name, Began: began, Ended: time.Now()}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.calls = append(j.calls, call)
}
