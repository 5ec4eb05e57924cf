// Package counterstest is the conformance suite that every driver passes. It drives package
// counters over the driver with a kernel whose number of waves is known, and checks that a read
// includes every kernel that finished before it.
//
// In sampling mode nothing else may use the device meanwhile.
package counterstest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
)

// Target is a driver in one mode, and a way to run work on its device 0.
type Target struct {
	Driver driver.Driver
	Mode   counters.Mode
	// Load prepares the workload. It is called once the library is open.
	Load func() (Workload, error)
	// RefusesInCapture allows a read during a graph capture to return [counters.ErrCaptureActive]
	// if kernels have run since the capture began.
	RefusesInCapture bool
}

// Workload is one kernel that is loaded and has run once, so that the vendor's first-use work is
// not counted. It works from any goroutine.
type Workload interface {
	WavesPerLaunch() uint64
	// Tally returns how many launches have run, from a count that the kernel itself keeps.
	Tally() (uint64, error)
	NewStream() (Stream, error)
	Close() error
}

// Stream is a queue of launches, for one goroutine at a time.
type Stream interface {
	Launch() error
	// LaunchFault launches a kernel that faults. Only [RunFault] calls it.
	LaunchFault() error
	// Synchronize waits for this stream, and disturbs no capture on another.
	Synchronize() error
	// Capture records what body launches on this stream into a graph, without running it. It must
	// use the vendor's capture mode in which a forbidden call on any thread invalidates the
	// capture. It fails if the capture was invalidated.
	Capture(body func() error) (Graph, error)
	Close() error
}

// Graph is a captured sequence of launches.
type Graph interface {
	Launch() error
	Close() error
}

// testTimeout bounds each test, so that a hang fails with what was pending.
const testTimeout = 3 * time.Minute

// Run runs the suite as subtests. The -short flag makes its loops shorter.
func Run(t *testing.T, target Target) {
	t.Helper()
	s := open(t, target)
	run := func(name string, test func(*check)) {
		t.Run(name, func(t *testing.T) { test(s.check(t)) })
	}
	run("Catalogue", testCatalogue)
	run("States", testStates)
	run("ReadsDoNotLag", testReadsDoNotLag)
	run("IdleReadsRepeat", testIdleReadsRepeat)
	run("Epochs", testEpochs)
	run("Restart", testRestart)
	run("SeveralSets", testSeveralSets)
	run("AnyThread", testAnyThread)
	run("ConcurrentReads", testConcurrentReads)
	run("ConcurrentAccums", testConcurrentAccums)
	run("Series", testSeries)
	run("Captures", testCaptures)
	run("StopInCapture", testStopInCapture)
	if target.Mode == counters.Intercept {
		run("ReadWaitsForLaunches", testReadWaitsForLaunches)
		run("ThreadScope", testThreadScope)
		run("Rows", testRows)
	} else {
		run("NoThreadScope", testNoThreadScope)
	}
	run("Reopen", testReopen) // last, because it closes the library
}

// RunFault checks what happens after a kernel faults. That leaves a real device unusable for the
// rest of the process, so the test needs a process of its own.
func RunFault(t *testing.T, target Target) {
	t.Helper()
	c := open(t, target).check(t)
	c.faulted = true
	set, stream := c.start(), c.stream()
	c.launch(stream, 1)
	c.expect(set, 1)

	launchErr := stream.LaunchFault()
	if launchErr == nil {
		require.Error(t, stream.Synchronize(), "the kernel must fault")
	}
	_, fault := set.Read(c.ctx)
	if fault == nil && target.Mode == counters.Sampling {
		// The fault destroys only this process's GPU context, so a device-wide sampler may go on.
		t.Log("sampling goes on after the fault")
		values, err := set.Stop(c.ctx)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, values[0].Uint64(), c.waves)
	} else {
		require.ErrorIs(t, fault, counters.ErrDeviceFault)
		t.Logf("Read: %.300s", fault)
		_, err := set.Read(c.ctx)
		require.EqualError(t, err, fault.Error(), "the first failure is kept whole")
		values, err := set.Stop(c.ctx)
		require.ErrorIs(t, err, counters.ErrDeviceFault)
		require.Len(t, values, 1)
		assert.GreaterOrEqual(t, values[0].Uint64(), c.waves, "Stop returns the last good values")
		assert.ErrorIs(t, set.Start(c.ctx), counters.ErrDeviceFault, "a device fault lasts")
	}
	assert.Equal(t, counters.Stopped, set.State())
	if err := c.library.Close(); err != nil {
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
		t.Logf("Close: %.300s", err)
	}
}

// suite is what the subtests share, since opening a real device is slow.
type suite struct {
	Target
	library  *counters.Library
	workload Workload
	waves    uint64
	faulted  bool // whether a kernel has faulted, after which cleaning up may fail
}

func (target Target) open(ctx context.Context) (*counters.Library, error) {
	return counters.Open(ctx, counters.WithDriver(target.Driver), counters.WithMode(target.Mode))
}

func open(t *testing.T, target Target) *suite {
	t.Helper()
	s := &suite{Target: target}
	var err error
	s.library, err = target.open(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { s.checkCleanup(t, s.library.Close()) })
	s.workload, err = target.Load()
	require.NoError(t, err)
	t.Cleanup(func() { s.checkCleanup(t, s.workload.Close()) })
	s.waves = s.workload.WavesPerLaunch()
	require.NotZero(t, s.waves)
	return s
}

func (s *suite) checkCleanup(t *testing.T, err error) {
	t.Helper()
	if !s.faulted {
		assert.NoError(t, err)
	}
}

// check is one subtest's view of the suite. Its helpers end the test on failure, so only the test's
// own goroutine may use them.
type check struct {
	*suite
	t   *testing.T
	ctx context.Context
}

func (s *suite) check(t *testing.T) *check {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return &check{s, t, ctx}
}

// times returns n, or a tenth of it under -short.
func times(n int) int {
	if testing.Short() {
		return max(n/10, 2)
	}
	return n
}

func (c *check) newSet() *counters.EventSet {
	c.t.Helper()
	set, err := c.library.NewEventSet("gpu:::waves")
	require.NoError(c.t, err)
	c.t.Cleanup(func() { c.checkCleanup(c.t, set.Close()) })
	return set
}

func (c *check) start() *counters.EventSet {
	c.t.Helper()
	set := c.newSet()
	require.NoError(c.t, set.Start(c.ctx))
	return set
}

func (c *check) stream() Stream {
	c.t.Helper()
	stream, err := c.workload.NewStream()
	require.NoError(c.t, err)
	c.t.Cleanup(func() { c.checkCleanup(c.t, stream.Close()) })
	return stream
}

func launchAndWait(stream Stream, n int) error {
	for range n {
		if err := stream.Launch(); err != nil {
			return err
		}
	}
	return stream.Synchronize()
}

// launch runs the kernel n times and waits for the stream.
func (c *check) launch(stream Stream, n int) {
	c.t.Helper()
	require.NoError(c.t, launchAndWait(stream, n))
}

// exactly returns a function that asserts that a read succeeded and counted that many launches.
func (c *check) exactly(launches int) func([]counters.Value, error) {
	return func(values []counters.Value, err error) {
		c.t.Helper()
		require.NoError(c.t, err)
		require.Equal(c.t, counters.Exact, values[0].Quality())
		require.Equal(c.t, uint64(launches)*c.waves, values[0].Uint64(), "waves of %d launches", launches)
	}
}

func (c *check) expect(set *counters.EventSet, launches int) {
	c.t.Helper()
	c.exactly(launches)(set.Read(c.ctx))
}
