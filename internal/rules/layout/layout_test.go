// Package layout holds the module to its rules of import.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

const module = "github.com/wavecount/wavecount/"

func list(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "go"), append([]string{"list"}, args...)...)
	cmd.Env = append(cmd.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=1")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.Fields(strings.ReplaceAll(string(out), module, "./"))
}

// dependencies returns all that a package imports beyond the standard library,
// directly or not. Our own packages begin with "./".
func dependencies(t *testing.T, pkg string) []string {
	t.Helper()
	return list(t, "-deps", "-f", "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}", module+pkg)
}

func TestTheContractNeedsOnlyTheStandardLibrary(t *testing.T) {
	assert.Empty(t, dependencies(t, "counters/driver"))
}

func TestDriversKnowOnlyTheContract(t *testing.T) {
	for _, pkg := range []string{"rocprof", "cupti", "emu", "internal/perf"} {
		all := dependencies(t, pkg)
		assert.Contains(t, all, "./counters/driver")
		for _, dep := range all {
			if strings.HasPrefix(dep, "./") && dep != "./counters/driver" {
				assert.True(t, strings.HasPrefix(dep, "./internal/"), "%s imports %s", pkg, dep)
			}
		}
	}
}

func TestTheBarriersKnowNoVendor(t *testing.T) {
	for _, pkg := range []string{"intercept", "sample"} {
		for _, dep := range dependencies(t, pkg) {
			assert.NotRegexp(t, `purego|roc|hip|cuda|cupti|emu|perf|^\./counters$`, dep, pkg)
		}
	}
}

func TestCountersKnowsNoExporterCommandLineOrEmu(t *testing.T) {
	all := dependencies(t, "counters")
	assert.Contains(t, all, "./intercept")
	for _, dep := range all {
		assert.NotRegexp(t, `export|pprof|prometheus|cobra|pflag|testify|/cli$|/emu`, dep)
	}
}

func TestOnlyTheInjectedLibraryUsesCgo(t *testing.T) {
	users := list(t, "-f", "{{if .CgoFiles}}{{.ImportPath}}{{end}}", module+"...")
	assert.Equal(t, []string{"./cmd/libwavecount"}, slices.Compact(users))
}
