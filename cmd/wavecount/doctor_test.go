package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/cmd/wavecount/internal/doctor"
	"github.com/wavecount/wavecount/internal/cli"
)

// examined runs the doctor with more variables in its environment.
func examined(t *testing.T, code int, env []string, args ...string) doctor.Report {
	t.Helper()
	cmd := command(t, append([]string{"doctor", "--json"}, args...)...)
	cmd.Env = append(cmd.Env, env...)
	got := finish(t, cmd)
	require.Equal(t, code, got.code, got.stdout+got.stderr)
	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &report))
	require.Equal(t, code == cli.ExitOK, report.Passed)
	return report
}

func soundTrials(perLaunch uint64) []doctor.Trial {
	reads := []uint64{0, perLaunch, 2 * perLaunch, 3 * perLaunch}
	return []doctor.Trial{
		{Mode: "intercept", Passed: true, WavesPerLaunch: perLaunch, Reads: reads},
		{Mode: "sampling", Passed: true, WavesPerLaunch: perLaunch, Reads: reads},
	}
}

func TestDoctorCountsInBothModes(t *testing.T) {
	report := examined(t, cli.ExitOK, []string{"ROCP_HSA_INTERCEPT=1", "CUDA_API_TOKEN=private"}, "--backend=emu")
	assert.Equal(t, soundTrials(16384), report.Backends[0].Devices[0].Trials)
	assert.Equal(t, "1", report.Host.Environment["ROCP_HSA_INTERCEPT"])
	assert.NotContains(t, report.Host.Environment, "CUDA_API_TOKEN")
}

func TestDoctorPrintsOneMode(t *testing.T) {
	got := wavecount(t, cli.ExitOK, "doctor", "--backend=emu", "--mode=sampling")
	assert.Contains(t, got.stdout, "    sampling: ok, 49152 waves after 3 launches of 16384\n")
	assert.NotContains(t, got.stdout, "intercept:")
}

func TestDoctorFailsWithoutTheBackendAskedFor(t *testing.T) {
	report := examined(t, cli.ExitFailed, []string{"CUDA_VISIBLE_DEVICES="}, "--backend=cuda")
	assert.NotEqual(t, doctor.On, report.Backends[0].State)
	assert.NotEmpty(t, report.Backends[0].Reason)
	assert.NotEmpty(t, report.Backends[0].Remedy)
}
