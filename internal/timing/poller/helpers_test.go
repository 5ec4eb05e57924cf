package poller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/internal/timing/gpuevent"
	"github.com/wavecount/wavecount/internal/timing/gpuevent/eventtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

// rig is a poller, a device, and an observer that keeps the results.
type rig struct {
	*Poller
	t      *testing.T
	device *eventtest.Device

	mu      sync.Mutex // covers started and results
	started int
	results []Result
}

func newRig(t *testing.T, config Config) *rig {
	config.Interval = cmp.Or(config.Interval, 100*time.Microsecond)
	config.Capacity = cmp.Or(config.Capacity, DefaultCapacity)
	r := &rig{t: t, device: eventtest.New(t), Poller: New(config)}
	t.Cleanup(func() {
		_ = r.Shutdown(expired()) // some tests leave losses behind
		require.Zero(t, r.Stats().Pending)
	})
	return r
}

func expired() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (r *rig) Started() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started++
}

func (r *rig) Done(result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = append(r.results, result)
}

func (r *rig) done() []Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.results)
}

func (r *rig) names() (names []string) {
	for _, result := range r.done() {
		names = append(names, result.Name)
	}
	return names
}

func (r *rig) attach(q gpuevent.Queue) *Stream {
	s, err := r.Attach(q)
	require.NoError(r.t, err)
	return s
}

func (r *rig) spec(name string, parent Span) Spec {
	return Spec{Flags: driver.Spans, Name: name, Parent: parent, Observer: r}
}

func (r *rig) begin(s *Stream, name string, parent Span) Span {
	span, err := s.Begin(r.spec(name, parent))
	require.NoError(r.t, err)
	return span
}

// whole begins and ends a span.
func (r *rig) whole(s *Stream, name string, parent Span) Span {
	span := r.begin(s, name, parent)
	require.NoError(r.t, span.End())
	return span
}

func (r *rig) flush() { require.NoError(r.t, r.Flush(r.t.Context())) }

func (r *rig) until(what string, condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, time.Minute, ms, what)
}

func (r *rig) sleeping() bool {
	r.Poller.mu.Lock()
	defer r.Poller.mu.Unlock()
	return r.newWork != worker.Cond{} // a Cond is zero unless somebody waits on it
}

func (r *rig) pollCount() uint64 {
	r.Poller.mu.Lock()
	defer r.Poller.mu.Unlock()
	return r.polls
}

// caughtUp returns when the poller has seen all that happened before the call.
func (r *rig) caughtUp() {
	from := r.pollCount()
	r.until("two polls", func() bool { return r.pollCount() >= from+2 || r.sleeping() })
}

// block holds the next driver call of one kind until release.
func (r *rig) block(kind string) (entered <-chan struct{}, release func()) {
	in, out := make(chan struct{}), make(chan struct{})
	first := make(chan struct{}, 1)
	r.device.SetHook(func(call string) error {
		if call == kind {
			select {
			case first <- struct{}{}:
				close(in)
				<-out
			default:
			}
		}
		return nil
	})
	return in, func() { close(out) }
}

func (r *rig) failCalls(kind string, err error) {
	r.device.SetHook(func(call string) error {
		if call == kind {
			return err
		}
		return nil
	})
}
