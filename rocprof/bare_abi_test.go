//go:build linux && amd64

package rocprof_test

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/dl"
)

const toolVariable = "ROCP_TOOL_LIBRARIES"

// withBareTool returns the machine with the tool of testdata/bare.c, which the SDK then loads. In a
// process that is on such a machine already, it builds nothing.
func withBareTool(tb testing.TB, m amdtest.Machine, env ...string) amdtest.Machine {
	tb.Helper()
	if os.Getenv(toolVariable) == "" {
		tool := m.Program(tb, "-shared", "-fPIC", "-O2", "testdata/bare.c", "-lrocprofiler-sdk")
		m.Env = slices.Concat(m.Env, env, []string{toolVariable + "=" + tool})
	}
	return m
}

// callBareTool calls a function of the tool that the SDK has loaded.
//
//go:uintptrescapes
func callBareTool(tb testing.TB, name string, args ...uintptr) uintptr {
	tb.Helper()
	tool, loaded := dl.Loaded(os.Getenv(toolVariable))
	require.True(tb, loaded, "the SDK has not loaded the bare tool")
	result, _, _ := purego.SyscallN(tool.Symbol(name), args...)
	return result
}

func listAllWithBareTool(tb testing.TB, path string, launch func()) {
	tb.Helper()
	callBareTool(tb, "bare_list_all", uintptr(unsafe.Pointer(dl.CString(path))), purego.NewCallback(launch))
}
