//go:build linux && amd64

package rocprof_test

import (
	"os/exec"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/kernels"
	"github.com/wavecount/wavecount/rocprof"
)

func TestReadingDuringACapture(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		graph, err := s.Capture(func() error {
			for range 3 {
				if err := s.Launch(kernels.VecAdd); err != nil {
					return err
				}
				calls := amdtest.HIPCalls.Get()
				var reader sync.WaitGroup
				reader.Go(func() { r.expect(set, 0) })
				reader.Wait()
				assert.Equal(r, calls, amdtest.HIPCalls.Get(), "Read made a call of HIP")
			}
			return nil
		})
		require.NoError(r, err)
		require.NoError(r, graph.Launch())
		require.NoError(r, graph.Launch())
		require.NoError(r, s.Synchronize())
		r.expect(set, 98_304)
		assert.Zero(r, amdtest.BrokenCaptures.Get())
	})
}

// onAnotherThread runs on a different thread only if the caller is locked to its own.
func onAnotherThread(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

func TestTheRecordOfCaptures(t *testing.T) {
	const global, perThread = 0, 2
	for _, abi := range amdtest.ABIs() {
		t.Run(abi.String(), func(t *testing.T) {
			on(t, amdtest.Machine{ABI: abi}, func(t *testing.T) {
				r := open(t, counters.Sampling)
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				s := createInHIP(r, "hipStreamCreate")
				step := func(what string, code, wantCode int, wantOpen bool) {
					t.Helper()
					assert.Equal(t, wantCode, code, what)
					assert.Equal(t, wantOpen, capture.Active(), what)
				}

				step("a refused begin", callHIP(r, "hipStreamBeginCapture", 0, global), 900, false)
				step("begin", callHIP(r, "hipStreamBeginCapture", s, global), 0, true)
				step("a second begin", callHIP(r, "hipStreamBeginCapture", s, global), 401, true)
				step("an end without a graph", callHIP(r, "hipStreamEndCapture", s, 0), 1, true)
				onAnotherThread(func() { step("an end on another thread", endCapture(r, "hipStreamEndCapture", s), 908, true) })
				step("end", endCapture(r, "hipStreamEndCapture", s), 0, false)

				step("begin", callHIP(r, "hipStreamBeginCapture", s, global), 0, true)
				onAnotherThread(func() { step("a synchronize", callHIP(r, "hipDeviceSynchronize"), 900, true) })
				step("the end of a broken capture", endCapture(r, "hipStreamEndCapture", s), 901, false)

				step("begin on the thread's stream", callHIP(r, "hipStreamBeginCapture_spt", 0, global), 0, true)
				onAnotherThread(func() { step("an end on another's", endCapture(r, "hipStreamEndCapture_spt", 0), 401, true) })
				step("its end by its other name", endCapture(r, "hipStreamEndCapture", perThread), 0, false)

				step("begin", callHIP(r, "hipStreamBeginCapture", s, global), 0, true)
				step("destroying the stream", callHIP(r, "hipStreamDestroy", s), 0, false)
			})
		})
	}
}

func TestACaptureWaitsForAGuardedCall(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s := r.stream(0)
		require.True(r, capture.Enter())
		done := make(chan error)
		go func() {
			_, err := s.Capture(func() error { return nil })
			done <- err
		}()
		for !capture.Active() {
			runtime.Gosched()
		}
		assert.Zero(r, callHIP(r, "hipDeviceSynchronize"))
		capture.Leave()
		assert.NoError(r, <-done)
	})
}

func TestAFaultWakesAWaitingRead(t *testing.T) {
	intercepting(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		r.run(s, 1)
		r.expect(set, waves)
		amdtest.Pause.Set(1)
		require.NoError(r, s.Launch(kernels.Fault))
		read := make(chan error)
		go func() {
			_, err := set.Read(r.ctx)
			read <- err
		}()
		amdtest.Pause.Set(0)
		require.ErrorIs(r, s.Synchronize(), counters.ErrDeviceFault)
		assert.ErrorContains(r, <-read, "hipErrorIllegalAddress")

		values, err := set.Stop(r.ctx)
		require.ErrorIs(r, err, counters.ErrDeviceFault)
		assert.EqualValues(r, waves, values[0].Uint64())
		next := open(r.T, counters.Intercept)
		assert.ErrorIs(r, next.set("SQ_WAVES").Start(r.ctx), counters.ErrDeviceFault)
	}, counters.WithWatchdog(time.Hour), counters.WithErrorHandler(func(error) {}))
}

func TestChildProcesses(t *testing.T) {
	descriptors := func() string {
		out, err := exec.CommandContext(t.Context(), "ls", "/proc/self/fd").Output()
		require.NoError(t, err)
		return string(out)
	}
	for _, abi := range []amdtest.ABI{amdtest.ROCm64, amdtest.ROCm70} {
		t.Run(abi.String(), func(t *testing.T) {
			on(t, amdtest.Machine{ABI: abi}, func(t *testing.T) {
				before := descriptors()
				r := open(t, counters.Intercept)
				s, set := r.stream(0), r.start("SQ_WAVES")
				for range 50 {
					require.NoError(t, s.Launch(kernels.VecAdd))
					require.Equal(t, before, descriptors())
				}
				assert.Zero(t, amdtest.ForkAndExit(), "the wait status of a forked child")
				r.run(s, 1)
				r.expect(set, 51*waves)
			})
		})
	}
}

type panickingSink struct {
	driver.Sink
	failures chan error
}

func (*panickingSink) Flags() driver.Flags { panic("a bug in the core") }

func (s *panickingSink) Fail(err error) {
	select {
	case s.failures <- err:
	default:
	}
}

func TestAPanicInACallbackDoesNotReachC(t *testing.T) {
	on(t, amdtest.Machine{}, func(t *testing.T) {
		conn, err := rocprof.New().Open(t.Context(), driver.Config{Mode: driver.Intercept})
		require.NoError(t, err)
		devices, err := conn.Devices(t.Context())
		require.NoError(t, err)
		r, sink := rig{T: t}, &panickingSink{failures: make(chan error, 1)}
		s := r.stream(0)
		in, err := devices[0].(driver.Interceptor).Intercept(t.Context(), sink)
		require.NoError(t, err)

		// The second launch would hang on a queue lock that the first had skipped.
		r.run(s, 2)
		in.(driver.Batcher).CatchUp()
		assert.ErrorContains(t, <-sink.failures, "panic in the handling of a dispatch: a bug in the core")
		assert.NoError(t, in.Close(t.Context()))
	})
}

func TestAFaultThatTheProgramNeverWaitsFor(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		s, set := r.stream(0), r.start("SQ_WAVES")
		amdtest.Pause.Set(1)
		require.NoError(r, s.Launch(kernels.Fault))
		amdtest.Pause.Set(0)
		for callHIP(r, "hipGetLastError") == 0 {
			runtime.Gosched()
		}
		_, err := set.Read(r.ctx)
		require.ErrorIs(r, err, counters.ErrDeviceFault)
		assert.ErrorContains(r, err, "hipErrorIllegalAddress")
	})
}

func TestARefusedLaunchIsNoFaultAndKeepsItsError(t *testing.T) {
	const launchFailure = 719
	for _, abi := range []amdtest.ABI{amdtest.ROCm64, amdtest.ROCm70} {
		t.Run(abi.String(), func(t *testing.T) {
			on(t, amdtest.Machine{ABI: abi}, func(t *testing.T) {
				// The driver is called directly, so that it polls on the launcher's thread.
				conn, err := rocprof.New().Open(t.Context(), driver.Config{Mode: driver.Sampling})
				require.NoError(t, err)
				devices, err := conn.Devices(t.Context())
				require.NoError(t, err)
				stream, err := devices[0].(driver.Sampler).Sample(t.Context(), nil)
				require.NoError(t, err)

				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				r := rig{T: t}
				require.Equal(t, launchFailure, tryLaunch(r, "fault", 1, 1024))
				_, err = stream.Poll(t.Context(), nil)
				require.NoError(t, err)
				assert.Equal(t, launchFailure, callHIP(r, "hipGetLastError"))
			})
		})
	}
}
