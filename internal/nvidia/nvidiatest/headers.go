//go:build linux && amd64

package nvidiatest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/testenv"
)

// Toolkits returns the CUDA installations to test against: folders with CUPTI's
// include and lib folders.
func Toolkits(tb testing.TB) []string {
	tb.Helper()
	return filepath.SplitList(testenv.Dir(tb, "WAVECOUNT_TEST_CUDA", "CUDA toolkits with CUPTI"))
}

// Probe collects facts about NVIDIA's headers, for the C compiler to check.
type Probe struct{ text strings.Builder }

// Equal claims that a C expression has a value.
func (p *Probe) Equal(expression string, value uintptr) {
	fmt.Fprintf(&p.text, "_Static_assert((%s) == %d, %q);\n", expression, value, expression)
}

// Line adds a line of C, such as a preprocessor condition.
func (p *Probe) Line(line string) { p.text.WriteString(line + "\n") }

// Struct claims that the fields of a Go struct lie where those of a C type do.
// A field has C's name, or gives it in a tag c. An embedded struct counts as
// its fields, and a field tagged c:"-" is left to the caller.
func (p *Probe) Struct(cType string, t reflect.Type) {
	for _, field := range reflect.VisibleFields(t) {
		name := cmp.Or(field.Tag.Get("c"), field.Name)
		if field.Anonymous || name == "_" || name == "-" {
			continue
		}
		offset := field.Offset
		if len(field.Index) > 1 {
			offset += t.Field(field.Index[0]).Offset
		}
		p.Equal(fmt.Sprintf("offsetof(%s, %s)", cType, name), offset)
		p.Equal(fmt.Sprintf("sizeof(((%s *)0)->%s)", cType, name), field.Type.Size())
	}
}

// Check compiles the claims against the headers of each toolkit, and of those in
// WAVECOUNT_TEST_CUDA_HEADERS, whose libraries the tests do not load.
func (p *Probe) Check(t *testing.T) {
	t.Helper()
	const includes = `#include <stdbool.h>
#include <stddef.h>
#include <cupti.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
`
	dir := t.TempDir()
	source := filepath.Join(dir, "probe.c")
	// One of CUDA 12's C headers includes C++'s <string>, and does not use it.
	require.NoError(t, os.WriteFile(filepath.Join(dir, "string"), nil, 0o600))
	require.NoError(t, os.WriteFile(source, []byte(includes+p.text.String()), 0o600))
	for _, toolkit := range append(Toolkits(t), filepath.SplitList(os.Getenv("WAVECOUNT_TEST_CUDA_HEADERS"))...) {
		testenv.CC(t, "-fsyntax-only", "-I", dir, "-isystem", filepath.Join(toolkit, "include"), source)
	}
}
