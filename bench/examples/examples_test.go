package examples

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/bench"
	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/kernels"
)

// session is opened by the first benchmark, so that plain tests leave the GPU alone.
var session *backend.Session

func TestMain(m *testing.M) {
	code := m.Run()
	if session != nil {
		if err := session.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

func open(tb testing.TB, name string) *backend.Session {
	s, err := backend.Open(context.Background(), name, os.Stderr, counters.WithMode(counters.Intercept))
	require.NoError(tb, err)
	return s
}

// operation returns a function that runs the kernels and waits for them.
func operation(tb testing.TB, s *backend.Session, sequence ...kernels.Kernel) func() {
	runtime, err := s.NewRuntime(0)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, runtime.Close()) })
	stream, err := runtime.NewStream()
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, stream.Close()) })
	return func() {
		for _, k := range sequence {
			require.NoError(tb, stream.Launch(k))
		}
		require.NoError(tb, stream.Synchronize())
	}
}

// events are the defaults, except on NVIDIA. There the vectors stay in the L2
// cache, and the few bytes that reach memory say nothing about the kernels. What
// the kernels load and store is exact, in sectors of 32 bytes.
func events() []string {
	if session.Name != backend.CUDA {
		return nil
	}
	return []string{
		"gpu:::waves", "gpu:::instructions",
		"l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
	}
}

func measure(tb *testing.B, sequence ...kernels.Kernel) {
	if session == nil {
		session = open(tb, cmp.Or(os.Getenv("WAVECOUNT_BACKEND"), backend.Auto))
	}
	run := operation(tb, session, sequence...)

	b := bench.Count(tb, session.Library, events()...)
	for b.Loop() {
		run()
	}
}

func BenchmarkVecAdd(b *testing.B) { measure(b, kernels.VecAdd) }

// Both compute 2 * (a + b). The fused kernel never stores the sum or loads it again.
func BenchmarkAddScale(b *testing.B) {
	b.Run("kernels=separate", func(b *testing.B) { measure(b, kernels.VecAdd, kernels.Scale) })
	b.Run("kernels=fused", func(b *testing.B) { measure(b, kernels.AddScale) })
}

func TestFusedKernelTouchesEachVectorOnce(t *testing.T) {
	const vector = 4 * kernels.Items
	s := open(t, backend.Emu)
	defer s.Close()
	bench.Budget(t, s.Library, bench.Limits{"gpu:::bytes_read": 2 * vector, "gpu:::bytes_written": vector},
		operation(t, s, kernels.AddScale))
}
