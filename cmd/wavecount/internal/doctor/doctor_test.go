package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/cli/backend"
)

const childFlag = "-as-child"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == childFlag {
		misbehave(os.Args[2], os.Args[3])
		return
	}
	os.Exit(m.Run())
}

// misbehave is a child on a machine with the named fault.
func misbehave(fault, argument string) {
	c := &child{w: os.Stdout}
	if err := json.Unmarshal([]byte(argument), &c.request); err != nil {
		panic(err)
	}
	fmt.Print("a vendor's banner, without a newline")
	c.Survey = Backend{State: On, Devices: []Device{{Name: "large"}, {Index: 1, Name: "integrated", Trouble: Trouble{Reason: "too old"}}}}
	c.Trial.Passed = true
	switch {
	case fault == "no GPU" && c.Backend != backend.Emu:
		c.Survey = Backend{State: Absent, Trouble: Trouble{Reason: "no driver"}}
	case fault == "no usable device":
		c.Survey.Devices = c.Survey.Devices[1:]
	case fault == "sampling only" && c.Mode == counters.Intercept:
		c.Survey.Devices[0].Reason = "no intercept mode"
		c.Trial = Trial{Trouble: Trouble{Reason: "no intercept mode"}}
	case fault == "crash" && c.Device != nil && c.Mode == counters.Intercept:
		c.begin("starting the counters")
		panic("an assertion failed")
	case fault == "hang":
		c.begin("opening")
		<-time.After(time.Hour)
	}
	c.Done = true
	c.begin("exiting")
	if fault == "crash at exit" {
		os.Exit(3)
	}
}

func machineWith(t *testing.T, fault, name string) Options {
	t.Helper()
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	self, err := os.Executable()
	require.NoError(t, err)
	return Options{Backend: name, Timeout: time.Minute, Child: []string{self, childFlag, fault}, Progress: func(string) {}}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		fault, backend string
		passed         bool
		summary        string
	}{
		{"none", backend.Auto, true, "Every trial passed."},
		{"no GPU", backend.Auto, true, "No GPU was found. The software GPU, emu, counts correctly."},
		{"no GPU", backend.ROCm, false, "FAILED: rocm is absent."},
		{"no usable device", backend.ROCm, false, "FAILED: rocm has no device that can count."},
		{"sampling only", backend.ROCm, false, "FAILED: rocm device 0 does not count in intercept mode."},
	} {
		report := Examine(t.Context(), machineWith(t, c.fault, c.backend))
		assert.Equal(t, c.passed, report.Passed, c.fault)
		assert.Equal(t, c.summary, report.Summary)
	}
}

func TestACrashFailsOnlyItsTrial(t *testing.T) {
	report := Examine(t.Context(), machineWith(t, "crash", backend.ROCm))
	assert.False(t, report.Passed)
	trials := report.Backends[0].Devices[0].Trials
	require.Len(t, trials, 2)
	assert.Equal(t, "the child process ended (exit status 2) while starting the counters", trials[0].Reason)
	assert.Equal(t, Trial{Mode: "sampling", Passed: true}, trials[1])

	var text strings.Builder
	require.NoError(t, report.Print(&text))
	for _, want := range []string{"intercept: FAILED", "an assertion failed", "sampling: ok", "cannot count\n      why: too old"} {
		assert.Contains(t, text.String(), want)
	}
}

func TestACrashAfterTheAnswerIsAFailure(t *testing.T) {
	b := machineWith(t, "crash at exit", backend.ROCm).surveyIn(t.Context(), backend.ROCm, counters.Sampling)
	assert.Equal(t, Broken, b.State)
	assert.Contains(t, b.Reason, "(exit status 3) while exiting")
}

func TestAHangIsCutShort(t *testing.T) {
	o := machineWith(t, "hang", backend.CUDA)
	o.Timeout = 200 * time.Millisecond
	b := o.surveyIn(t.Context(), backend.CUDA, counters.Sampling)
	assert.Equal(t, Broken, b.State)
	assert.Contains(t, b.Reason, "no answer in 200ms")
}

func TestOutputIsBounded(t *testing.T) {
	var l listener
	for _, text := range []string{strings.Repeat("x", 3*longestLine), marker + `{"St`, `ep":"reading"}` + "\n"} {
		_, err := io.WriteString(&l, text)
		require.NoError(t, err)
	}
	last, output := l.result()
	assert.Equal(t, "reading", last.Step)
	assert.Len(t, output, keptOutput)
}

func TestAssess(t *testing.T) {
	for name, c := range map[string]struct {
		mode          counters.Mode
		reads         []uint64
		passed, noted bool
	}{
		"exact":                    {counters.Intercept, []uint64{0, 10, 20}, true, false},
		"zeros":                    {counters.Sampling, []uint64{0, 0, 0}, false, false},
		"one kernel behind":        {counters.Intercept, []uint64{0, 0, 10}, false, false},
		"counted twice":            {counters.Intercept, []uint64{0, 20, 40}, false, false},
		"another process":          {counters.Sampling, []uint64{3, 15, 25}, true, true},
		"a miss behind other work": {counters.Sampling, []uint64{50, 60, 60}, false, false},
	} {
		note, err := assess(c.mode, 10, c.reads)
		assert.Equal(t, c.passed, err == nil, name)
		assert.Equal(t, c.noted, note != "", name)
	}
}

func TestExplainFindsAWrappedRemedy(t *testing.T) {
	inner := &driver.Error{Kind: driver.ErrPermission, Remedy: "join the render group"}
	assert.Equal(t, Trouble{Reason: "rocm: opening: no permission to read counters", Remedy: "join the render group"},
		explain(fmt.Errorf("rocm: %w", &driver.Error{Detail: "opening", Cause: inner})))
}
