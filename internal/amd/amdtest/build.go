//go:build linux && amd64

package amdtest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

//go:embed standin
var sources embed.FS

// building keeps parallel tests from compiling the same tree at once.
var building sync.Mutex

// Build returns a folder laid out like a ROCm installation, with the stand-in's libraries in lib
// and its sources in include. The folder is cached and shared, so a test must not change it.
func Build(tb testing.TB, abi ABI) string {
	tb.Helper()
	testenv.Tool(tb, "cc")
	building.Lock()
	defer building.Unlock()

	cache, err := os.UserCacheDir()
	cache = filepath.Join(cache, "wavecount")
	if err != nil || os.MkdirAll(cache, 0o755) != nil {
		cache = tb.TempDir()
	}
	root := filepath.Join(cache, fmt.Sprintf("rocm-standin-%s-%x", abi, digest(tb, abi)[:8]))
	if _, err := os.Stat(root); err == nil {
		return root
	}

	draft, err := os.MkdirTemp(cache, "draft-") //nolint:usetesting // the rename must stay on one file system
	require.NoError(tb, err)
	defer os.RemoveAll(draft)
	compile(tb, abi, draft)
	if err := os.Rename(draft, root); err != nil {
		// That is fine if another test process has built the same folder first.
		require.DirExists(tb, root, "%v", err)
	}
	return root
}

type library struct {
	name    string
	major   int
	sources []string
}

func libraries(abi ABI) []library {
	rocm := int(abi / 10)
	return []library{
		{"libhsa-runtime64.so", 1, []string{"machine.c"}},
		{"libamdhip64.so", rocm, []string{"hip.c", "hip_stream.c"}},
		{"libhiprtc.so", rocm, []string{"hiprtc.c"}},
		{"librocprofiler-sdk.so", rocm - 6, []string{"sdk.c", "sdk_counters.c", "sdk_dispatch.c", "sdk_device.c"}},
	}
}

func flags(abi ABI) []string {
	return []string{"-shared", "-fPIC", "-O1", fmt.Sprintf("-DROCM=%d", abi), "-Wl,-Bsymbolic,-rpath,$ORIGIN"}
}

func digest(tb testing.TB, abi ABI) []byte {
	tb.Helper()
	hash := sha256.New()
	fmt.Fprint(hash, libraries(abi), flags(abi))
	names, err := fs.Glob(sources, "standin/*")
	require.NoError(tb, err)
	for _, name := range names {
		text, err := sources.ReadFile(name)
		require.NoError(tb, err)
		hash.Write(text)
	}
	return hash.Sum(nil)
}

func compile(tb testing.TB, abi ABI, root string) {
	tb.Helper()
	include, lib := filepath.Join(root, "include"), filepath.Join(root, "lib")
	tree, err := fs.Sub(sources, "standin")
	require.NoError(tb, err)
	require.NoError(tb, os.CopyFS(include, tree))
	require.NoError(tb, os.Mkdir(lib, 0o755))
	for i, l := range libraries(abi) {
		soname := fmt.Sprintf("%s.%d", l.name, l.major)
		args := append(flags(abi), "-Wl,-soname,"+soname, "-o", filepath.Join(lib, soname))
		for _, source := range l.sources {
			args = append(args, filepath.Join(include, source))
		}
		if i > 0 {
			args = append(args, "-L"+lib, "-lhsa-runtime64", "-ldl")
		}
		testenv.CC(tb, args...)
		require.NoError(tb, os.Symlink(soname, filepath.Join(lib, l.name)))
	}
}

// Program links a C program against the stand-in's HIP, and returns its path. The args are its
// source files and compiler flags. It may include "hip_standin.h". Run it with [Machine.Environ].
func Program(tb testing.TB, abi ABI, args ...string) string {
	tb.Helper()
	root := Build(tb, abi)
	lib, program := filepath.Join(root, "lib"), filepath.Join(tb.TempDir(), "program")
	testenv.CC(tb, slices.Concat(args, []string{
		"-o", program, fmt.Sprintf("-DROCM=%d", abi), "-I" + filepath.Join(root, "include"),
		"-L" + lib, "-Wl,-rpath," + lib, "-lamdhip64",
	})...)
	return program
}
