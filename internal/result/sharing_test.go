package result_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
	"github.com/wavecount/wavecount/internal/multi"
	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/format"
)

// startRecording begins a recording on a GPU of its own. The function that it returns launches some
// waves and ends the recording.
func startRecording(ctx context.Context, dir string, waves int) (finish func() error) {
	gpu := emu.New()
	lib, err := counters.Open(ctx, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	var set *counters.EventSet
	if err == nil {
		set, err = lib.NewEventSet("SQ_WAVES")
	}
	var recorder *export.Recorder
	if err == nil {
		recorder, err = export.Record(ctx, set, dir, export.Options{Kernels: &counters.KernelOptions{}})
	}
	return func() error {
		if err != nil {
			return err
		}
		launching := gpu.Launch(emu.Kernel{Name: "k", Items: waves * emu.WaveSize})
		_, stopping := recorder.Stop(ctx)
		return multi.Join(launching, stopping, lib.Close())
	}
}

// assertTotal checks the first total of a folder, and a pattern for its notes.
func assertTotal(t *testing.T, dir, total, notes string) {
	t.Helper()
	r, err := loadReport(dir)
	require.NoError(t, err)
	assert.Equal(t, total, r.Totals[0].String())
	assert.Regexp(t, notes, fmt.Sprint(r.Notes))
}

const addedNote = `^\[several measurements .* are added\]$`

func TestRecordingsThatRunTogetherAreAllKept(t *testing.T) {
	for _, rank := range []string{"", "0"} {
		t.Setenv("RANK", rank)
		dir := t.TempDir()
		var all []func() error
		for range 16 {
			all = append(all, startRecording(t.Context(), dir, 10))
		}
		var finishing sync.WaitGroup
		for _, finish := range all {
			finishing.Go(func() { assert.NoError(t, finish()) })
		}
		finishing.Wait()
		assertTotal(t, dir, "160", addedNote)

		require.NoError(t, startRecording(t.Context(), dir, 7)())
		assertTotal(t, dir, "7", `^\[left out 16 results[^.]*\]$`)
	}
}

// The first and the last recording never run together, as in a queue of tasks with two workers.
func TestRecordingsThatOverlapInAChainAreOneMeasurement(t *testing.T) {
	dir := t.TempDir()
	first, long := startRecording(t.Context(), dir, 1), startRecording(t.Context(), dir, 20)
	require.NoError(t, first())
	require.NoError(t, startRecording(t.Context(), dir, 300)())
	require.NoError(t, long())
	assertTotal(t, dir, "321", addedNote)
}

func TestOnlyARerunReplacesARecording(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SLURM_JOB_ID", "1")
	require.NoError(t, startRecording(t.Context(), dir, 1)())
	require.NoError(t, startRecording(t.Context(), dir, 2)())
	assertTotal(t, dir, "2", `^\[\]$`)

	t.Setenv("SLURM_JOB_ID", "2") // It is the next task of a job array.
	require.NoError(t, startRecording(t.Context(), dir, 3)())
	assertTotal(t, dir, "3", "left out 1 results")
	kept, err := filepath.Glob(filepath.Join(dir, "pid_*"))
	require.NoError(t, err)
	require.Len(t, kept, 1)
	assertTotal(t, kept[0], "2", `^\[\]$`)
}

func TestARankOfAnEarlierBatchJobDoesNotFillAGap(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("WORLD_SIZE", "2")
	for _, task := range [][2]string{{"1", "0"}, {"1", "1"}, {"2", "0"}} {
		t.Setenv("SLURM_JOB_ID", task[0])
		t.Setenv("RANK", task[1])
		require.NoError(t, startRecording(t.Context(), dir, 5)())
	}
	assertTotal(t, dir, "5", "only 1 of the job's 2 ranks")
}

func TestStatsThatRunTogetherKeepTheirFiles(t *testing.T) {
	dir, began := t.TempDir(), time.Now()
	for i := range 3 {
		s := process(waves, 10)
		s.Job, s.ID, s.Start, s.End = result.NewName(), result.NewName(), began.Add(time.Duration(i)), began.Add(time.Second)
		m := &result.Manifest{Header: s.Header, Planned: 1, Executions: []result.Execution{{Recording: result.Recording{ID: s.ID}}}}
		require.NoError(t, format.WriteManifest(dir, m))
		own, err := format.MakeFolder(dir, &s)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(own, format.RegionsFile), []byte(regionFile(t, s)), 0o600))
		for _, name := range format.Files[:3] {
			require.NoError(t, os.WriteFile(filepath.Join(own, name), nil, 0o600))
		}
		job, err := format.LoadJob(dir, m)
		require.NoError(t, err)
		require.NoError(t, format.Flatten(dir, job))
	}
	assertTotal(t, dir, "30", addedNote)
	f, err := format.Load(dir)
	require.NoError(t, err)
	assert.Len(t, f.Manifests, 3)
}

func TestPAPIRegionsThatRunTogetherAreAllKept(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PAPI_OUTPUT_DIRECTORY", dir)
	t.Setenv("PAPI_EVENTS", "SQ_WAVES")
	runTogether := func(processes int) {
		var all []*export.PAPI
		for range processes {
			gpu := emu.New()
			p, err := export.OpenPAPI(t.Context(), counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
			require.NoError(t, err)
			require.NoError(t, p.Do(t.Context(), "r", func() error { return gpu.Launch(emu.Kernel{Items: emu.WaveSize}) }))
			all = append(all, p)
		}
		var closing sync.WaitGroup
		for _, p := range all {
			closing.Go(func() { assert.NoError(t, p.Close()) })
		}
		closing.Wait()
	}
	runTogether(8)
	assertTotal(t, dir, "8", addedNote)
	runTogether(1)
	assertTotal(t, dir, "1", `^\[\]$`)
}

func TestCommandsThatShareAResultFileBothWriteToIt(t *testing.T) {
	path := filepath.Join(folder(t, map[string]string{"out": "earlier\n"}), "out")
	var outputs []io.WriteCloser
	for range 2 {
		out, err := format.OpenOutput(path)
		require.NoError(t, err)
		outputs = append(outputs, out)
	}
	for i, out := range outputs {
		fmt.Fprintln(out, "interval", i)
		fmt.Fprintln(out, "result", i)
		require.NoError(t, out.Close())
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "interval 0\nresult 0\ninterval 1\nresult 1\n", string(text))
}

// The third command begins after the first has written, as in a queue of tasks with two workers.
func TestACommandThatJoinsLaterKeepsTheOthersResults(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("commands see each other only on Linux")
	}
	path := filepath.Join(t.TempDir(), "out")
	begin := func(name string) (finish func()) {
		out, err := format.OpenOutput(path)
		require.NoError(t, err)
		return func() {
			fmt.Fprintln(out, name)
			require.NoError(t, out.Close())
		}
	}
	first, long := begin("first"), begin("long")
	first()
	begin("third")()
	long()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "first\nthird\nlong\n", string(text))
}
