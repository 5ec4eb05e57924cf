//go:build linux && amd64

package rocprof_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/rocprof"
)

func openDriver(t *testing.T, mode driver.Mode) error {
	t.Helper()
	_, err := rocprof.New().Open(t.Context(), driver.Config{Mode: mode})
	return err
}

// countOnce checks that a launch on device 0 is counted.
func countOnce(r rig) {
	r.Helper()
	s, set := r.stream(0), r.start("SQ_WAVES:device=0")
	r.run(s, 1)
	require.Equal(r, []uint64{waves}, r.counts(set.Stop(r.ctx)))
}

func TestOpenSaysWhatIsWrongAndWhatToDo(t *testing.T) {
	legacyOnly := func(t *testing.T) {
		root := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(root, "lib"), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, "lib", "librocprofiler64.so.1"), nil, 0o600))
		t.Setenv("ROCM_PATH", root)
	}
	remove := func(path string) func(*testing.T) {
		return func(t *testing.T) { require.NoError(t, os.RemoveAll(rocpath.System(path))) }
	}
	for name, c := range map[string]struct {
		env     []string
		prepare func(*testing.T)
		kind    error
		words   []string
	}{
		"no driver":            {prepare: remove("/sys/class/kfd"), kind: driver.ErrNoDevice, words: []string{"no AMD GPU"}},
		"only a CPU":           {prepare: remove("/sys/class/kfd/kfd/topology/nodes/1"), kind: driver.ErrNoDevice},
		"every GPU masked":     {env: []string{"HIP_VISIBLE_DEVICES=-1"}, kind: driver.ErrNoDevice, words: []string{"HIP_VISIBLE_DEVICES=-1"}},
		"a GPU that HIP lacks": {env: []string{"STANDIN_GPUS="}, words: []string{"hipErrorNoDevice", "renderD"}},
		"no kfd":               {prepare: remove("/dev/kfd"), kind: driver.ErrPermission, words: []string{"--device=/dev/kfd"}},
		"no access to kfd": {
			// Root may open any file, but not one behind a loop of links.
			prepare: func(t *testing.T) {
				remove("/dev/kfd")(t)
				require.NoError(t, os.Symlink("kfd", rocpath.System("/dev/kfd")))
			},
			kind: driver.ErrPermission, words: []string{"/dev/kfd", "render"},
		},
		"no SDK": {
			env:     []string{"ROCM_PATH=/none/a", "PAPI_ROCM_ROOT=/none/b", "PAPI_ROCP_SDK_ROOT=/none/c"},
			prepare: skipIfROCmIsInstalled, kind: driver.ErrUnsupported,
			words: []string{"/none/a/lib/librocprofiler-sdk.so.1", "/none/b/lib/", "/none/c/lib/", "/opt/rocm/lib/", "install"},
		},
		"a wrong PAPI_ROCP_SDK_LIB": {env: []string{"PAPI_ROCP_SDK_LIB=/none/d.so"}, kind: driver.ErrUnsupported, words: []string{"/none/d.so", "unset PAPI_ROCP_SDK_LIB"}},
		"only the legacy profiler": {
			prepare: func(t *testing.T) { skipIfROCmIsInstalled(t); legacyOnly(t) },
			kind:    driver.ErrUnsupported, words: []string{"legacy", "librocprofiler64.so.1", "install the rocprofiler-sdk"},
		},
		"ROCm 6.2":                {env: []string{amdtest.Version.Env(400)}, kind: driver.ErrUnsupported, words: []string{"ROCm 6.2", "6.4 or 7"}},
		"an unknown major":        {env: []string{amdtest.Version.Env(20000)}, kind: driver.ErrUnsupported, words: []string{"2.0.0", "6.4 or 7"}},
		"another tool":            {env: []string{amdtest.OtherTool.Env(1)}, kind: driver.ErrBusy, words: []string{"force_configure returned 16", "ROCP_TOOL_LIBRARIES"}},
		"no rocprofiler-register": {env: []string{amdtest.NoRegister.Env(1)}, kind: driver.ErrUnsupported, words: []string{"rocprofiler-register"}},
		"registration off":        {env: []string{"ROCPROFILER_REGISTER_ENABLED=0"}, kind: driver.ErrUnsupported, words: []string{"unset ROCPROFILER_REGISTER_ENABLED"}},
		"registration off in HSA": {env: []string{"HSA_TOOLS_DISABLE_REGISTER=1"}, kind: driver.ErrUnsupported, words: []string{"unset HSA_TOOLS_DISABLE_REGISTER"}},
		"the legacy profiler forced": {
			env:  []string{"HSA_TOOLS_LIB=librocprofiler64.so.1", "HSA_TOOLS_ROCPROFILER_V1_TOOLS=1"},
			kind: driver.ErrUnsupported, words: []string{"unset HSA_TOOLS_LIB"},
		},
		"no definitions": {env: []string{"ROCPROFILER_METRICS_PATH=/none"}, kind: driver.ErrUnsupported, words: []string{"unset ROCPROFILER_METRICS_PATH"}},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, amdtest.Machine{Env: c.env}, func(t *testing.T) {
				if c.prepare != nil {
					c.prepare(t)
				}
				for range 2 {
					err := openDriver(t, driver.Intercept)
					require.Error(t, err)
					if c.kind != nil {
						assert.ErrorIs(t, err, c.kind)
					}
					if c.kind != driver.ErrNoDevice { //nolint:errorlint // the table holds the sentinels themselves
						assert.NotErrorIs(t, err, driver.ErrNoDevice)
					}
					for _, word := range c.words {
						assert.ErrorContains(t, err, word)
					}
				}
			})
		})
	}
}

func TestEachWayOfNamingTheSDK(t *testing.T) {
	for _, way := range []string{"PAPI_ROCP_SDK_LIB", "PAPI_ROCP_SDK_ROOT", "PAPI_ROCM_ROOT", "opt", "LD_LIBRARY_PATH"} {
		t.Run(way, func(t *testing.T) {
			root := amdtest.Build(t, amdtest.ROCm64)
			value := map[string]string{"PAPI_ROCP_SDK_LIB": "/lib/librocprofiler-sdk.so.0", "LD_LIBRARY_PATH": "/lib"}[way]
			on(t, amdtest.Machine{Env: []string{"ROCM_PATH=", way + "=" + root + value}}, func(t *testing.T) {
				switch way {
				case "opt":
					require.NoError(t, os.MkdirAll(rocpath.System("/opt"), 0o755))
					require.NoError(t, os.Symlink(root, rocpath.System("/opt/rocm")))
				case "LD_LIBRARY_PATH":
					skipIfROCmIsInstalled(t)
				}
				r := open(t, counters.Intercept)
				countOnce(r)
				facts := r.lib.Backends()[0].Facts
				assert.Contains(t, facts, driver.Fact{Name: "rocprofiler-sdk version", Value: "0.6.0 (ROCm 6.4)"})
				assert.Contains(t, facts, driver.Fact{Name: "HIP version", Value: "6.4"})
			})
		})
	}
}

// The SDK and the runtime read none of these once the SDK has registered.
func TestTheLegacyProfilersVariablesDoNoHarm(t *testing.T) {
	for _, readAPI := range []string{"UNSET=", "AQLPROFILE_READ_API=0", "AQLPROFILE_READ_API=1"} {
		t.Run(readAPI, func(t *testing.T) {
			env := []string{readAPI, "ROCP_HSA_INTERCEPT=1", "ROCP_METRICS=/none/metrics.xml", "HSA_TOOLS_LIB=librocprofiler64.so.1"}
			on(t, amdtest.Machine{Env: env}, func(t *testing.T) {
				lib, err := counters.Open(t.Context(), counters.WithBackend("rocm"))
				require.NoError(t, err)
				defer lib.Close()
				assert.Equal(t, counters.Intercept, lib.Mode())
				countOnce(rig{t, t.Context(), lib})
			})
		})
	}
}

func TestOrderOfInitialization(t *testing.T) {
	for _, mode := range modes {
		t.Run(mode.String()+" after HIP", func(t *testing.T) {
			on(t, amdtest.Machine{}, func(t *testing.T) {
				require.Zero(t, callHIP(rig{T: t}, "hipInit", 0))
				for range 2 {
					_, err := tryOpen(t, mode)
					require.ErrorIs(t, err, counters.ErrTooLate)
					assert.ErrorContains(t, err, "before the program's first call of HIP")
				}
			})
		})
		t.Run(mode.String()+" after HIP with late start", func(t *testing.T) {
			on(t, amdtest.Machine{Env: []string{amdtest.LateStart.Env(1)}}, func(t *testing.T) {
				require.Zero(t, callHIP(rig{T: t}, "hipInit", 0))
				if mode == counters.Sampling {
					countOnce(open(t, mode))
				} else {
					assert.ErrorIs(t, openDriver(t, mode), counters.ErrTooLate)
					assert.Zero(t, amdtest.Counting.Get(), "a refused Open leaves kernels serialized")
				}
			})
		})
		t.Run(mode.String()+" twice", func(t *testing.T) {
			on(t, amdtest.Machine{}, func(t *testing.T) {
				for range 2 {
					r := open(t, mode)
					countOnce(r)
					require.NoError(t, r.lib.Close())
				}
				err := openDriver(t, counters.Intercept+counters.Sampling-mode)
				assert.ErrorIs(t, err, counters.ErrBusy)
				assert.ErrorContains(t, err, "in "+mode.String()+" mode")
			})
		})
	}
}

func TestASecondLibraryWaitsItsTurn(t *testing.T) {
	inEachMode(t, amdtest.Machine{}, func(r rig) {
		other := open(r.T, r.lib.Mode())
		s, first, second := r.stream(0), r.start("SQ_WAVES"), other.set("SQ_WAVES")
		require.ErrorIs(r, second.Start(r.ctx), counters.ErrBusy)
		r.run(s, 1)
		assert.Equal(r, []uint64{waves}, r.counts(first.Stop(r.ctx)))
		countOnce(other)
	})
}

func TestWarnings(t *testing.T) {
	const level = "/sys/class/drm/renderD129/device/power_dpm_force_performance_level"
	machine := amdtest.Machine{GPUs: []string{"gfx90a", "gfx1100"}}
	warnings := func(t *testing.T, device int) string {
		return strings.Join(open(t, counters.Sampling).gpus()[device].Warnings, "\n")
	}
	t.Run("a Radeon on auto", func(t *testing.T) {
		on(t, machine, func(t *testing.T) {
			assert.Empty(t, warnings(t, 0))
			assert.Regexp(t, `^device 1 \(gfx1100\) .*"auto".*stable_std`, warnings(t, 1))
			text, err := os.ReadFile(rocpath.System(level))
			require.NoError(t, err)
			assert.Equal(t, "auto\n", string(text))
		})
	})
	t.Run("a Radeon on stable_std", func(t *testing.T) {
		on(t, machine, func(t *testing.T) {
			require.NoError(t, os.WriteFile(rocpath.System(level), []byte("profile_standard\n"), 0o600))
			assert.Empty(t, warnings(t, 1))
		})
	})
}

func TestWithoutThePermissionToProfile(t *testing.T) {
	const ownWork = "WAVECOUNT_ROCM_OWN_WORK=1"
	incapable := [2]string{"status", "CapEff:\t0000000000000000\n"}
	for name, c := range map[string]struct {
		mode    counters.Mode
		file    [2]string
		env     []string
		refusal string
	}{
		"sampling":             {counters.Sampling, incapable, nil, ownWork},
		"a rootless container": {counters.Sampling, [2]string{"uid_map", "0 1000 1\n"}, nil, ownWork},
		"the first namespace":  {counters.Sampling, [2]string{"uid_map", "   0   0 4294967295\n"}, nil, ""},
		"its own work":         {counters.Sampling, incapable, []string{ownWork}, ""},
		"after HIP":            {counters.Sampling, incapable, []string{ownWork, amdtest.LateStart.Env(1)}, "HIP started first"},
		"intercept":            {counters.Intercept, incapable, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, amdtest.Machine{Env: c.env}, func(t *testing.T) {
				require.NoError(t, os.WriteFile(rocpath.System("/proc/self/"+c.file[0]), []byte(c.file[1]), 0o600))
				if name == "after HIP" {
					require.Zero(t, callHIP(rig{T: t}, "hipInit", 0))
				}
				r := open(t, c.mode)
				if name == "its own work" {
					assert.Contains(t, r.gpus()[0].Warnings[0], "CAP_PERFMON")
				}
				if c.refusal == "" {
					countOnce(r)
					return
				}
				err := r.set("SQ_WAVES").Start(r.ctx)
				require.ErrorIs(t, err, counters.ErrPermission)
				assert.ErrorContains(t, err, c.refusal)
			})
		})
	}
}

// skipIfROCmIsInstalled skips a test that needs the search for the SDK to fail, if a real SDK is on
// the loader's path.
func skipIfROCmIsInstalled(t *testing.T) {
	t.Helper()
	cache, _ := os.ReadFile("/etc/ld.so.cache")
	if strings.Contains(string(cache), "librocprofiler-sdk") || strings.Contains(os.Getenv("LD_LIBRARY_PATH"), "/opt/rocm") {
		t.Skip("the loader can find a real rocprofiler-sdk")
	}
}
