//go:build linux && amd64

// Package compat checks that what worked with a release still works. It runs the built programs
// as a user would, so it does not depend on how the internal packages are arranged. Each folder in
// testdata holds what one release recorded, and docs/compatibility.md says how to add one.
package compat

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const moduleRoot = "../../.."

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
	err = filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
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

// build returns the path of one of today's commands, which it builds on first use.
func build(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(programs, name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	_, err := sourceFiles()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "./cmd/"+name)
	cmd.Dir = moduleRoot
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

// eachRelease runs a subtest with the folder of each release.
func eachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Helper()
	scripts, err := filepath.Glob("testdata/*/build.sh")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	for _, script := range scripts {
		release := filepath.Dir(script)
		t.Run(filepath.Base(release), func(t *testing.T) { test(t, release) })
	}
}

type outcome struct {
	stdout, stderr []byte
	code           int
}

func (o outcome) String() string { return fmt.Sprintf("exit code %d: %s", o.code, o.stderr) }

// run runs a program in dir, and kills it if it takes longer than two minutes.
func run(t *testing.T, dir, program string, args ...string) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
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
