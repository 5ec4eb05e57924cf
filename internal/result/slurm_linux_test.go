package result_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/internal/testenv"
)

// isolated is set in the copy of the test that has namespaces of its own.
const isolated = "WAVECOUNT_TEST_ISOLATED"

// slurmConfig is that of one node with six processors. The one argument is a scratch folder.
const slurmConfig = `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=%[1]s
SlurmdSpoolDir=%[1]s
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=6
PartitionName=all Nodes=localhost Default=YES State=UP
`

// This Slurm asks for no credentials, so it runs in a network namespace that has only loopback. It
// also has a process namespace, so that its daemons end with the test.
func TestRanksUnderRealSlurm(t *testing.T) {
	if testing.Short() || os.Getuid() != 0 {
		t.Skip("starts Slurm, which takes some seconds and needs root")
	}
	for _, tool := range []string{"slurmctld", "slurmd", "srun", "mpirun"} {
		testenv.Tool(t, tool)
	}
	if os.Getenv(isolated) == "" {
		rerunIsolated(t)
		return
	}
	startSlurm(t)
	const batch = "sbatch -Q -n 6 --wait -o out --wrap "
	const mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo"
	for _, c := range []struct{ script, want string }{
		{"srun -n 3 $TASK results", "0/3 1/3 2/3"},
		{"srun -n 1 $TASK results", "none"},
		{"srun --mpi=pmi2 -n 2 $TASK results", "0/2 1/2"},
		{"srun --mpi=pmix -n 2 $TASK results", "0/2 1/2"},
		{"srun --mpi=pmix -n 1 $TASK results", "none"},
		{"salloc -Q -n 6 $TASK results", "none"},
		{"salloc -Q -n 6 srun --preserve-env -n 2 $TASK results", "0/2 1/2"},
		{"salloc -Q -n 6 srun --interactive --preserve-env $TASK results", "none"},
		{batch + "'$TASK results' && cat out", "none"},
		{batch + "'srun -n 2 $TASK results' && cat out", "0/2 1/2"},
		{batch + "'" + mpirun + " -n 3 $TASK results' && cat out", "0/3 1/3 2/3"},
		// A script that a step submits inherits the step's variables.
		{"SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 " + batch + "'$TASK results' && cat out", "none"},
	} {
		dir := t.TempDir()
		ranks := strings.Fields(shell(t, "cd "+dir+" && "+c.script))
		slices.Sort(ranks)
		assert.Equal(t, c.want, strings.Join(ranks, " "), c.script)
		r, err := loadReport(filepath.Join(dir, "results"))
		require.NoError(t, err, c.script)
		assert.Equal(t, fmt.Sprint(100*len(ranks), len(ranks), []string{}), fmt.Sprint(r.Totals[0], r.Ranks, r.Notes), c.script)
	}
}

func rerunIsolated(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// The shell is process 1, and so collects the orphans that Slurm would otherwise wait for.
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-c", `"$@"; exit`, "init"}, testenv.SelfArgs(t)...)...)
	cmd.Env = append(os.Environ(), isolated+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Unshareflags: unix.CLONE_NEWNS,
	}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, unix.EPERM) {
		t.Skip("may not make namespaces, as in a container without CAP_SYS_ADMIN")
	}
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func startSlurm(t *testing.T) {
	require.Equal(t, 1, os.Getppid(), "the test must have namespaces of its own")
	require.NoError(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	require.NoError(t, unix.Sethostname([]byte("localhost")))
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	up, err := unix.NewIfreq("lo")
	require.NoError(t, err)
	up.SetUint16(unix.IFF_UP)
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up))
	// The C library resolves no name for Slurm while 127.0.0.1 is the only address.
	alias, err := unix.NewIfreq("lo:1")
	require.NoError(t, err)
	require.NoError(t, alias.SetInet4Addr([]byte{127, 0, 0, 2}))
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))

	dir := t.TempDir()
	config := filepath.Join(dir, "slurm.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, slurmConfig, dir), 0o600))
	t.Setenv("SLURM_CONF", config)
	for _, daemon := range []string{"slurmctld", "slurmd"} {
		cmd := exec.CommandContext(t.Context(), daemon, "-D")
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
	}
	require.Eventually(t, func() bool {
		state, _ := exec.CommandContext(t.Context(), "sinfo", "-h", "-o", "%t").Output()
		return string(state) == "idle\n"
	}, time.Minute, 100*time.Millisecond, "the node did not come up")
}
