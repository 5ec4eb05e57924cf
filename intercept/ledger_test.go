package intercept

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/claim"
	"github.com/wavecount/wavecount/internal/core/watchdog"
	"github.com/wavecount/wavecount/internal/core/worker"
)

// The ledger's behaviour as users see it is tested in package counters. These
// tests are of what only a driver can see.

var one = []driver.Counter{"n"}

// fake is a device on which each launch counts 1. With ranges, launches join an
// open range until Synchronize closes it, as on NVIDIA.
type fake struct {
	driver.Device
	ranges     bool
	configured func() // if set, runs at the end of Configure
	refusal    error  // what Synchronize returns, with the range left open

	mu       sync.Mutex
	sink     driver.Sink
	layout   *driver.Layout
	open     driver.Ticket
	launches [1]uint64
}

func (f *fake) Info() driver.DeviceInfo    { return driver.DeviceInfo{Ranges: f.ranges} }
func (*fake) Check([]driver.Counter) error { return nil }
func (*fake) Flush(context.Context) error  { return nil }
func (*fake) Close(context.Context) error  { return nil }

func (f *fake) Intercept(_ context.Context, sink driver.Sink) (driver.Interception, error) {
	f.sink = sink
	return f, nil
}

func (f *fake) Configure(_ context.Context, layout *driver.Layout) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.layout = layout
	if f.configured != nil {
		f.configured()
	}
	return nil
}

func (f *fake) Synchronize(context.Context, driver.Ticket) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusal != nil {
		return f.refusal
	}
	f.sink.Deliver(f.open, driver.Record{Values: f.launches[:]})
	f.open, f.launches[0] = 0, 0
	return nil
}

func (f *fake) join() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == 0 {
		f.open = f.sink.Begin(driver.Launch{Layout: f.layout, Stage: driver.Held, Thread: 1})
	}
	f.launches[0]++
}

var oneValue = []uint64{1}

func (f *fake) dispatch(thread driver.ThreadID) {
	ticket := f.sink.Begin(driver.Launch{Layout: f.layout, Thread: thread})
	f.sink.Mark(ticket, driver.Finished)
	f.sink.Deliver(ticket, driver.Record{Values: oneValue})
}

func newLedger(tb testing.TB, device driver.Device) *Ledger {
	workers := worker.NewGroup(func(err error) { tb.Error(err) })
	l := New(device, claim.Settings{
		Name: "fake", Workers: workers, Watchdog: watchdog.DefaultTimeout, LostAfter: watchdog.DefaultLostAfter,
		PendingError: func(_ string, _ int, _ []account.Dispatch, cause error) error { return cause },
	})
	tb.Cleanup(func() {
		ctx := context.Background()
		assert.NoError(tb, l.Close(ctx, ctx))
		assert.NoError(tb, workers.Join(ctx))
	})
	return l
}

func open(tb testing.TB, l *Ledger, thread driver.ThreadID, rows account.Rows) account.Account {
	tb.Helper()
	a, err := l.Open(tb.Context(), one, thread, rows)
	require.NoError(tb, err)
	return a
}

func read(tb testing.TB, a account.Account) uint64 {
	tb.Helper()
	var sums [1]uint64
	require.NoError(tb, a.Wait(tb.Context(), a.Cut(account.Read)))
	require.NoError(tb, a.Sums(sums[:]))
	return sums[0]
}

func TestAnEpochNeverBeginsInsideARange(t *testing.T) {
	device := &fake{ranges: true}
	l := newLedger(t, device)
	first := open(t, l, 0, nil)
	device.join()

	second := open(t, l, 0, nil)
	device.join()
	assert.EqualValues(t, 1, read(t, second))

	device.join()
	require.NoError(t, second.Wait(t.Context(), second.Cut(account.Reset)))
	second.Commit(nil)
	device.join()
	assert.EqualValues(t, 1, read(t, second))
	assert.EqualValues(t, 4, read(t, first))
}

func TestARangeLostDuringStartFailsTheStart(t *testing.T) {
	device := &fake{ranges: true}
	device.configured = func() { device.sink.Lose(device.sink.Begin(driver.Launch{Layout: device.layout}), nil) }
	_, err := newLedger(t, device).Open(t.Context(), one, 0, nil)
	require.ErrorIs(t, err, driver.ErrLost)
}

func TestARangeThatCannotBeClosedFailsTheDevice(t *testing.T) {
	device := &fake{ranges: true, refusal: errors.New("the vendor said no")}
	l := newLedger(t, device)
	a := open(t, l, 0, nil)
	device.join()
	require.ErrorIs(t, a.Wait(t.Context(), a.Cut(account.Read)), device.refusal)
	_, err := l.Open(t.Context(), one, 0, nil)
	require.ErrorIs(t, err, device.refusal, "a new set would miss the launches that join the dead range")
}

func TestAnOpenRangeIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := &fake{ranges: true}
		l := newLedger(t, device)
		a := open(t, l, 0, nil)
		device.join()
		<-time.After(24 * time.Hour)
		assert.EqualValues(t, 1, read(t, a))
	})
}

func TestTheWatchdogSleepsWhileNothingIsOutstanding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := new(fake)
		l := newLedger(t, device)
		armed := func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.stalls.Timer.ArmedLocked() || l.losses.ArmedLocked()
		}
		open(t, l, 0, nil)
		assert.False(t, armed())
		device.dispatch(1)
		assert.True(t, armed())
		<-time.After(watchdog.DefaultTimeout / watchdog.ChecksPerTimeout)
		synctest.Wait()
		assert.False(t, armed(), "the first check that finds nothing is the last")
	})
}

// spy notes the work that rows cause.
type spy struct {
	stacks   bool
	selected int
	rows     []account.Row
}

func (s *spy) Stacks() bool        { return s.stacks }
func (s *spy) Add(row account.Row) { s.rows = append(s.rows, row) }

func (s *spy) Select(string) uint64 {
	s.selected++
	return 1
}

// A flag that is never set would pass a test of the "off" case alone, so each case checks both the
// flag and the work that it causes.
func TestFlagsSwitchTheirWorkAndNoOther(t *testing.T) {
	for _, scoped := range []driver.Flags{0, driver.Threads} {
		for _, detail := range []driver.Flags{0, driver.Rows, driver.Rows | driver.Stacks} {
			want := driver.Counting | scoped | detail
			t.Run(fmt.Sprintf("%04b", want), func(t *testing.T) {
				device, watcher := new(fake), &spy{stacks: want&driver.Stacks != 0}
				l := newLedger(t, device)
				base := open(t, l, 0, nil)
				var thread driver.ThreadID
				var rows account.Rows
				if scoped != 0 {
					thread = 7
				}
				if detail != 0 {
					rows = watcher
				}
				a := open(t, l, thread, rows)
				require.Equal(t, want, device.sink.Flags())

				device.dispatch(7)
				assert.EqualValues(t, 1, read(t, a))
				assert.Equal(t, scoped != 0, len(l.byThread) == 1)
				require.Equal(t, detail != 0, len(watcher.rows) == 1)
				if detail != 0 {
					assert.Equal(t, want&driver.Stacks != 0, len(watcher.rows[0].Stack) > 0)
				} else {
					assert.Zero(t, testing.AllocsPerRun(100, func() { device.dispatch(7) }))
				}

				require.NoError(t, a.Close(t.Context(), false))
				require.Equal(t, driver.Counting, device.sink.Flags())
				selected := watcher.selected
				assert.Zero(t, testing.AllocsPerRun(100, func() { device.dispatch(7) }))
				assert.Equal(t, selected, watcher.selected)

				require.NoError(t, base.Close(t.Context(), false))
				require.Zero(t, device.sink.Flags())
				l.mu.Lock() // with nothing on, a launch does not even take the lock
				defer l.mu.Unlock()
				assert.Zero(t, device.sink.Begin(driver.Launch{Layout: device.layout}))
			})
		}
	}
}

func TestAStragglerHoldsOnlyItsOwnMemory(t *testing.T) {
	device := new(fake)
	l := newLedger(t, device)
	a := open(t, l, 0, nil)
	straggler := device.sink.Begin(driver.Launch{Layout: device.layout})
	for range 10 * recentSlots {
		device.dispatch(1)
	}
	assert.Len(t, l.tickets.stragglers, 1)
	assert.Equal(t, 1, l.tickets.spares)
	device.sink.Deliver(straggler+recentSlots, driver.Record{Values: oneValue}) // it has the same slot, and came back long ago
	assert.Equal(t, 1, a.Pending())
	device.sink.Deliver(straggler, driver.Record{Values: oneValue})
	assert.EqualValues(t, 10*recentSlots+1, read(t, a))
}

// BenchmarkDispatch times Begin, Mark and Deliver against a mutex's lock and
// unlock, in alternating batches, so that the ratio holds on a noisy machine.
func BenchmarkDispatch(b *testing.B) {
	const batch = 1000
	device := new(fake)
	open(b, newLedger(b, device), 0, nil)
	var mu sync.Mutex
	var ledger, mutex time.Duration
	b.ReportAllocs()
	for b.Loop() {
		begin := time.Now()
		for range batch {
			device.dispatch(1)
		}
		middle := time.Now()
		for range batch {
			mu.Lock()
			mu.Unlock() //nolint:staticcheck // the empty section is what the ledger is compared with
		}
		ledger, mutex = ledger+middle.Sub(begin), mutex+time.Since(middle)
	}
	b.ReportMetric(float64(ledger)/float64(b.N*batch), "ns/op")
	b.ReportMetric(float64(ledger)/float64(mutex), "mutexes/op")
}

// BenchmarkReadAfterHistory times an idle read after much has happened, against
// one after 1,000 dispatches, in alternating batches.
func BenchmarkReadAfterHistory(b *testing.B) {
	prepare := func(b *testing.B, dispatches, threads int) account.Account {
		device := new(fake)
		l := newLedger(b, device)
		a := open(b, l, 0, nil)
		for range dispatches {
			device.dispatch(1)
		}
		for id := range driver.ThreadID(threads) {
			own := open(b, l, id+2, nil)
			device.dispatch(id + 2)
			require.NoError(b, own.Close(b.Context(), false))
		}
		return a
	}
	for _, history := range []struct{ dispatches, threads int }{{10_000_000, 0}, {1000, 1000}} {
		b.Run(fmt.Sprintf("dispatches=%d/threads=%d", history.dispatches, history.threads), func(b *testing.B) {
			const batch = 1000
			accounts := [2]account.Account{prepare(b, 1000, 0), prepare(b, history.dispatches, history.threads)}
			var spent [2]time.Duration
			sums := make([]uint64, 1)
			for b.Loop() {
				for i, a := range accounts {
					begin := time.Now()
					for range batch {
						if !a.Current(sums) {
							b.Fatal("the read failed")
						}
					}
					spent[i] += time.Since(begin)
				}
			}
			b.ReportMetric(float64(spent[1])/float64(b.N*batch), "ns/op")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "of-fresh")
		})
	}
}
