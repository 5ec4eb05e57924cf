//go:build linux && amd64

package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (wavecount_\w+|process_(?:cpu_seconds_total|resident_memory_bytes)) (\w+)$`)
	metricSeries = regexp.MustCompile(`(?m)^(wavecount_\w+)\{(.*)\} `)
	metricLabel  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func TestMetricsAndRoutesRemain(t *testing.T) {
	seen := facts{}
	// emu cannot count instructions, and wavecount_event_total needs an event that is no default.
	examineServer(t, seen, amdtest.Machine{}.Environ(t), "--backend", "rocm", "-e", "instructions")
	examineServer(t, seen, nil, "--backend", "emu")
	examineServer(t, seen, nil, "--backend", "emu", "-e", "TCC_READ")

	source, err := filepath.Abs("testdata/handler.go")
	require.NoError(t, err)
	got := run(t, nil, build(t, source))
	require.Zero(t, got.code, "%s", got)
	for line := range strings.Lines(string(got.stdout)) {
		seen.addLine("export.Handler " + line)
	}
	seen.compare(t, "http.txt")
}

// examineServer starts wavecount serve on a free port, and adds its routes and metrics.
func examineServer(t *testing.T, seen facts, env []string, args ...string) {
	t.Helper()
	wavecount := build(t, "./cmd/wavecount")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	server := exec.CommandContext(ctx, wavecount, append([]string{"serve", "--json", "--listen", "127.0.0.1:0"}, args...)...)
	server.Env, server.Stderr = env, t.Output()
	stdout, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	defer func() {
		cancel()
		_ = server.Wait() // The error says that it was killed.
	}()

	var announcement json.RawMessage
	require.NoError(t, json.NewDecoder(stdout).Decode(&announcement))
	announced := decode(t, announcement)
	seen.addJSON("serve --json ", announced)
	address, ok := strings.CutSuffix(fmt.Sprint(announced["url"]), "/metrics")
	require.True(t, ok, "serve announced %s", announcement)

	for _, route := range []string{"/", "/healthz", "/metrics"} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+route, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		seen.add("serve GET "+route, fmt.Sprint("status=", response.StatusCode), "reaches="+response.Request.URL.Path)

		for _, m := range metricType.FindAllStringSubmatch(string(body), -1) {
			seen.add("metric "+m[1], "type="+m[2])
		}
		for _, m := range metricSeries.FindAllStringSubmatch(string(body), -1) {
			for _, label := range metricLabel.FindAllStringSubmatch(m[2], -1) {
				seen.add("metric "+m[1], "label="+label[1])
				// Alerts select errors by their kind, so these values are part of the interface.
				if label[1] == "kind" {
					seen.add("metric "+m[1], "kind="+label[2])
				}
			}
		}
	}
}
