//go:build linux && amd64

package rocprof_test

import (
	"path/filepath"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/rocmtest"
	"github.com/wavecount/wavecount/internal/rocsdk"
	"github.com/wavecount/wavecount/internal/testenv"
)

func TestLoadedByTheSDKAsATool(t *testing.T) {
	m := rocmtest.Machine{GPUs: fourGPUs, Env: []string{"ROCR_VISIBLE_DEVICES=2,3", "HIP_VISIBLE_DEVICES=1"}}
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			on(t, m, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "tool.so")
				testenv.CC(t, "-shared", "-fPIC", "-o", path, "testdata/tool.c")
				tool, err := dl.Open(dl.Local, path)
				require.NoError(t, err)
				t.Setenv("ROCP_TOOL_LIBRARIES", path)

				r := rig{T: t}
				var set *counters.EventSet
				ready := func() {
					calls := rocmtest.HIPCalls.Get()
					r = open(t, mode)
					set = r.start("SQ_WAVES")
					assert.Equal(t, calls, rocmtest.HIPCalls.Get())
				}
				purego.SyscallN(tool.Symbol("set_forward"), purego.NewCallback(func() uintptr {
					result, err := rocsdk.Host(mode, ready)
					assert.NoError(t, err)
					return result
				}))

				launchByName(r, "first", 4096, 256)
				require.Zero(t, callHIP(r, "hipDeviceSynchronize"))
				r.expect(set, waves)
				assert.Equal(t, rocmtest.UUID(3), r.gpus()[0].UUID)
			})
		})
	}
}
