//go:build linux && amd64

// Package amdtest builds a stand-in for ROCm, so that tests can run the AMD backend without a GPU.
// It is our own C code with the binary interface of rocprofiler-sdk, HIP and HIP's compiler. It
// imitates the real libraries' pitfalls, and aborts the process where they would abort or deadlock.
// A test that passes on it proves nothing about AMD's hardware.
//
// ROCm can be set up only once in a process, so each test runs in a child process:
//
//	func TestSomething(t *testing.T) {
//		if !amdtest.Child(t, amdtest.Machine{}) {
//			return
//		}
//		// rocprof.New and hipkernels.NewRuntime now find the stand-in.
//	}
//
// A kernel of W waves counts SQ_WAVES = W, SQ_INSTS = 20 W, GRBM_GUI_ACTIVE = 9 W and GRBM_COUNT =
// 10 W. The known-answer kernels also count the bytes of their vectors.
package amdtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

// ABI is the ROCm release whose layouts and symbols a stand-in has.
type ABI int

// The releases. ROCm72 differs from ROCm70 only in that a counter's ID also encodes its GPU.
const (
	ROCm63 ABI = 63
	ROCm64 ABI = 64
	ROCm70 ABI = 70
	ROCm72 ABI = 72
)

// ABIs lists every release that the stand-in builds for.
func ABIs() []ABI { return []ABI{ROCm63, ROCm64, ROCm70, ROCm72} }

func (a ABI) String() string { return fmt.Sprintf("%d.%d", a/10, a%10) }

// Machine describes a computer with the stand-in installed.
type Machine struct {
	// ABI defaults to ROCm70.
	ABI ABI
	// GPUs lists each GPU's architecture, and defaults to one gfx90a. Only gfx90a, gfx942, gfx1100
	// and gfx1201 have counters. The suffix "/small" gives a GPU one chiplet and an eighth of the
	// usual 104 compute units. GPU i is on PCI bus 0x10*(i+1).
	GPUs []string
	// Env holds more environment variables, as KEY=value. They override those that Environ sets.
	Env []string
}

// UUID returns the UUID of Machine.GPUs[i], whichever GPUs the environment hides.
func UUID(i int) string { return fmt.Sprintf("GPU-%016x", 0x5eed000000000001+i) }

// rocmVariables matches the variables that could redirect or reconfigure the stand-in by accident.
var rocmVariables = regexp.MustCompile(`^(ROC[MPR]|PAPI_|HSA_|HIP_|AMD_|STANDIN_|WAVECOUNT_ROCM_|CUDA_VISIBLE_DEVICES=|GPU_DEVICE_ORDINAL=)`)

// Environ builds the stand-in and returns the whole environment for a process
// that runs on the machine.
func (m Machine) Environ(tb testing.TB) []string {
	tb.Helper()
	gpus := m.GPUs
	if gpus == nil {
		gpus = []string{"gfx90a"}
	}
	return slices.Concat(slices.DeleteFunc(os.Environ(), rocmVariables.MatchString), []string{
		"ROCM_PATH=" + Build(tb, cmp.Or(m.ABI, ROCm70)),
		"WAVECOUNT_ROCM_SYSROOT=" + sysroot(tb, gpus),
		"STANDIN_GPUS=" + strings.Join(gpus, ","),
	}, m.Env)
}

// sysroot makes a folder with the files that Linux shows under /dev, /proc and /sys for the GPUs.
func sysroot(tb testing.TB, gpus []string) string {
	tb.Helper()
	const nodes = "sys/class/kfd/kfd/topology/nodes/"
	files := map[string]string{
		"dev/kfd":              "",
		"proc/self/status":     "Name:\ttest\nCapEff:\t0000004000000000\n",
		nodes + "0/properties": "cpu_cores_count 64\nsimd_count 0\n",
	}
	for i := range gpus {
		files[fmt.Sprintf("%s%d/properties", nodes, i+1)] = fmt.Sprintf("cpu_cores_count 0\nsimd_count 416\nunique_id %d\n", 0x5eed000000000001+i)
		files[fmt.Sprintf("sys/class/drm/renderD%d/device/power_dpm_force_performance_level", 128+i)] = "auto\n"
	}
	root := tb.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(tb, os.WriteFile(path, []byte(text), 0o644))
	}
	return root
}

const childVariable = "WAVECOUNT_STANDIN_TEST"

// Child runs the calling test again, alone, in a process on the machine. It
// returns true in that process. In the parent it returns false once the child
// has passed, and fails the test otherwise.
func Child(t *testing.T, m Machine) bool {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		return true
	}
	testenv.Rerun(t, append(m.Environ(t), childVariable+"="+t.Name()))
	return false
}
