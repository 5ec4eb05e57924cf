package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/cli"
)

// asCommand makes the test binary act as wavecount. Children inherit it.
const asCommand = "WAVECOUNT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// command returns wavecount as a process of its own, which ends with the test.
func command(tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	cmd := exec.CommandContext(tb.Context(), self, args...)
	// The race detector would otherwise linger for a second in each process.
	cmd.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// finish runs a command to its end.
func finish(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(t, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// wavecount runs a command line, and requires its exit code.
func wavecount(t *testing.T, code int, args ...string) outcome {
	t.Helper()
	got := finish(t, command(t, args...))
	require.Equal(t, code, got.code, "wavecount %q\n%s%s", args, got.stdout, got.stderr)
	return got
}

func TestWithoutACommand(t *testing.T) {
	got := wavecount(t, cli.ExitUsage)
	assert.Empty(t, got.stdout)
	assert.Contains(t, got.stderr, "Available Commands")
	assert.Contains(t, wavecount(t, cli.ExitUsage, "lst").stderr, "Did you mean this?\n\tlist")
	assert.Contains(t, wavecount(t, cli.ExitOK, "--help").stdout, "Available Commands")
	assert.Regexp(t, `^wavecount version \S+\n$`, wavecount(t, cli.ExitOK, "--version").stdout)
}

func TestCompletionRefusesAnUnknownShell(t *testing.T) {
	assert.Contains(t, wavecount(t, cli.ExitUsage, "completion", "foo").stderr, `unknown command "foo"`)
	assert.Contains(t, wavecount(t, cli.ExitOK, "completion", "bash").stdout, "complete -o")
}
