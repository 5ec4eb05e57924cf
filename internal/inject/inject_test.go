package inject

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/pmcfile"
)

func TestARequestCrossesTheEnvironment(t *testing.T) {
	sent := Request{
		Version: version, Backend: cudaBackend, Events: []string{"gpu:::waves:device=0"}, Rows: true,
		Filter: pmcfile.Filter{Include: regexp.MustCompile(`a<"b">\d`), Iterations: pmcfile.Ranges{{First: 2, Last: 1<<64 - 1}}},
	}
	env, err := sent.Environ([]string{requestVariable + "=stale"}, "/lib/ours.so")
	require.NoError(t, err)
	got, err := parseRequest(lookup(env, requestVariable))
	require.NoError(t, err)
	assert.Equal(t, sent, got)

	_, err = parseRequest(`{"version": 99, "events": 1}`)
	assert.ErrorContains(t, err, "build both from one source")
}

func TestOtherROCmToolsStay(t *testing.T) {
	for before, after := range map[string]string{
		"":                   "/ours.so",
		"/ours.so":           "/ours.so",
		"/other.so":          "/other.so:/ours.so:",
		"/ours.so:/other.so": "/ours.so:/other.so:",
	} {
		env, err := Request{Backend: rocmBackend}.Environ([]string{rocmVariable + "=" + before}, "/ours.so")
		require.NoError(t, err)
		assert.Equal(t, after, lookup(env, rocmVariable))
	}
}

func TestAFollowerWaitsForWholeLines(t *testing.T) {
	dir := t.TempDir()
	j, err := newJournal(dir)
	require.NoError(t, err)
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	defer file.Close()
	follower := Follow(dir)
	after := func(text string) (entries []Entry, err error) {
		_, err = file.WriteString(text)
		require.NoError(t, err)
		err = follower.Poll(func(_ string, e Entry) { entries = append(entries, e) })
		return entries, err
	}

	j.add(Entry{Began: true})
	entries, err := after(`{"problem": "ha`)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	assert.Equal(t, os.Getpid(), entries[0].Hello.PID)
	assert.Equal(t, Entry{Began: true}, entries[1])

	entries, err = after("lf\"}\nnonsense\n")
	require.Error(t, err)
	assert.Equal(t, []Entry{{Problem: "half"}}, entries)

	entries, err = after("{}\n")
	require.NoError(t, err, "a damaged journal is told once")
	assert.Empty(t, entries)
}
