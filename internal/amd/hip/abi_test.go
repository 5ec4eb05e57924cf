//go:build linux && amd64

package hip

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// headers is what a compiler said about HIP's headers.
type headers struct {
	Functions map[string][]int
	Constants map[string]int
}

func readHeaders(t *testing.T) (h headers) {
	t.Helper()
	text, err := os.ReadFile("testdata/abi.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &h))
	return h
}

func TestConstantsMatchTheHeaders(t *testing.T) {
	assert.Equal(t, map[string]int{
		"hipDeviceAttributeWarpSize": attributeWarpSize, "hipStreamNonBlocking": streamNonBlocking,
		"hipMemcpyHostToDevice": hostToDevice, "hipMemcpyDeviceToHost": deviceToHost,
		"hipStreamCaptureModeGlobal": captureGlobal, "hipStreamCaptureModeRelaxed": captureRelaxed,
		"hipHostMallocMapped": hostMallocMapped, "hipHostMallocCoherent": hostMallocCoherent,
		"sizeof(hipDeviceProp_tR0600)": propertiesSize, "offsetof(hipDeviceProp_tR0600,gcnArchName)": archNameOffset,

		"hipErrorInvalidValue": int(InvalidValue), "hipErrorNoDevice": int(NoDevice), "hipErrorInvalidDevice": int(InvalidDevice),
		"hipErrorNotReady": int(NotReady), "hipErrorStreamCaptureUnmatched": int(StreamCaptureUnmatched),
		"hipErrorStreamCaptureWrongThread": int(StreamCaptureWrongThread),

		ECCNotCorrectable.Fault(): int(ECCNotCorrectable), IllegalAddress.Fault(): int(IllegalAddress),
		LaunchTimeOut.Fault(): int(LaunchTimeOut), Assert.Fault(): int(Assert), LaunchFailure.Fault(): int(LaunchFailure),
	}, readHeaders(t).Constants)
}

func stringOf(e ast.Expr) string {
	if literal, ok := e.(*ast.BasicLit); ok {
		return strings.Trim(literal.Value, `"`)
	}
	return ""
}

// callsIn returns the functions of HIP that a node calls, each with the number
// of arguments that it is given.
func callsIn(node ast.Node) map[string]int {
	switch n := node.(type) {
	case *ast.CompositeLit:
		if typ, ok := n.Type.(*ast.Ident); ok && typ.Name == "resource" {
			if field, keyed := n.Elts[0].(*ast.KeyValueExpr); keyed {
				return map[string]int{stringOf(field.Value): 1}
			}
			return map[string]int{stringOf(n.Elts[0]): 1}
		}
	case *ast.CallExpr:
		f, ok := n.Fun.(*ast.SelectorExpr)
		if !ok || len(n.Args) == 0 {
			break
		}
		name, count := stringOf(n.Args[0]), len(n.Args)-1
		if index, ok := n.Args[0].(*ast.IndexExpr); ok && f.Sel.Name == "SyscallN" {
			return map[string]int{stringOf(index.Index): count}
		}
		switch f.Sel.Name {
		case "call":
			return map[string]int{name: count}
		case "create":
			return map[string]int{name: count + 1}
		case "fetch":
			return map[string]int{name: 2, name + "Size": 2}
		}
	}
	return nil
}

// purego checks no call, so this reads the package's source for them.
func TestCallsMatchTheHeaders(t *testing.T) {
	functions, uncalled := readHeaders(t).Functions, slices.Concat(symbols, rtcSymbols)
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, file := range files {
		tree, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(tree) {
			for name, count := range callsIn(node) {
				if !strings.HasPrefix(name, "hip") {
					continue
				}
				assert.Contains(t, slices.Concat(symbols, rtcSymbols), name, "it is called and not bound")
				if assert.Contains(t, functions, name) {
					assert.Len(t, functions[name], count, "the parameters of %s, called in %s", name, file)
				}
				uncalled = slices.DeleteFunc(uncalled, func(bound string) bool { return bound == name })
			}
		}
	}
	assert.Empty(t, uncalled)
}
