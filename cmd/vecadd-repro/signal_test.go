//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSIGTERMLeavesNoUnfinishedFile(t *testing.T) {
	const outVariable = "WAVECOUNT_TEST_OUT"
	if dir := os.Getenv(outVariable); dir != "" {
		os.Args = []string{"vecadd-repro", "--backend=emu", "--rounds=1000000000", "--out", dir}
		main()
	}
	dir := t.TempDir()
	hidden := func() []string {
		paths, _ := filepath.Glob(filepath.Join(dir, ".*"))
		return paths
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), outVariable+"="+dir)
	require.NoError(t, cmd.Start())
	assert.Eventually(t, func() bool { return hidden() != nil }, time.Minute, time.Millisecond)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.EqualError(t, cmd.Wait(), "exit status 1")
	assert.Empty(t, hidden())
}
