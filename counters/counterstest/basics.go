package counterstest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
)

func testCatalogue(c *check) {
	devices, err := c.library.Devices(c.ctx)
	require.NoError(c.t, err)
	require.NotEmpty(c.t, devices)
	device := devices[0]
	assert.Equal(c.t, c.Driver.Name(), device.Backend)
	assert.NotEmpty(c.t, device.Name)
	assert.NotEmpty(c.t, device.UUID)
	assert.Positive(c.t, device.WaveSize)

	listed := 0
	for info, err := range device.Events() {
		require.NoError(c.t, err)
		event, err := c.library.Lookup(info.Name)
		if err != nil {
			assert.NotErrorIs(c.t, err, counters.ErrUnknownEvent, "a listed event may be refused, but is known")
		} else {
			again, err := c.library.Lookup(event.Name)
			require.NoError(c.t, err)
			assert.Equal(c.t, event, again, "a canonical name resolves to itself")
		}
		listed++
		if listed == 50 {
			break
		}
	}
	assert.Greater(c.t, listed, 1)

	waves, err := c.library.Lookup("waves")
	require.NoError(c.t, err)
	assert.True(c.t, waves.Count)
	assert.True(c.t, waves.Deterministic)
	_, err = c.library.Lookup("no_such_counter")
	assert.ErrorIs(c.t, err, counters.ErrUnknownEvent)
	_, err = c.library.Lookup("waves:device=999")
	assert.ErrorIs(c.t, err, counters.ErrNoDevice)
}

func testStates(c *check) {
	set, stream := c.newSet(), c.stream()
	c.expect(set, 0)
	_, err := set.Stop(c.ctx)
	require.ErrorIs(c.t, err, counters.ErrNotRunning)

	c.launch(stream, 1) // before Start, so never counted
	require.NoError(c.t, set.Start(c.ctx))
	assert.Equal(c.t, counters.Running, set.State())
	assert.ErrorIs(c.t, set.Start(c.ctx), counters.ErrRunning)
	assert.ErrorIs(c.t, set.Remove("gpu:::waves"), counters.ErrRunning)
	c.launch(stream, 2)
	c.exactly(2)(set.Stop(c.ctx))
	assert.Equal(c.t, counters.Stopped, set.State())

	c.launch(stream, 1) // after Stop, so never counted
	c.expect(set, 2)
	require.NoError(c.t, set.Reset(c.ctx))
	c.expect(set, 0)
}

// testReadsDoNotLag guards against a fault of PAPI on AMD, which shows each kernel one read late.
func testReadsDoNotLag(c *check) {
	set, stream := c.start(), c.stream()
	c.expect(set, 0)
	rounds := times(50)
	for round := 1; round <= rounds; round++ {
		c.launch(stream, 1)
		c.expect(set, round)
		c.expect(set, round)
	}
	c.exactly(rounds)(set.Stop(c.ctx))
}

// testIdleReadsRepeat checks that counts left in a vendor's buffer are not added a second time.
func testIdleReadsRepeat(c *check) {
	set, stream := c.start(), c.stream()
	c.launch(stream, 1)
	for range 10 {
		c.expect(set, 1)
	}
	c.launch(stream, 1)
	c.expect(set, 2)
}

func testEpochs(c *check) {
	set, stream := c.start(), c.stream()
	for range times(20) {
		c.launch(stream, 1)
		require.NoError(c.t, set.Reset(c.ctx), "Reset discards work that was never read")
		c.launch(stream, 2)
		c.exactly(2)(set.Accum(c.ctx))
		c.expect(set, 0)
	}
	c.launch(stream, 1)
	c.exactly(1)(set.Stop(c.ctx))
}

func testRestart(c *check) {
	set, stream := c.newSet(), c.stream()
	for range times(20) {
		require.NoError(c.t, set.Start(c.ctx))
		c.launch(stream, 1)
		c.exactly(1)(set.Stop(c.ctx))
		c.launch(stream, 1)
	}
}

func testSeveralSets(c *check) {
	first, stream := c.start(), c.stream()
	c.launch(stream, 1)
	second := c.start()
	c.launch(stream, 2)
	c.expect(second, 2)
	require.NoError(c.t, second.Reset(c.ctx))

	// A set with other events either starts or is refused. Either way, the running sets stay exact.
	c.launch(stream, 1)
	other, err := c.library.NewEventSet("gpu:::bytes_read", "gpu:::waves")
	if err == nil {
		err = other.Start(c.ctx)
	}
	c.launch(stream, 1)
	if err == nil {
		values, err := other.Stop(c.ctx)
		require.NoError(c.t, err)
		assert.Equal(c.t, c.waves, values[1].Uint64())
	} else {
		require.ErrorIs(c.t, err, counters.ErrConflict)
		require.Equal(c.t, counters.Sampling, c.Mode, "intercept mode reconfigures at a cut: %v", err)
	}

	c.exactly(5)(first.Stop(c.ctx))
	c.launch(stream, 1)
	c.exactly(3)(second.Stop(c.ctx))
}

func testReadWaitsForLaunches(c *check) {
	set, stream := c.start(), c.stream()
	rounds := times(50)
	for round := 1; round <= rounds; round++ {
		require.NoError(c.t, stream.Launch())
		c.expect(set, round)
	}
	require.NoError(c.t, stream.Launch())
	c.exactly(rounds + 1)(set.Stop(c.ctx))
	c.launch(stream, 1) // a Stop with a kernel in flight must not hang the queue
}

func testNoThreadScope(c *check) {
	set := c.newSet()
	require.NoError(c.t, set.SetScope(counters.ThreadScope))
	require.ErrorIs(c.t, set.Start(c.ctx), counters.ErrUnsupported)
	assert.Equal(c.t, counters.Stopped, set.State())
}

func testRows(c *check) {
	const launches = 5
	set, stream := c.newSet(), c.stream()
	var rows []counters.Kernel
	require.NoError(c.t, set.RecordKernels(&counters.KernelOptions{Handle: func(k counters.Kernel) { rows = append(rows, k) }}))
	require.NoError(c.t, set.Start(c.ctx))
	before := time.Now()
	c.launch(stream, launches)
	c.exactly(launches)(set.Stop(c.ctx))

	require.Len(c.t, rows, launches)
	for _, row := range rows {
		c.exactly(1)(row.Sums.Values(), nil)
		assert.NotEmpty(c.t, row.Name)
		assert.NotZero(c.t, row.Thread)
		assert.NotZero(c.t, row.Grid[0])
		assert.NotZero(c.t, row.Workgroup[0])
		assert.False(c.t, row.End.Before(row.Start))
		assert.WithinRange(c.t, row.Start, before.Add(-time.Second), time.Now().Add(time.Second))
	}
}

func testSeries(c *check) {
	const launches = 10
	stream := c.stream()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	var total counters.Sums
	points := 0
	for point, err := range c.newSet().Series(ctx, 2*time.Millisecond) {
		require.NoError(c.t, err)
		total, err = total.Add(point.Sums)
		require.NoError(c.t, err)
		points++
		if points <= launches {
			c.launch(stream, 1)
		}
		if points == launches {
			cancel() // the last launch is left for the final point
		}
	}
	assert.Equal(c.t, launches+1, points)
	c.exactly(launches)(total.Values(), nil)
}

func testReopen(c *check) {
	running, stream := c.start(), c.stream()
	require.NoError(c.t, stream.Launch())
	require.NoError(c.t, c.library.Close())
	require.NoError(c.t, c.library.Close())
	_, err := running.Read(c.ctx)
	require.ErrorIs(c.t, err, counters.ErrClosed)
	c.launch(stream, 1) // the program can still launch after the library has closed

	library, err := c.open(c.ctx)
	require.NoError(c.t, err)
	c.library = library
	set := c.start()
	c.launch(stream, 1)
	c.exactly(1)(set.Stop(c.ctx))
}
