//go:build linux && amd64

package rocprof_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/hip"
	"github.com/wavecount/wavecount/internal/dl/gpuapi"
)

const plainSource = `
extern "C" __global__ void work(volatile int *flag) {}
extern "C" __global__ void await(volatile int *flag) { while (!*flag); }
extern "C" __global__ void post(volatile int *flag) { *flag = 1; }
`

// plain holds three small kernels on device 0, for tests that call HIP themselves. work does
// nothing, await runs until a flag is set, and post sets it. Each group of a launch is one wave.
type plain struct {
	rig
	hip               *hip.API
	work, await, post uintptr
	unused            flag
}

// A flag is a word of host memory, with the arguments of a kernel that takes its address.
type flag struct {
	word      *uint64
	arguments uintptr
}

func (f flag) set() { atomic.StoreUint64(f.word, 1) }

// loadPlain returns the kernels work, await and post.
func loadPlain(tb testing.TB) (*hip.API, []uintptr) {
	tb.Helper()
	api, err := hip.Load("")
	require.NoError(tb, err)
	target, err := api.Target(0)
	require.NoError(tb, err)
	code, err := api.Compile(plainSource, target)
	require.NoError(tb, err)
	tb.Cleanup(func() { runtime.KeepAlive(code) })
	_, functions, err := api.LoadModule(code, "work", "await", "post")
	require.NoError(tb, err)
	return api, functions
}

// plain loads the kernels, and runs one so that HIP's work on first use stays out of later counts.
func (r rig) plain() *plain {
	r.Helper()
	api, functions := loadPlain(r)
	p := &plain{rig: r, hip: api, work: functions[0], await: functions[1], post: functions[2]}
	p.unused = p.newFlag()
	p.launch(0, 1, 1)
	p.synchronize(0)
	return p
}

func (p *plain) newFlag() flag {
	address, word, err := p.hip.NewSharedWord()
	require.NoError(p, err)
	*word = 0
	arguments, _ := gpuapi.KernelArguments(address)
	return flag{word, arguments}
}

func (p *plain) newStream() uintptr {
	return createInHIP(p.rig, "hipStreamCreateWithFlags", gpuapi.StreamNonBlocking)
}

func (p *plain) tryLaunch(function, stream uintptr, groups int, f flag) error {
	return p.hip.Call("hipModuleLaunchKernel", function, uintptr(groups), 1, 1, 64, 1, 1, 0, stream, f.arguments, 0)
}

// launch launches work n times, with the given number of waves each, and does not wait.
func (p *plain) launch(stream uintptr, n, groups int) {
	p.Helper()
	for range n {
		require.NoError(p, p.tryLaunch(p.work, stream, groups, p.unused))
	}
}

// block launches a kernel of one wave that holds up the stream's queue until the flag is set.
func (p *plain) block(stream uintptr) flag {
	p.Helper()
	f := p.newFlag()
	p.blockOn(stream, f)
	return f
}

func (p *plain) blockOn(stream uintptr, f flag) {
	p.Helper()
	require.NoError(p, p.tryLaunch(p.await, stream, 1, f))
	p.Cleanup(f.set)
}

// synchronize waits for a stream, and fails the test if that takes longer than it can without a
// hang.
func (p *plain) synchronize(stream uintptr) {
	p.Helper()
	done := make(chan error, 1)
	go func() { done <- p.hip.Call("hipStreamSynchronize", stream) }()
	ctx := p.patiently()
	select {
	case err := <-done:
		require.NoError(p, err)
	case <-ctx.Done():
		require.Fail(p, "the stream's kernels never finished", context.Cause(ctx))
	}
}

// runPair runs two kernels of which the first waits for the second, on streams with different
// queues.
func (p *plain) runPair(first, second uintptr) {
	p.Helper()
	f := p.block(first)
	require.NoError(p, p.tryLaunch(p.post, second, 1, f))
	p.synchronize(first)
	p.synchronize(second)
}
