package result_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/result"
)

// asTask makes the test binary act as one task of a job. It prints its rank and, if it has an
// argument, records 100 waves in the folder of that name.
const asTask = "WAVECOUNT_TEST_AS_TASK"

var launcherVariable = regexp.MustCompile(`^(RANK|WORLD_SIZE|(OMPI|MV2|ALPS|PMIX?|PALS|FLUX|JSM|LSF|LSB|PBS)_\w+|SLURM_\w+)$`)

func TestMain(m *testing.M) {
	if os.Getenv(asTask) != "" {
		fmt.Println(rankText())
		if len(os.Args) > 1 {
			if err := startRecording(context.Background(), os.Args[1], 100)(); err != nil {
				panic(err)
			}
		}
		return
	}
	// The tests may themselves run under a launcher.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); launcherVariable.MatchString(name) {
			os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func rankText() string {
	rank, size, ok := result.Rank()
	if !ok {
		return "none"
	}
	return fmt.Sprintf("%d/%d", rank, size)
}

// shell runs a script in which $TASK is a command that acts as a task, and returns its output.
func shell(t *testing.T, script string) string {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Env, cmd.Stderr = append(os.Environ(), asTask+"=1", "TASK="+self, "GORACE=atexit_sleep_ms=0"), t.Output()
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", script, out)
	return strings.TrimSpace(string(out))
}

func TestRankUnderEachLauncher(t *testing.T) {
	const batch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=6 "
	const step = batch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 "
	for name, c := range map[string]struct{ variables, want string }{
		"nothing":                 {"", "none"},
		"Flux":                    {"FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3", "2/3"},
		"PALS":                    {"PALS_RANKID=5", "5/0"},
		"PALS with PMI":           {"PALS_RANKID=5 ALPS_APP_PE=5 PMI_RANK=5 PMI_SIZE=8", "5/8"},
		"MVAPICH":                 {"MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=4", "1/4"},
		"Intel MPI in a step":     {step + "PMI_RANK=3 PMI_SIZE=4", "3/4"},
		"jsrun":                   {"JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=6 PMIX_RANK=3", "3/6"},
		"blaunch counts from 1":   {"LSF_PM_TASKID=1", "0/0"},
		"torchrun in a step":      {step + "RANK=9 WORLD_SIZE=16", "9/16"},
		"Flux in a step":          {step + "FLUX_TASK_RANK=4 FLUX_JOB_SIZE=5", "4/5"},
		"a batch script":          {batch, "none"},
		"one rank in a script":    {batch + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", "none"},
		"a step":                  {step, "0/2"},
		"the shell of salloc":     {step + "SLURM_STEP_NUM_TASKS=1", "none"},
		"a step of one with PMIx": {step + "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", "none"},
		"one worker in each task": {step + "SLURM_PROCID=1 RANK=0 WORLD_SIZE=1", "1/2"},
		"nonsense":                {"RANK=high PMI_RANK=-1 LSF_PM_TASKID=0", "none"},
	} {
		t.Run(name, func(t *testing.T) {
			for variable := range strings.FieldsSeq(c.variables) {
				key, value, _ := strings.Cut(variable, "=")
				t.Setenv(key, value)
			}
			assert.Equal(t, c.want, rankText())
		})
	}
}

func TestTheInnermostLauncherWins(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows a process's ancestors")
	}
	const mpi, flux = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "FLUX_TASK_RANK=6 FLUX_JOB_SIZE=8"
	// Each shell stands for a launcher. The last command keeps it from being replaced by its child.
	const nested = `%s sh -c '%s sh -c "$TASK; true"; true'`
	assert.Equal(t, "6/8", shell(t, fmt.Sprintf(nested, mpi, flux)))
	assert.Equal(t, "1/2", shell(t, fmt.Sprintf(nested, flux, mpi)))
	assert.Equal(t, "1/2", shell(t, fmt.Sprintf(nested, "RANK=0 WORLD_SIZE=4", mpi)))
}
