//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

func TestPromtoolAcceptsTheMetricsAndRules(t *testing.T) {
	tool := testenv.Tool(t, "promtool")
	promtool := func(input string, args ...string) {
		cmd := exec.CommandContext(t.Context(), tool, args...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		assert.NoError(t, err, "promtool %v\n%s", args, out)
	}
	promtool(startServe(t, nil, "serve", "--backend=emu").get("/metrics"), "check", "metrics")
	promtool(startServe(t, nil, "serve", "--backend=emu", "-e", "FETCH_SIZE").get("/metrics"), "check", "metrics")
	promtool("", "check", "config", "../../deploy/prometheus.yml")
	promtool("", "check", "rules", "../../deploy/rules.yml")
	promtool("", "test", "rules", "testdata/rules_test.yml")
}

// startPrometheus runs the shipped configuration against one exporter, and
// returns its own address.
func startPrometheus(t *testing.T, program, target string) string {
	const shippedTarget = "127.0.0.1:9477"
	config := deployed(t, "prometheus.yml")
	require.Contains(t, config, shippedTarget)
	config = regexp.MustCompile(`: \d+s\b`).ReplaceAllString(strings.ReplaceAll(config, shippedTarget, target), ": 1s")
	path := tempFile(t, "prometheus.yml", config)
	dir := filepath.Dir(path)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yml"), []byte(deployed(t, "rules.yml")), 0o600))

	d := startDaemon(t, exec.CommandContext(t.Context(), program,
		"--config.file="+path, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address=127.0.0.1:0"))
	return d.await(`msg="Listening on".* address=(\S+)`)
}

// queryPrometheus returns the values of an instant query, or none if the server is not ready.
func queryPrometheus(t *testing.T, address, expression string) []string {
	status, body := httpGet(t, "http://"+address+"/api/v1/query?query="+url.QueryEscape(expression))
	var answer struct {
		Data struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	if status == http.StatusOK {
		assert.NoError(t, json.Unmarshal([]byte(body), &answer))
	}
	var values []string
	for _, result := range answer.Data.Result {
		values = append(values, result.Value[1].String())
	}
	return values
}

func TestPrometheusReturnsTheWavesThatRan(t *testing.T) {
	program := testenv.Tool(t, "prometheus")
	if testing.Short() {
		t.Skip("Prometheus waits five seconds before its first scrape")
	}
	t.Parallel()
	const launches = 7
	s := startServe(t, nil, "serve", "--backend=emu", "--launch", strconv.Itoa(launches))
	s.await("^launched")
	address := startPrometheus(t, program, s.address)

	for expression, want := range map[string]int{
		`wavecount_waves_total{job="wavecount",device="0",uuid="EMU-0000"}`: launches * emuWavesPerLaunch,
		`wavecount_read_bytes_total / wavecount_waves_total`:                2 * 64 * 4,
		`count(device:wavecount_waves:rate1m)`:                              1,
	} {
		var got []string
		require.Eventually(t, func() bool {
			got = queryPrometheus(t, address, expression)
			return got != nil
		}, 2*time.Minute, 100*time.Millisecond, expression)
		assert.Equal(t, []string{strconv.Itoa(want)}, got, expression)
	}
}
