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

func TestTheRecordClearsWithTheLastCapture(t *testing.T) {
	first, second := ID{Stream: 1}, ID{Stream: 1, Scope: 2}
	require.True(t, Begin(first))
	require.False(t, Begin(first))
	require.True(t, Begin(second))
	frozen, spells := Clock(), Spells()

	End(first)
	End(first)
	assert.False(t, Enter())
	assert.Equal(t, frozen, Clock())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, Wait(ended), context.Canceled)

	go End(second)
	require.NoError(t, Wait(t.Context()))
	assert.Equal(t, spells+1, Spells())
	assert.GreaterOrEqual(t, Clock(), frozen)
	require.True(t, Enter())
	Leave()
}
