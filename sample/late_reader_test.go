package sample_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/core/account"
	"github.com/wavecount/wavecount/internal/core/claim"
	"github.com/wavecount/wavecount/internal/core/worker"
	"github.com/wavecount/wavecount/sample"
)

// pausedSampler is a device and its stream. Each poll takes its sample at once, and then waits for
// the test before it returns that sample.
type pausedSampler struct {
	driver.Device // only Info is called

	mu     sync.Mutex // covers the fields below
	clock  driver.Timestamp
	total  uint64
	resume chan struct{} // nil while polls do not wait
}

func (*pausedSampler) Info() driver.DeviceInfo     { return driver.DeviceInfo{} }
func (*pausedSampler) Close(context.Context) error { return nil }

func (s *pausedSampler) Sample(context.Context, []driver.Counter) (driver.SampleStream, error) {
	return s, nil
}

func (s *pausedSampler) Now() (driver.Timestamp, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock++
	return s.clock, nil
}

func (s *pausedSampler) Poll(_ context.Context, dst []uint64) (driver.Timestamp, error) {
	s.mu.Lock()
	dst[0] = s.total
	stamp, resume := s.clock, s.resume
	s.mu.Unlock()
	if resume != nil {
		<-resume
	}
	return stamp, nil
}

// A reader that arrives while a round is under way cannot share it, because that round's sample may
// be older than a kernel that has finished since.
func TestALateReaderGetsASampleOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, device := t.Context(), new(pausedSampler)
		monitor := sample.New(device, claim.Settings{Workers: worker.NewGroup(func(err error) { t.Error(err) })})
		defer func() { assert.NoError(t, monitor.Close(ctx, ctx)) }()
		a, err := monitor.Open(ctx, []driver.Counter{"waves"})
		require.NoError(t, err)

		resume := make(chan struct{})
		device.mu.Lock()
		device.resume = resume
		device.mu.Unlock()
		early := a.Cut(account.Read)
		synctest.Wait() // The early reader's round has taken its sample.

		device.mu.Lock()
		device.total = 7 // A kernel finishes.
		device.mu.Unlock()
		late := a.Cut(account.Read)
		resume <- struct{}{}
		require.NoError(t, a.Wait(ctx, early))
		synctest.Wait()
		assert.False(t, a.Reached(late), "the early reader's sample is too old")

		close(resume)
		require.NoError(t, a.Wait(ctx, late))
		sums := make([]uint64, 1)
		require.NoError(t, a.Sums(sums))
		assert.Equal(t, []uint64{7}, sums)
	})
}
