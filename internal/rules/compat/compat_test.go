//go:build linux && amd64

// Package compat checks that what worked with a release still works. It runs the built programs
// as a user would, so it does not depend on how the internal packages are arranged. Each folder in
// testdata holds what one release recorded, and docs/compatibility.md says how to add one.
package compat

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

var (
	tree   = flag.String("tree", "../../..", "the source tree to build the programs from")
	record = flag.String("record", "", "store the interface of -tree as that of the release with this name")
)

// programs is the folder of the programs that the tests have built.
var programs string

func TestMain(m *testing.M) {
	var err error
	programs, err = os.MkdirTemp("", "compat")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(programs)
	m.Run()
}

// sourceFiles lists the module's files. Reading their folders also tells go test that the result
// depends on them. Otherwise it would repeat a cached pass after the product had changed.
var sourceFiles = sync.OnceValues(func() (files []string, err error) {
	err = filepath.WalkDir(*tree, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			files = append(files, path)
		case entry.Name() == ".git" || entry.Name() == "testdata":
			return fs.SkipDir
		}
		return nil
	})
	return files, err
})

// build returns the path of a program, which it builds from a package or a file on first use.
func build(t *testing.T, source string) string {
	t.Helper()
	name, flags := strings.TrimSuffix(filepath.Base(source), ".go"), []string{"-buildvcs=false", "-ldflags=-w"}
	var env []string
	if name == "libwavecount" {
		testenv.Tool(t, "cc")
		name, flags, env = name+".so", append(flags, "-buildmode=c-shared"), []string{"CGO_ENABLED=1"}
	}
	path := filepath.Join(programs, name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	_, err := sourceFiles()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"build", "-o", path}, flags, []string{source})...)
	cmd.Dir, cmd.Env = *tree, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

// eachRelease runs a subtest with the folder of each release.
func eachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Helper()
	printed, err := filepath.Glob("testdata/*/printed")
	require.NoError(t, err)
	require.NotEmpty(t, printed)
	for _, folder := range printed {
		release, err := filepath.Abs(filepath.Dir(folder))
		require.NoError(t, err)
		t.Run(filepath.Base(release), func(t *testing.T) { test(t, release) })
	}
}

type outcome struct {
	stdout, stderr []byte
	code           int
}

func (o outcome) String() string { return fmt.Sprintf("exit code %d: %s", o.code, o.stderr) }

// run runs a program, and kills it if it takes longer than two minutes. With a nil env, the
// program gets the test's own environment.
func run(t *testing.T, env []string, program string, args ...string) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, &stdout, &stderr
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	return outcome{stdout.Bytes(), stderr.Bytes(), cmd.ProcessState.ExitCode()}
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

// readLines returns the lines of a list, which must not be empty, without its comments.
func readLines(t *testing.T, path ...string) (lines []string) {
	t.Helper()
	for line := range strings.Lines(string(readFile(t, path...))) {
		if line := strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	require.NotEmpty(t, lines)
	return lines
}
