package span_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/span"
)

// newPoller returns a poller, and a function that lists what it has delivered.
func newPoller(tb testing.TB, options ...span.Option) (*span.Poller, func() []span.Record) {
	tb.Helper()
	var (
		mu      sync.Mutex // covers records
		records []span.Record
	)
	p, err := span.NewPoller(func(r span.Record) {
		mu.Lock()
		defer mu.Unlock()
		records = append(records, r)
	}, options...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, p.Close()) })
	return p, func() []span.Record {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(records)
	}
}

// around puts a span around what work queues.
func around(s *span.Stream, spec span.Spec, work func() error) error {
	sp, err := s.Begin(spec)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return sp.End()
}
