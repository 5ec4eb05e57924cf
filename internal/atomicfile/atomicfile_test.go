package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	all := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		all[entry.Name()] = string(data)
	}
	return all
}

func writing(text string, failure error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, failure)
	}
}

func TestWriteReplacesOnlyOnSuccess(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "f")
	require.NoError(t, Write(path, writing("one", nil)))
	require.NoError(t, Write(path, writing("two", nil)))
	assert.ErrorIs(t, Write(path, writing("three", io.ErrShortWrite)), io.ErrShortWrite)
	assert.Equal(t, map[string]string{"f": "two"}, contents(t, dir))

	assert.ErrorContains(t, Write(dir, writing("", nil)), "a folder has that name")
	missing := filepath.Join(dir, "no", "f")
	assert.ErrorContains(t, Write(missing, writing("", nil)), "writing "+missing+": ")
}

func TestOneFailureKeepsEveryEarlierFile(t *testing.T) {
	dir := t.TempDir()
	var files []*File
	for _, name := range []string{"a", "b"} {
		require.NoError(t, Write(filepath.Join(dir, name), writing("old", nil)))
		f, err := Create(filepath.Join(dir, name))
		require.NoError(t, err)
		require.NoError(t, writing("new", nil)(f))
		files = append(files, f)
	}
	require.NoError(t, files[1].temp.Close())
	assert.ErrorIs(t, Commit(files...), os.ErrClosed)
	assert.Equal(t, map[string]string{"a": "old", "b": "old"}, contents(t, dir))
}
