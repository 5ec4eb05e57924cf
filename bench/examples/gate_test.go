package examples

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

// The project's own gate runs on a build whose vector add loads both inputs twice.
func TestAKernelThatReadsTwiceAsMuchFailsTheGate(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the benchmarks and the command")
	}
	testenv.Tool(t, "go")
	kernels, err := filepath.Abs("../../internal/kernels/emukernels/emukernels.go")
	require.NoError(t, err)
	source, err := os.ReadFile(kernels)
	require.NoError(t, err)
	const body = "add(w.Store(out.c), w.Load(a), w.Load(b), 1)"
	require.Contains(t, string(source), body)

	dir := t.TempDir()
	wasteful, overlay := filepath.Join(dir, "wasteful.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(wasteful, []byte(strings.Replace(string(source), body, "w.Load(a); w.Load(b); "+body, 1)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {kernels: wasteful}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

	gate := exec.CommandContext(t.Context(), testenv.Tool(t, "bash"), "../../.ci/checks.d/50-counter-gate.sh")
	gate.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+overlay)
	out, err := gate.CombinedOutput()
	require.Error(t, err, "%s", out)

	var regressions []string
	for _, line := range regexp.MustCompile(`(?m)^.* regressed$`).FindAllString(string(out), -1) {
		regressions = append(regressions, strings.Join(strings.Fields(line), " "))
	}
	assert.Equal(t, []string{
		"VecAdd bytes_read/op 8388608 16777216 +100.00% exact regressed",
		"AddScale/kernels=separate bytes_read/op 12582912 20971520 +66.67% exact regressed",
	}, regressions, "%s", out)
}
