// Package testenv decides whether a test skips or fails when a tool, a file or a GPU is missing. It
// also compiles the C code that tests load, and reruns a test in a process of its own.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Missing skips a test that lacks something that CI installs. In CI it fails the test instead.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("CI must provide %s", what)
	}
	tb.Skipf("needs %s", what)
}

// Tool returns the path of a program on PATH, or calls [Missing].
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, name+" on PATH")
	}
	return path
}

// Dir returns the folder that an environment variable names, or calls [Missing].
func Dir(tb testing.TB, variable, what string) string {
	tb.Helper()
	dir := os.Getenv(variable)
	if dir == "" {
		Missing(tb, what+", named by "+variable)
	}
	return dir
}

// NoHardware skips a test that needs a backend's hardware. It fails instead if WAVECOUNT_REQUIRE, a
// comma-separated list, names the backend.
func NoHardware(tb testing.TB, backend string, reason error) {
	tb.Helper()
	if slices.Contains(strings.Split(os.Getenv("WAVECOUNT_REQUIRE"), ","), backend) {
		tb.Fatalf("WAVECOUNT_REQUIRE names %s: %v", backend, reason)
	}
	tb.Skipf("needs %s hardware: %v", backend, reason)
}

// Data returns a path inside the folder of AMD's files that WAVECOUNT_TESTDATA names. Those files
// are not ours to ship, so the test skips without them.
func Data(tb testing.TB, name string) string {
	tb.Helper()
	dir := os.Getenv("WAVECOUNT_TESTDATA")
	if dir == "" {
		tb.Skip("needs AMD's data files, named by WAVECOUNT_TESTDATA")
	}
	return filepath.Join(dir, name)
}

// CC runs the C compiler with warnings as errors, or calls [Missing].
func CC(tb testing.TB, args ...string) {
	tb.Helper()
	args = append([]string{"-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread"}, args...)
	if out, err := exec.CommandContext(tb.Context(), Tool(tb, "cc"), args...).CombinedOutput(); err != nil {
		tb.Fatalf("cc %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}
