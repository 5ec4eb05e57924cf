//go:build unix

package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/wavecount/wavecount/internal/cli"
)

const emuWavesPerLaunch = 16384

// daemon is a running process whose log a test follows.
type daemon struct {
	t   testing.TB
	cmd *exec.Cmd
	log *bufio.Scanner
}

func startDaemon(tb testing.TB, cmd *exec.Cmd) *daemon {
	tb.Helper()
	stderr, err := cmd.StderrPipe()
	require.NoError(tb, err)
	require.NoError(tb, cmd.Start())
	tb.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it, if nothing else did
	return &daemon{tb, cmd, bufio.NewScanner(stderr)}
}

// await reads the log up to a line that matches, and returns the pattern's last group.
func (d *daemon) await(pattern string) string {
	d.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for d.log.Scan() {
		d.t.Log(d.log.Text())
		if match := wanted.FindStringSubmatch(d.log.Text()); match != nil {
			return match[len(match)-1]
		}
	}
	require.FailNow(d.t, "the log ended", "without %q", pattern)
	return ""
}

// served is `wavecount serve` on a free port of loopback.
type served struct {
	*daemon
	address string
}

func startServe(tb testing.TB, env []string, args ...string) served {
	tb.Helper()
	cmd := command(tb, append(args, "--listen=127.0.0.1:0")...)
	cmd.Env = append(cmd.Env, env...)
	d := startDaemon(tb, cmd)
	return served{d, d.await(`^serving https?://(.*)/metrics`)}
}

func httpGet(tb testing.TB, url string) (status int, body string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if !assert.NoError(tb, err) {
		return 0, ""
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	assert.NoError(tb, err)
	return response.StatusCode, string(data)
}

func (s served) get(path string) string {
	status, body := httpGet(s.t, "http://"+s.address+path)
	assert.Equal(s.t, http.StatusOK, status, body)
	return body
}

// value scrapes one of a device's series. It gives -1 if there is none.
func (s served) value(metric string, device int) float64 {
	match := regexp.MustCompile(`(?m)^wavecount_` + metric + `\{.*device="` + strconv.Itoa(device) + `".*\} (.*)$`).FindStringSubmatch(s.get("/metrics"))
	if match == nil {
		return -1
	}
	value, err := strconv.ParseFloat(match[1], 64)
	assert.NoError(s.t, err)
	return value
}

func (s served) terminate() {
	require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGTERM))
	for s.log.Scan() {
		s.t.Log(s.log.Text())
	}
	require.NoError(s.t, s.cmd.Wait())
}

func TestAHundredScrapesAtOnceLoseNoCount(t *testing.T) {
	const launches = 100
	s := startServe(t, nil, "serve", "--backend=emu", "--launch", strconv.Itoa(launches))
	scrapeAtOnce := func(least float64) {
		var group sync.WaitGroup
		for range 100 {
			group.Go(func() {
				first, second := s.value("waves_total", 0), s.value("waves_total", 0)
				assert.IsNonDecreasing(t, []float64{least, first, second, launches * emuWavesPerLaunch})
			})
		}
		group.Wait()
	}
	scrapeAtOnce(0)
	assert.Equal(t, strconv.Itoa(launches*emuWavesPerLaunch), s.await(`^launched .* (\d+) waves`))
	scrapeAtOnce(launches * emuWavesPerLaunch)
	s.terminate()
}

func TestServeReleasesAndReclaimsBySignal(t *testing.T) {
	s := startServe(t, []string{"ROCP_HSA_INTERCEPT=1"}, "serve", "--backend=emu", "--launch=2")
	s.await("^launched")
	require.NoError(t, s.cmd.Process.Signal(syscall.SIGUSR1))
	s.await("device 0: released")
	assert.Equal(t, -1.0, s.value("waves_total", 0))
	assert.Equal(t, 1.0, s.value("device_released", 0))
	s.get("/healthz")

	require.NoError(t, s.cmd.Process.Signal(syscall.SIGUSR2))
	s.await("device 0: counting")
	assert.Equal(t, 2.0*emuWavesPerLaunch, s.value("waves_total", 0))
	assert.Equal(t, 1.0, s.value("gaps_total", 0))
	s.terminate()
}

func TestServeReleasesWhenBothSignalsArePending(t *testing.T) {
	s := startServe(t, nil, "serve", "--backend=emu")
	// A stopped process gets its signals together when it goes on, with SIGUSR1 first.
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGUSR2, syscall.SIGUSR1, syscall.SIGCONT} {
		require.NoError(t, s.cmd.Process.Signal(signal))
	}
	s.await("device 0: released")
	assert.Equal(t, 1.0, s.value("device_released", 0))
	assert.Equal(t, 0.0, s.value("device_up", 0))
	s.terminate()
}

func TestServeEndsDespiteASilentClientAndEndlessWork(t *testing.T) {
	s := startServe(t, nil, "serve", "--backend=emu", "--launch=1000000000")
	conn, err := net.Dial("tcp", s.address)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /metrics HTTP/1.1\r\n")
	require.NoError(t, err)
	s.get("/healthz")
	s.terminate()
}

func TestServePrintsItsAddressAsJSON(t *testing.T) {
	cmd := command(t, "serve", "--backend=emu", "--listen=127.0.0.1:0", "--json", "-e", "waves,TCC_REQ")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	startDaemon(t, cmd)
	var result struct {
		URL    string
		Events []string
	}
	require.NoError(t, json.NewDecoder(stdout).Decode(&result))
	assert.Equal(t, []string{"gpu:::waves:device=0", "emu:::TCC_REQ:device=0"}, result.Events)
	_, body := httpGet(t, result.URL)
	assert.Contains(t, body, `wavecount_event_total{backend="emu",device="0",event="TCC_REQ",unit="requests",uuid="EMU-0000"} 0`)
}

func TestServeRefuses(t *testing.T) {
	serve := func(code int, arg string) string {
		return wavecount(t, code, "serve", "--backend=emu", "--listen=127.0.0.1:0", arg).stderr
	}
	for arg, want := range map[string]string{
		"--listen=9477":            "write host:port",
		"--listen=127.0.0.1:99999": "write host:port",
		"--mode=intercept":         "sampling mode",
		"--events=VALUBusy":        "divide their rates",
		"--events=,":               "names no event",
		"--pipes=fp16":             "name fp32, fp64 or both",
		"--device=1":               "no GPU has the index 1",
		"--check-every=0":          "must be positive",
	} {
		assert.Contains(t, serve(cli.ExitUsage, arg), want)
	}
	assert.Contains(t, wavecount(t, cli.ExitUsage, "serve", "--pipes=fp64", "-e", "waves").stderr, "which -e replaces")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	assert.Contains(t, serve(cli.ExitFailed, "--listen="+taken.Addr().String()), "choose another address")
}

func TestServeListensOnLoopbackByDefault(t *testing.T) {
	host, _, err := net.SplitHostPort(newServe(nil).Flag("listen").DefValue)
	require.NoError(t, err)
	assert.True(t, net.ParseIP(host).IsLoopback())
}

func deployed(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../deploy/" + name)
	require.NoError(t, err)
	return string(data)
}

func TestTheDeployedCommandLinesRun(t *testing.T) {
	unit := regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)$`).FindStringSubmatch(deployed(t, "wavecount.service"))
	require.NotNil(t, unit)
	var daemonSet struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(deployed(t, "daemonset.yaml")), &daemonSet))
	for _, args := range [][]string{strings.Fields(unit[1]), daemonSet.Spec.Template.Spec.Containers[0].Args} {
		s := startServe(t, nil, append(args, "--backend=emu")...) // the last backend and address win
		s.get("/healthz")
		s.terminate()
	}
}

func TestServeOutlivesTheReaderOfItsLog(t *testing.T) {
	gone, log, err := os.Pipe()
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, gone.Close())
	cmd := command(t, "serve", "--backend=emu", "--json", "--listen=127.0.0.1:0")
	cmd.Stderr = log
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var serving struct{ URL string }
	assert.NoError(t, json.NewDecoder(stdout).Decode(&serving))
	_, body := httpGet(t, serving.URL)
	assert.Contains(t, body, "wavecount_waves_total")
	assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, cmd.Wait())
}
