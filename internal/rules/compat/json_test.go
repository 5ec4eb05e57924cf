//go:build linux && amd64

package compat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/amd/amdtest"
)

// addJSON adds the path and the type of everything in a JSON value that is not null.
func (f facts) addJSON(path string, value any) {
	switch value := value.(type) {
	case object:
		for key, inner := range value {
			f.addJSON(path+"."+key, inner)
		}
	case []any:
		f.add(path, "list")
		for _, inner := range value {
			f.addJSON(path+"[]", inner)
		}
	case json.Number:
		f.add(path, "number")
	case string:
		f.add(path, "string")
	case bool:
		f.add(path, "boolean")
	}
}

// Many keys appear only when they apply, so the commands also run into failures here. The test of
// the stored files covers report and diff, and the test of the routes covers serve.
func TestJSONKeysRemain(t *testing.T) {
	if testing.Short() {
		t.Skip("links the library")
	}
	standIn := amdtest.Machine{GPUs: []string{"gfx90a", "gfx1100"}}.Environ(t)
	places := strings.NewReplacer("DIR", t.TempDir(), "LAUNCH", amdtest.Program(t, amdtest.ROCm70, "testdata/launch.c"))
	library := "WAVECOUNT_LIB=" + build(t, "./cmd/libwavecount")
	const measure = "wavecount stat --json --backend rocm --kernels -e SQ_WAVES -e GPUBusy "

	seen := facts{}
	for _, c := range []struct {
		code         int
		env, command string
	}{
		{0, "", "vecadd-repro --json --backend emu --rounds 2 --out DIR"},
		{0, "", "wavecount list --json --backend rocm"},
		{0, "", "wavecount check --json --backend emu waves"},
		{0, "", "wavecount doctor --json --backend rocm"},
		{1, amdtest.StartStatus.Env(12), "wavecount doctor --json --backend rocm"},
		{0, "STANDIN_GPUS=gfx90a,gfx803", "wavecount doctor --json --backend rocm"},
		{1, "WAVECOUNT_ROCM_SYSROOT=DIR", "wavecount doctor --json --backend rocm"},
		{0, "RANK=1 WORLD_SIZE=2", measure + "--interval 1h LAUNCH"},
		{0, "", measure + "env " + amdtest.StartStatus.Env(12) + " LAUNCH"},
		{0, amdtest.StartStatus.Env(12), "wavecount stat --json --backend rocm --mode sampling -e SQ_WAVES true"},
		{128 + 9, "", "wavecount stat --json --backend emu sh testdata/kill.sh"},
	} {
		args := strings.Fields(places.Replace(c.command))
		env := slices.Concat(standIn, []string{library}, strings.Fields(places.Replace(c.env)))
		got := run(t, env, build(t, "./cmd/"+args[0]), args[1:]...)
		require.Equal(t, c.code, got.code, "%s %s: %s", c.env, c.command, got)

		output := decode(t, got.stdout)
		if host, ok := output["host"].(object); ok {
			// The other keys here are whichever variables the test itself was started with.
			environment, _ := host["environment"].(object)
			host["environment"] = object{"ROCM_PATH": environment["ROCM_PATH"]}
		}
		name, _, _ := strings.Cut(c.command, "--")
		seen.addJSON(name, output)
	}
	seen.compare(t, "json-keys.txt")
}
