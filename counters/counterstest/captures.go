package counterstest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/multi"
)

// testCaptures captures and replays graphs on one thread while another reads without pause. Every
// capture overlaps a whole read, and many begin in the middle of one.
func testCaptures(c *check) {
	set, stream, beside := c.start(), c.stream(), c.stream()
	captures := times(500)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()

	var l load
	var reads, refused atomic.Int64
	ended := make(chan struct{}) // tells a waiting capture that a read has ended
	reader := func() error {
		for ctx.Err() == nil {
			_, err := c.readWithinBounds(&l, set.Read, 0)
			if c.RefusesInCapture && errors.Is(err, counters.ErrCaptureActive) {
				refused.Add(1)
			} else if err != nil {
				return err
			}
			reads.Add(1)
			select {
			case ended <- struct{}{}:
			default:
			}
		}
		return nil
	}
	run := func(start func() error, s Stream) error {
		l.launched.Add(1)
		if err := multi.Join(start(), s.Synchronize()); err != nil {
			return err
		}
		l.finished.Add(1)
		return nil
	}
	cycle := func(i int) error {
		graph, err := stream.Capture(func() error {
			err := stream.Launch()
			if err == nil && i%4 == 3 { // a kernel that runs during the capture, on another stream
				err = run(beside.Launch, beside)
			}
			for range 2 { // the first read may have begun before the capture
				select {
				case <-ended:
				case <-ctx.Done():
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		if err := multi.Join(run(graph.Launch, stream), graph.Close()); err != nil || i%2 == 0 {
			return err
		}
		values, err := set.Read(c.ctx)
		if want := l.finished.Load() * c.waves; err == nil && values[0].Uint64() != want {
			err = fmt.Errorf("read %d waves after it, want %d", values[0].Uint64(), want)
		}
		return err
	}
	require.NoError(c.t, multi.Each(2, func(role int) error {
		defer cancel()
		if role == 0 {
			return reader()
		}
		for i := 0; i < captures && ctx.Err() == nil; i++ {
			if err := cycle(i); err != nil {
				return fmt.Errorf("capture %d: %w", i, err)
			}
		}
		return c.ctx.Err()
	}))
	c.exactly(captures + captures/4)(set.Stop(c.ctx))
	c.t.Logf("0 of %d captures broke, beside %d reads, of which %d were refused", captures, reads.Load(), refused.Load())
}

func testStopInCapture(c *check) {
	set, stream := c.start(), c.stream()
	c.launch(stream, 1)
	var read, stopped []counters.Value
	var readErr, stopErr error
	graph, err := stream.Capture(func() error {
		err := multi.Join(stream.Launch(), stream.Launch(), stream.Launch())
		onNewThread(func() {
			read, readErr = set.Read(c.ctx)
			stopped, stopErr = set.Stop(c.ctx)
		})
		return err
	})
	require.NoError(c.t, err, "the capture must stay valid")
	c.exactly(1)(read, readErr) // nothing has run since the capture began
	c.exactly(1)(stopped, stopErr)
	assert.Equal(c.t, counters.Stopped, set.State())

	require.NoError(c.t, set.Start(c.ctx))
	require.NoError(c.t, multi.Join(graph.Launch(), graph.Launch(), stream.Synchronize(), graph.Close()))
	c.exactly(6)(set.Stop(c.ctx))
}
