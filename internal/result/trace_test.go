package result_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
)

func TestTraceTracksNestAndJoinAnExistingTrace(t *testing.T) {
	ranks, err := collective.Load(folder(t, map[string]string{
		"collectives/a" + collective.RecordSuffix: `{"version":1,"ranks":1,"name":"world","created":"1970-01-01T00:00:00.000001Z"}`,
		"collectives/a" + collective.SpansSuffix: `
{"name":"child, over by rounding","track":"s","start_ns":11000,"duration_ns":90001}
{"name":"parent","track":"s","start_ns":11000,"duration_ns":90000}
{"name":"overlaps","track":"s","start_ns":51000,"duration_ns":100000,"peer":0}
{"name":"after","track":"s","start_ns":101001,"duration_ns":1000}
{"name":"cut sh`,
	}))
	require.NoError(t, err)
	other := ranks[0]
	other.Rank = 1
	recorded := &result.Summary{Header: result.Header{Start: ranks[0].Created}}
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, format.WriteCollectives(path, nil, []*collective.Rank{&ranks[0]}))
	require.NoError(t, format.WriteCollectives(path, recorded, []*collective.Rank{&other}))

	var trace struct {
		TraceEvents []struct {
			Ph, Name string
			PID, TID int
			TS       float64
			Args     map[string]string
		}
	}
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &trace))
	names, got := map[int]string{}, map[string][]float64{}
	for _, e := range trace.TraceEvents {
		if id := max(e.PID, e.TID); e.Ph == "M" {
			require.NotContains(t, names, id)
			names[id] = e.Args["name"]
		} else {
			track := names[e.PID] + ", " + names[e.TID]
			got[track] = append(got[track], math.Round(e.TS))
		}
	}
	assert.Equal(t, map[string][]float64{
		"communicator world rank 0, s": {10, 10, 100}, "communicator world rank 0, s (2)": {50},
		"communicator world rank 1, s": {10, 10, 100}, "communicator world rank 1, s (2)": {50},
	}, got)

	require.NoError(t, os.WriteFile(path, []byte("{}\n"), 0o644))
	assert.ErrorContains(t, format.WriteCollectives(path, recorded, nil), "not a trace")
}
