//go:build linux && (amd64 || arm64)

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/agent/agenttest"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/nvidia/nvidiatest"
	"github.com/wavecount/wavecount/internal/testenv"
)

type profileFigure struct {
	Value, Error float64
	Estimated    bool
}

type profileKernel struct {
	Name     string
	Launches profileFigure
	Time     profileFigure `json:"time_ns"`
	Values   map[string]profileFigure
	Profile  struct {
		Verdict string
		Bytes   uint64
		Shapes  []map[string]json.RawMessage
	}
}

// profileResult is the JSON of profile, as a user's script would read it.
type profileResult struct {
	Incomplete       bool
	Notes            []string
	Processes, Ranks int
	Kernels          []profileKernel
	Regions          []struct {
		Path      string
		Calls     profileFigure
		Time      profileFigure `json:"time_ns"`
		Inclusive map[string]profileFigure
		Profile   struct{ Launches float64 }
	}
	Sections struct {
		GPUs []struct {
			Device    int
			Busy      float64  `json:"busy_ns"`
			WaveError *float64 `json:"wave_error"`
		}
	}

	outcome
}

func (r profileResult) notes() string { return strings.Join(r.Notes, "\n") }

func (r profileResult) launches() counts {
	launches := counts{}
	for _, k := range r.Kernels {
		launches[k.Name] = k.Launches.Value
	}
	return launches
}

func (r profileResult) regionLaunches() counts {
	launches := counts{}
	for _, g := range r.Regions {
		launches[g.Path] = g.Profile.Launches
	}
	return launches
}

func (r profileResult) kernel(t *testing.T, name string) profileKernel {
	t.Helper()
	i := slices.IndexFunc(r.Kernels, func(k profileKernel) bool { return strings.Contains(k.Name, name) })
	require.GreaterOrEqual(t, i, 0, "there is no %s in %v\n%s", name, r.launches(), r.notes())
	return r.Kernels[i]
}

// profileRig runs profile with more variables in its environment.
type profileRig struct {
	env              []string
	program, standIn string
}

func (r profileRig) text(t *testing.T, code int, args ...string) outcome {
	t.Helper()
	cmd := command(t, append([]string{"profile"}, args...)...)
	cmd.Env = slices.Concat(cmd.Env, []string{"STANDIN_SHARED=" + filepath.Join(t.TempDir(), "gpu")}, r.env)
	got := finish(t, cmd)
	require.Equal(t, code, got.code, "profile %q\n%s%s", args, got.stdout, got.stderr)
	return got
}

// json returns the result, and the command's own output.
func (r profileRig) json(t *testing.T, code int, args ...string) profileResult {
	t.Helper()
	path := filepath.Join(t.TempDir(), "result.json")
	got := profileResult{outcome: r.text(t, code, append([]string{"--json", "--result-file", path}, args...)...)}
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &got), "%s", data)
	return got
}

// run profiles the steps of testdata/profile/program.c.
func (r profileRig) run(t *testing.T, code int, steps string, flags ...string) profileResult {
	t.Helper()
	return r.json(t, code, slices.Concat(flags, []string{"--", r.program}, strings.Fields(steps))...)
}

func stepLaunches(n float64) counts { return counts{"forward(float*)": n, "tiny": n, "backward": n} }

func newProfileRig(t *testing.T, standIn string, flags ...string) profileRig {
	t.Helper()
	r := profileRig{standIn: standIn, program: filepath.Join(t.TempDir(), "program")}
	testenv.CC(t, append(slices.Clone(flags), "-o", r.program, "testdata/profile/program.c", standIn, "-ldl", "-pthread")...)
	r.env = []string{"WAVECOUNT_CUDA_LIB=" + standIn, "WAVECOUNT_CUPTI_LIB=" + standIn, "WAVECOUNT_LIB=/no/core/is/needed"}
	return r
}

func TestProfileOnTheStandIn(t *testing.T) {
	r := newProfileRig(t, nvidiatest.BuildStandIn(t, t.TempDir()))
	for name, test := range map[string]func(*testing.T){
		"known answers": r.knownAnswers, "the folder": r.folder, "windows": r.windows, "ranges": r.ranges, "endings": r.endings,
		"a Go program": r.goProgram, "processes and GPUs": r.processes, "losses": r.losses, "without counters": r.withoutCounters,
		"chosen events": r.chosenEvents, "bad usage": r.badUsage, "sanitizers": r.sanitizers, "the page": r.page,
		"ranges with payloads": r.payloads,
	} {
		t.Run(name, test)
	}
}

// The counters over time come from the trace, which profile otherwise keeps only with -o.
func (r profileRig) page(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.html")
	r.run(t, 0, "sleep=100 steps=1000", "--html", path)
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(written), `{"text":"forward(float*)"}`)
	assert.Regexp(t, `"name":"bytes_read","unit":"\w+/s","values":\[[^]]*[1-9]`, string(written))
}

func (r profileRig) knownAnswers(t *testing.T) {
	got := r.run(t, 0, "sleep=100 steps=1000 transfers")
	assert.False(t, got.Incomplete, got.notes())
	for name, want := range map[string]struct{ nanoseconds, waves float64 }{"forward": {93_000, 32_000}, "backward": {147_000, 4000}} {
		k := got.kernel(t, name)
		assert.Equal(t, profileFigure{Value: 1000 * want.nanoseconds}, k.Time)
		assert.Equal(t, profileFigure{Value: 1000 * want.waves}, k.Values["waves"])
		// Of the stand-in's 20 instructions for each wave, 9 are taken to be those of tracing.
		for counter, perWave := range map[string]float64{"bytes_read": 256, "instructions": 11} {
			f := k.Values[counter]
			require.True(t, f.Estimated, got.notes())
			assert.InEpsilon(t, 1000*want.waves*perWave, f.Value, 0.05, "%s of %s", counter, name)
			assert.InDelta(t, 1000*want.waves*perWave, f.Value, f.Error, "%s of %s", counter, name)
		}
	}
	assert.Equal(t, "too small", got.kernel(t, "tiny").Profile.Verdict)
	assert.EqualValues(t, 1<<16, got.kernel(t, "[memset]").Profile.Bytes)
	assert.EqualValues(t, 1<<15, got.kernel(t, "[copy within the GPU]").Profile.Bytes)
	shapes, err := json.Marshal(got.kernel(t, "forward").Profile.Shapes)
	require.NoError(t, err)
	assert.JSONEq(t, `[{"grid": [4000, 1, 1], "workgroup": [256, 1, 1], "registers": 32, "static_shared_bytes": 0, "dynamic_shared_bytes": 83000,
		"possible_occupancy": 25, "occupancy_limit": "shared memory", "launches": 1000, "time_ns": 93000000}]`, string(shapes))
	assert.InDelta(t, 271e6+20_000, got.Sections.GPUs[0].Busy, 0)

	assert.Equal(t, counts{"step": 3000, "step/forward": 2000, "step/backward": 1000}, got.regionLaunches())
	assert.Equal(t, []float64{1000, 271e6}, []float64{got.Regions[0].Calls.Value, got.Regions[0].Time.Value})
	assert.InEpsilon(t, 1000*36_016*256, got.Regions[0].Inclusive["bytes_read"].Value, 0.05)
}

func (r profileRig) folder(t *testing.T) {
	dir, longer := t.TempDir(), t.TempDir()
	printed := r.text(t, 0, "-o", dir, "--top", "15", r.program, "steps=300", "sync")
	assert.Equal(t, printed.stdout, wavecount(t, 0, "report", dir).stdout)
	assert.Regexp(t, `54.2% +300 +147.00 us +backward\n`, printed.stdout)

	var trace struct {
		TraceEvents []struct {
			Ph, Cat, Name string
			Dur           float64
			Args          struct{ Region string }
		}
	}
	data, err := os.ReadFile(filepath.Join(dir, "trace.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &trace))
	events := counts{}
	for _, e := range trace.TraceEvents {
		events[e.Ph+" "+e.Cat+" "+e.Name+" "+e.Args.Region]++
		assert.True(t, e.Cat != "kernel" || e.Name != "backward" || e.Dur == 147, "%+v", e)
	}
	assert.InDelta(t, 300, events["X kernel backward step/backward"], 0)
	assert.InDelta(t, 300, events["X region step "], 0)
	assert.Positive(t, events["C  bytes_read/s "])

	data, err = os.ReadFile(filepath.Join(dir, "counters.pb.gz"))
	require.NoError(t, err)
	parsed, err := profile.ParseData(data)
	require.NoError(t, err)
	assert.Equal(t, []int64{300 * 93_000, 300, 300 * 32_000}, parsed.Sample[0].Value[:3])

	r.text(t, 0, "-o", longer, r.program, "steps=400")
	assert.Contains(t, wavecount(t, cli.ExitOK, "diff", "--time", dir, dir).stdout, "waves")
	assert.Contains(t, wavecount(t, cli.ExitFailed, "diff", "--time", dir, longer).stdout, "backward")
}

func (r profileRig) windows(t *testing.T) {
	for flags, want := range map[string]counts{
		"--range step:10-12":                  stepLaunches(3),
		"--range step:19-":                    stepLaunches(2),
		"--range step:7":                      stepLaunches(1),
		"--range backward":                    {"backward": 20},
		"--from-start=false":                  stepLaunches(6),
		"--from-start=false --range step:1-9": stepLaunches(4),
		"--duration 1h":                       stepLaunches(20),
	} {
		got := r.run(t, 0, "steps=5 start steps=6 stop steps=9", strings.Fields(flags)...)
		assert.Equal(t, want, got.launches(), flags)
		assert.False(t, got.Incomplete, got.notes())
	}
	assert.InDelta(t, 3, r.run(t, 0, "steps=20", "--range", "step:10-12").Regions[0].Calls.Value, 0)
	late := r.run(t, 0, "sleep=30 steps=2", "--delay", "20ms")
	assert.Equal(t, stepLaunches(2), late.launches())
	for flags, note := range map[string]string{
		"--range stop":       `no process opened and closed a range named "stop"`,
		"--range step:2-5":   `only 3 ranges named "step"`,
		"--delay 1h":         "all 9 launches lay outside the window",
		"--duration 1ns":     "all 9 launches lay outside the window",
		"--from-start=false": "all 9 launches lay outside the window",
	} {
		got := r.run(t, 0, "steps=3", strings.Fields(flags)...)
		assert.True(t, got.Incomplete)
		assert.Contains(t, got.notes(), note)
	}
}

func (r profileRig) ranges(t *testing.T) {
	assert.Equal(t, counts{"größe": 1, "größe/registered": 1}, r.run(t, 0, "odd_ranges").regionLaunches())
	assert.Equal(t, counts{"tiny": 1}, r.run(t, 0, "steps=1 odd_ranges", "--range", "größe").launches())
	deep := r.run(t, 0, "deep=3000 steps=1")
	assert.Equal(t, stepLaunches(1), deep.launches())
	assert.Len(t, deep.Regions, 1000)
}

func (r profileRig) payloads(t *testing.T) {
	program := filepath.Join(t.TempDir(), "payloads")
	testenv.CC(t, "-isystem", filepath.Join(nvidiatest.Toolkits(t)[0], "include"), "-o", program, "testdata/profile/payloads.c", r.standIn, "-ldl")
	got := r.json(t, 0, program)
	assert.Equal(t, counts{"tiny": 5}, got.launches())
	assert.Equal(t, counts{"pushed": 2, "pushed/[payload]": 1, "started": 1, "[payload]": 1}, got.regionLaunches())
	assert.Equal(t, counts{"tiny": 2}, r.json(t, 0, "--range", "pushed", program).launches())
}

func (r profileRig) endings(t *testing.T) {
	for ending, code := range map[string]int{"": 0, "exit=3": 3, "_exit=4": 4, "exec": 0, "fork": 0} {
		// The last kernel is still running when the program ends.
		got := r.run(t, code, "steps=5 long=50 "+ending)
		assert.InDelta(t, 5, got.launches()["backward"], 0, ending)
		assert.InDelta(t, 1, got.launches()["long"], 0, ending)
		assert.False(t, got.Incomplete, got.notes())
	}
	killed := r.run(t, 128+int(syscall.SIGKILL), "steps=5 kill")
	assert.True(t, killed.Incomplete)
	assert.Contains(t, killed.notes(), "it was killed")
	endless := r.run(t, 0, "steps=5 long=4000")
	assert.Equal(t, stepLaunches(5), endless.launches())
	assert.Contains(t, endless.notes(), "1 of its launches still ran")
}

func (r profileRig) goProgram(t *testing.T) {
	program := filepath.Join(t.TempDir(), "goprogram")
	built := finish(t, exec.CommandContext(t.Context(), testenv.Tool(t, "go"), "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./testdata/stat/goprogram"))
	require.Zero(t, built.code, built.stderr)
	for ending, code := range map[string]int{"return": 0, "exit": 3, "panic": 2} {
		got := r.json(t, code, program, r.standIn, "300", ending)
		assert.Equal(t, counts{"spin": 300}, got.launches(), ending)
		assert.False(t, got.Incomplete, got.notes())
	}
}

func (r profileRig) processes(t *testing.T) {
	got := r.run(t, 0, "fork steps=2 device=1 steps=4")
	assert.Equal(t, stepLaunches(7), got.launches())
	assert.Equal(t, 2, got.Processes)
	require.Len(t, got.Sections.GPUs, 2)

	// A rank is read from a process that still runs, so each of these waits a moment before it
	// ends.
	got = r.json(t, 0, "sh", "-c", `export WORLD_SIZE=2; RANK=0 $0 steps=3 sleep=500 & RANK=1 $0 device=1 steps=5 sleep=500; wait`, r.program)
	assert.Equal(t, stepLaunches(8), got.launches())
	assert.Equal(t, 2, got.Ranks)

	dir := t.TempDir()
	for _, rank := range []string{"0", "1"} {
		asRank := r
		asRank.env = append(slices.Clip(r.env), "WORLD_SIZE=2", "RANK="+rank)
		asRank.run(t, 0, "device="+rank+" steps=3", "-o", dir)
	}
	assert.Regexp(t, `(?s)rank 1, GPU 1.*\s6 +147.00 us.*Kernels over 2 ranks`, wavecount(t, 0, "report", dir).stdout)
}

func (r profileRig) losses(t *testing.T) {
	flood := r.run(t, 0, "flood=60000")
	assert.Equal(t, counts{"tiny": 60_000}, flood.launches(), "more than the record stream holds")
	for steps, note := range map[string]string{
		"drop=7 steps=1": "7 launches are missing",
		"refuse steps=1": "CUPTI refused to trace it",
		"sleep=0":        "no process of the command loaded",
		"device=0":       "was not seen to launch a kernel",
	} {
		got := r.run(t, 0, steps)
		assert.True(t, got.Incomplete, steps)
		assert.Contains(t, got.notes(), note)
	}
	shared := r.run(t, 0, "beside=500")
	assert.Equal(t, "shared GPU", shared.kernel(t, "backward").Profile.Verdict)
	assert.NotContains(t, shared.kernel(t, "backward").Values, "bytes_read")
}

func (r profileRig) withoutCounters(t *testing.T) {
	r.env = append(slices.Clip(r.env), "STANDIN_NO_PERMISSION=1")
	got := r.run(t, 0, "steps=3")
	assert.Equal(t, stepLaunches(3), got.launches())
	assert.Equal(t, profileFigure{Value: 3 * 147_000}, got.kernel(t, "backward").Time)
	assert.False(t, got.Incomplete)
	assert.Regexp(t, "GPU 0 has times but no counters.*CAP_PERFMON", got.notes())
}

func (r profileRig) chosenEvents(t *testing.T) {
	got := r.text(t, 0, "-e", "pcie__read_bytes", "--sort", "pcie__read_bytes.sum", r.program, "steps=1000")
	assert.Regexp(t, `pcie__read_bytes.sum +verdict +kernel\n.* 93.00 us +1[23]\d,\d\d\d,\d\d\d ±\d%  +forward\n`, got.stdout)
	assert.Contains(t, r.text(t, 0, "--sort", "nothing", r.program, "steps=1").stderr, `--sort: cannot rank by "nothing"`)
}

func (r profileRig) badUsage(t *testing.T) {
	for args, message := range map[string]string{
		"":                      "there is no command",
		"--range :3 true":       "needs the name",
		"--range step:0 true":   "FIRST must be at least 1",
		"--range step:5-4 true": "LAST at least FIRST",
		"--range step:1-0 true": "LAST at least FIRST",
		"--delay -1s true":      "--delay needs",
		"--duration 0s true":    "--duration needs",
		"--mode intercept true": "stat --kernels",
		"-e nothing true":       "unknown event",
		"-e perf:::faults true": "cannot be divided among kernels",

		"--range step:99999999999999999999 true":                   "FIRST must be",
		"-e gpu:::waves:device=1 true":                             "names a device",
		"-e gpu:::waves,tpc__warps_active_shader_cs_realtime true": "need 2 passes",
	} {
		assert.Contains(t, r.text(t, cli.ExitUsage, strings.Fields(args)...).stderr, message)
	}
	assert.Contains(t, r.text(t, 0, "--backend", "emu", "true").stdout, "sees no other process")
	r.env = append(slices.Clip(r.env), "NVTX_INJECTION64_PATH=/another/tool")
	assert.Contains(t, r.text(t, cli.ExitFailed, "true").stderr, "/another/tool")
}

func (r profileRig) sanitizers(t *testing.T) {
	if testing.Short() {
		t.Skip("the agent is the same in every build of the tests")
	}
	for name, flags := range agenttest.Sanitizers {
		agent, sanitized := agenttest.Agent(t, flags...), newProfileRig(t, r.standIn, flags...)
		got := sanitized.json(t, 0, "env", "CUDA_INJECTION64_PATH="+agent, "NVTX_INJECTION64_PATH="+agent, "ASAN_OPTIONS=detect_leaks=0",
			sanitized.program, "steps=400", "odd_ranges", "transfers")
		assert.InDelta(t, 400, got.launches()["backward"], 0, name)
		assert.NotContains(t, got.stderr, "Sanitizer")
		sanitizedOnROCm(t, agent, flags)
	}
}

func TestStatCountsOnlyItsWindow(t *testing.T) {
	r := newProfileRig(t, nvidiatest.BuildStandIn(t, t.TempDir()))
	core := "WAVECOUNT_LIB=" + agenttest.Library(t)
	rig := statRig(r.env).with(core)
	run := func(flags string) statResult {
		return rig.json(t, 0, slices.Concat(strings.Fields(flags), []string{"-e", "waves", r.program, "steps=5", "start", "steps=6", "stop", "steps=9"})...)
	}
	for flags, steps := range map[string]float64{
		"--range step:10-12": 3, "--from-start=false": 6, "-k --from-start=false --range step:1-9": 4, "--duration 1h": 20,
	} {
		got := run(flags)
		assert.Equal(t, stepLaunches(steps), got.launches(), flags)
		assert.Equal(t, counts{gpuWaves: steps * 36_016}, got.totals(), flags)
		assert.False(t, got.Incomplete, got.notes())
	}
	assert.Equal(t, "tiny", run("--range forward:1 --sort waves").Kernels[1].Name)
	never := run("--delay 1h")
	assert.True(t, never.Incomplete)
	assert.Contains(t, never.notes(), "none of its launches lay in the window")

	assert.Contains(t, rig.text(t, cli.ExitUsage, "--mode=sampling", "--delay=1s", "true").stderr, "use --mode intercept")
	assert.Contains(t, rig.text(t, cli.ExitUsage, "--collectives", "--delay=1s", "true").stderr, "takes no window")
}

func TestProfileDemo(t *testing.T) {
	dir := t.TempDir()
	var got profileResult
	require.NoError(t, json.Unmarshal([]byte(profileRig{}.text(t, 0, "--json", "--demo", "-o", dir).stdout), &got))
	for name, verdict := range map[string]string{"copy": "memory", "sine": "FP32", "chase": "latency"} {
		assert.Equal(t, verdict, got.kernel(t, name).Profile.Verdict)
	}
	assert.Contains(t, wavecount(t, 0, "report", dir).stdout, "Kernels by GPU time")
	assert.Contains(t, profileRig{}.text(t, cli.ExitUsage, "--demo", "true").stderr, "kernels of its own")

	fitted, whole := wavecount(t, 0, "diff", "--width=100", dir, dir).stdout, wavecount(t, 0, "diff", dir, dir).stdout
	assert.Regexp(t, `(?m)^ +bytes_read +~[\d.]+ MB +~[\d.]+ MB `, fitted)
	assert.Regexp(t, `(?m)^ +DRAM % of peak +~[\d.]+ `, fitted)
	assert.Regexp(t, `(?m)^ +bytes_read +~[\d,]{11} `, whole)
	assert.NotContains(t, whole, "% of peak", "a script finds each counter under its name")
}
