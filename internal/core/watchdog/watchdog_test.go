package watchdog

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/core/capture"
)

func TestOnlyAnItemThatStaysTheOldestStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Watchdog{Timeout: time.Minute}
		for _, step := range []struct {
			after   time.Duration
			oldest  uint64
			waited  time.Duration
			stalled bool
		}{
			{0, 1, 0, false},
			{59 * time.Second, 1, 59 * time.Second, false},
			{time.Second, 2, 0, false},
			{time.Minute, 2, time.Minute, true},
			{time.Hour, 0, 0, false},
			{time.Hour, 2, 0, false},
		} {
			<-time.After(step.after)
			waited, stalled := w.Observe(step.oldest)
			assert.Equal(t, step.waited, waited, "%+v", step)
			assert.Equal(t, step.stalled, stalled, "%+v", step)
		}
	})
}

// queue is an owner of a watchdog with a timer.
type queue struct {
	mu     sync.Mutex
	stalls Watchdog
	oldest uint64
	found  chan error
}

func newQueue(timeout time.Duration) *queue {
	q := &queue{found: make(chan error, 1)}
	check := func() error {
		if _, stalled := q.stalls.Observe(q.oldest); !stalled {
			return nil
		}
		q.oldest = 0
		return errors.New("stalled")
	}
	q.stalls = Watchdog{Timeout: timeout, Timer: NewTimer(&q.mu, check, func(err error) { q.found <- err })}
	return q
}

// set changes the oldest item, and reports whether the timer is armed afterwards.
func (q *queue) set(oldest uint64) (armed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.oldest = oldest
	q.stalls.Observe(oldest)
	return q.stalls.Timer.ArmedLocked()
}

func TestTheTimerReportsAStallOnTimeAndThenStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(time.Minute)
		q.set(1)
		<-time.After(time.Second) // so that the timeout runs out between two regular checks
		begin := time.Now()
		q.set(2)
		require.Error(t, <-q.found)
		assert.Equal(t, time.Minute, time.Since(begin))

		<-time.After(time.Minute)
		assert.False(t, q.set(0))
	})
}

func TestTimeInACaptureDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(time.Minute)
		begin := time.Now()
		q.set(1)
		capture.Begin(capture.ID{})
		<-time.After(time.Hour)
		capture.End(capture.ID{})
		require.Error(t, <-q.found)
		assert.Equal(t, time.Hour+time.Minute, time.Since(begin))
	})
}

func TestATimeoutOfZeroTurnsTheWatchdogOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(0)
		q.stalls.Wake()
		assert.False(t, q.set(1))
		<-time.After(time.Hour)
		waited, stalled := q.stalls.Observe(1)
		assert.Equal(t, time.Hour, waited)
		assert.False(t, stalled)
	})
}
