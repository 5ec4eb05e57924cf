package capture

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBeginWaitsForACallInProgress(t *testing.T) {
	require.True(t, Enter())
	var begun atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		Begin(ID{Stream: 1})
		begun.Store(true)
	}()
	for !Active() {
		runtime.Gosched()
	}
	assert.False(t, Enter(), "new calls cannot starve a capture that is waiting")
	assert.False(t, begun.Load())
	Leave()
	<-done
	End(ID{Stream: 1})
}

func TestTheListEmptiesWithTheLastCapture(t *testing.T) {
	first, second := ID{Stream: 1}, ID{Stream: 1, Scope: 2}
	require.True(t, Begin(first))
	require.False(t, Begin(first))
	require.True(t, Begin(second))
	frozen, generation := Clock(), Generation()

	End(first)
	End(first)
	assert.False(t, Enter())
	assert.Equal(t, frozen, Clock())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.False(t, WaitPast(ended, generation))

	go End(second)
	require.True(t, WaitPast(t.Context(), generation))
	assert.Equal(t, generation+1, Generation())
	assert.False(t, WaitPast(t.Context(), generation+1), "with no capture open there is nothing to wait for")
	assert.GreaterOrEqual(t, Clock(), frozen)
	require.True(t, Enter())
	Leave()
}
