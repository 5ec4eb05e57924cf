package intercept

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
)

// batching is a device that takes tickets only when it is told to catch up.
type batching struct {
	fake
	unreported []driver.Launch
	tickets    []driver.Ticket
}

func (b *batching) Intercept(_ context.Context, sink driver.Sink) (driver.Interception, error) {
	b.sink = sink
	return b, nil
}

func (b *batching) CatchUp() {
	for _, launch := range b.unreported {
		launch.Layout = b.layout
		b.tickets = append(b.tickets, b.sink.Begin(launch))
	}
	b.unreported = nil
}

func (b *batching) launch() { b.unreported = append(b.unreported, driver.Launch{Thread: 1}) }

func (b *batching) deliver(record driver.Record) {
	for _, ticket := range b.tickets {
		b.sink.Deliver(ticket, record)
	}
	b.tickets = nil
}

func sumOf(t *testing.T, a account.Account) uint64 {
	t.Helper()
	var sums [1]uint64
	require.NoError(t, a.Sums(sums[:]))
	return sums[0]
}

func TestEveryCutCoversLaunchesThatWereNotReportedYet(t *testing.T) {
	for name, covers := range map[string]func(account.Account) bool{
		"Current": func(a account.Account) bool { return !a.Current(nil) },
		"Pending": func(a account.Account) bool { return a.Pending() == 1 },
		"Read":    func(a account.Account) bool { return !a.Reached(a.Cut(account.Read)) },
		"Stop":    func(a account.Account) bool { return !a.Reached(a.Cut(account.Stop)) },
	} {
		t.Run(name, func(t *testing.T) {
			device := new(batching)
			a := open(t, newLedger(t, device), 0, nil)
			device.launch()
			assert.True(t, covers(a))
			device.deliver(driver.Record{Values: oneValue})
			assert.EqualValues(t, 1, sumOf(t, a))
		})
	}
}

func TestALaunchFromBeforeAStartKeepsItsEpochUnderANewLayout(t *testing.T) {
	device := new(batching)
	l := newLedger(t, device)
	first := open(t, l, 0, nil)
	device.launch()
	device.CatchUp()
	device.launch()
	second, err := l.Open(t.Context(), []driver.Counter{"m"}, 0, nil)
	require.NoError(t, err)

	device.CatchUp()
	device.deliver(driver.Record{Layout: device.layout, Values: []uint64{1, 10}})
	assert.EqualValues(t, 2, sumOf(t, first))
	assert.Zero(t, sumOf(t, second))
}

type keptRows []account.Row

func (*keptRows) Stacks() bool          { return true }
func (*keptRows) Select(string) uint64  { return 1 }
func (k *keptRows) Add(row account.Row) { *k = append(*k, row) }

func TestARowHasTheOriginThatTheDriverGives(t *testing.T) {
	device, rows := new(batching), new(keptRows)
	open(t, newLedger(t, device), 0, rows)
	device.unreported = []driver.Launch{{Thread: 1, Origin: &driver.Origin{Region: "earlier", Stack: []uintptr{7}}}}
	device.CatchUp()
	device.deliver(driver.Record{Values: oneValue})
	require.Len(t, *rows, 1)
	assert.Equal(t, "earlier", (*rows)[0].Region)
	assert.Equal(t, []uintptr{7}, (*rows)[0].Stack)
}

// waiting is a device whose counters cannot be taken until its context ends.
type waiting struct {
	fake
	entered, left chan struct{}
}

func (w *waiting) Intercept(ctx context.Context, _ driver.Sink) (driver.Interception, error) {
	defer close(w.left)
	close(w.entered)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestADriverStopsWaitingWhenStartGivesUp(t *testing.T) {
	device := &waiting{entered: make(chan struct{}), left: make(chan struct{})}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-device.entered
		cancel()
	}()
	_, err := newLedger(t, device).Open(ctx, one, 0, nil)
	require.ErrorIs(t, err, context.Canceled)
	<-device.left
}
