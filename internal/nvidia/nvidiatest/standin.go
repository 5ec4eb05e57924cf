//go:build linux && amd64

package nvidiatest

import (
	"embed"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

//go:embed testdata
var sources embed.FS

// BuildStandIn compiles, in dir, one library that stands in for both libcuda
// and libcupti, and returns its path. See testdata/standin.h.
func BuildStandIn(tb testing.TB, dir string) string {
	tb.Helper()
	require.NoError(tb, os.CopyFS(dir, sources))
	library := filepath.Join(dir, "libstandin.so")
	testenv.CC(tb, "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library,
		filepath.Join(dir, "testdata", "cuda.c"), filepath.Join(dir, "testdata", "cupti.c"))
	return library
}
