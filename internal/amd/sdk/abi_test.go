//go:build linux && amd64

package sdk

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/amdtest"
	"github.com/wavecount/wavecount/internal/core/capture"
	"github.com/wavecount/wavecount/internal/dl"
	"github.com/wavecount/wavecount/internal/testenv"
)

const prefix = "rocprofiler_"

// release is what a compiler said about one release's headers.
type release struct {
	Structs map[string]struct {
		Size   uintptr
		Fields map[string][2]uintptr
	}
	Constants map[string]int
	Functions map[string][]uintptr
	Callbacks map[string][]uintptr
}

func releases(t *testing.T) map[string]release {
	t.Helper()
	text, err := os.ReadFile("testdata/abi.json")
	require.NoError(t, err)
	var table struct{ Releases map[string]release }
	require.NoError(t, json.Unmarshal(text, &table))
	require.Len(t, table.Releases, 4)
	return table.Releases
}

func TestGoStructsMatchTheHeaders(t *testing.T) {
	for name, r := range releases(t) {
		tracing := reflect.TypeFor[traceRecord7]()
		if name < "7" {
			tracing = reflect.TypeFor[traceRecord6]()
		}
		for _, s := range []struct {
			c      string
			typ    reflect.Type
			prefix bool // only read through a pointer
		}{
			{"tool_configure_result_t", reflect.TypeFor[configureResult](), false},
			{"agent_v0_t", reflect.TypeFor[agentInfo](), true},
			{"counter_info_v0_t", reflect.TypeFor[counterInfo](), false},
			{"counter_record_dimension_info_t", reflect.TypeFor[dimensionInfo](), false},
			{"counter_record_t", reflect.TypeFor[Record](), false},
			{"record_header_t", reflect.TypeFor[recordHeader](), false},
			{"kernel_dispatch_info_t", reflect.TypeFor[DispatchInfo](), false},
			{"dispatch_counting_service_data_t", reflect.TypeFor[Dispatch](), false},
			{"callback_tracing_record_t", tracing, false},
			{"callback_tracing_kernel_dispatch_data_t", reflect.TypeFor[dispatchTrace](), false},
			{"callback_tracing_code_object_kernel_symbol_register_data_t", reflect.TypeFor[kernelSymbol](), true},
			{"callback_tracing_hip_api_data_t", reflect.TypeFor[hipCall](), true},
		} {
			want := r.Structs[prefix+s.c]
			if s.prefix {
				assert.LessOrEqual(t, s.typ.Size(), want.Size, "%s %s", name, s.c)
			} else {
				assert.Equal(t, want.Size, s.typ.Size(), "%s %s", name, s.c)
			}
			for field := range s.typ.Fields() {
				c, since, _ := strings.Cut(field.Tag.Get("c"), ",")
				if field.Name != "_" && c != "-" && name >= since {
					assert.Equal(t, want.Fields[c], [2]uintptr{field.Offset, field.Type.Size()}, "%s %s.%s", name, s.c, field.Name)
				}
			}
		}
		call := r.Structs[prefix+"callback_tracing_hip_api_data_t"]
		assert.Equal(t, call.Fields["args"][0], unsafe.Offsetof(hipCall{}.Stream))
		assert.Equal(t, call.Fields["retval"][0], call.Size-hipResultSize)
		trace := r.Structs[prefix+"callback_tracing_record_t"]
		assert.Equal(t, phaseBeforePayload, trace.Fields["payload"][0]-trace.Fields["phase"][0])
	}
}

func TestGoConstantsMatchTheHeaders(t *testing.T) {
	for name, r := range releases(t) {
		constants := map[string]int{
			"STATUS_ERROR":                          statusError,
			"STATUS_ERROR_CONTEXT_NOT_FOUND":        statusContextNotFound,
			"STATUS_ERROR_BUFFER_NOT_FOUND":         statusBufferNotFound,
			"STATUS_ERROR_AGENT_DISPATCH_CONFLICT":  statusCountsDispatches,
			"STATUS_ERROR_CONTEXT_CONFLICT":         statusContextConflict,
			"STATUS_ERROR_CONFIGURATION_LOCKED":     statusConfigurationLocked,
			"STATUS_ERROR_EXCEEDS_HW_LIMIT":         statusExceedsHWLimit,
			"STATUS_ERROR_AGENT_ARCH_NOT_SUPPORTED": statusArchNotSupported,

			"AGENT_TYPE_GPU": agentTypeGPU, "AGENT_INFO_VERSION_0": agentInfoVersion0,
			"COUNTER_INFO_VERSION_0": counterInfoVersion0, "BUFFER_POLICY_LOSSLESS": bufferLossless,
			"BUFFER_CATEGORY_COUNTERS": bufferCategoryCounters, "COUNTER_RECORD_VALUE": counterRecordValue,
			"CALLBACK_PHASE_ENTER": phaseEnter, "HSA_TABLE": tableHSA, "HIP_RUNTIME_TABLE": tableHIPRuntime,

			"CALLBACK_TRACING_HIP_RUNTIME_API":          tracingHIPRuntime,
			"CALLBACK_TRACING_CODE_OBJECT":              tracingCodeObject,
			"CALLBACK_TRACING_KERNEL_DISPATCH":          tracingKernelDispatch,
			"CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER": kernelSymbolRegister,
			"KERNEL_DISPATCH_COMPLETE":                  kernelDispatchComplete,

			"HIP_RUNTIME_API_ID_hipDeviceSynchronize":         hipDeviceSynchronize,
			"HIP_RUNTIME_API_ID_hipStreamSynchronize":         hipStreamSynchronize,
			"HIP_RUNTIME_API_ID_hipStreamSynchronize_spt":     hipStreamSynchronizeSpt,
			"HIP_RUNTIME_API_ID_hipEventSynchronize":          hipEventSynchronize,
			"HIP_RUNTIME_API_ID_hipMemcpy":                    hipMemcpy,
			"HIP_RUNTIME_API_ID_hipStreamDestroy":             hipStreamDestroy,
			"HIP_RUNTIME_API_ID_hipStreamBeginCapture":        hipStreamBeginCapture,
			"HIP_RUNTIME_API_ID_hipStreamBeginCapture_spt":    hipStreamBeginCaptureSpt,
			"HIP_RUNTIME_API_ID_hipStreamBeginCaptureToGraph": hipStreamBeginCaptureToGraph,
			"HIP_RUNTIME_API_ID_hipStreamEndCapture":          hipStreamEndCapture,
			"HIP_RUNTIME_API_ID_hipStreamEndCapture_spt":      hipStreamEndCaptureSpt,
		}
		if name >= "6.4" {
			constants["STATUS_ERROR_PERMISSION_DENIED"] = statusPermissionDenied
		}
		for c, value := range constants {
			assert.Equal(t, r.Constants["ROCPROFILER_"+c], value, "%s %s", name, c)
		}
	}
}

func TestCallbacksMatchTheHeaders(t *testing.T) {
	for name, r := range releases(t) {
		tracing := reflect.TypeOf(onTrace7)
		if name < "7" {
			tracing = reflect.TypeOf(onTrace6)
		}
		for c, typ := range map[string]reflect.Type{
			"configure_func_t":            reflect.TypeOf(onConfigure),
			"tool_initialize_t":           reflect.TypeOf(onInitialize),
			"intercept_library_cb_t":      reflect.TypeOf(onTable),
			"query_available_agents_cb_t": reflect.TypeOf(onAgents),
			"available_counters_cb_t":     reflect.TypeOf(onList),
			"available_dimensions_cb_t":   reflect.TypeOf(onList),
			// These two are in assembly, which expects these parameters.
			"dispatch_counting_service_cb_t": reflect.TypeFor[func(Dispatch, *Config, *uint64, uintptr)](),
			"dispatch_counting_record_cb_t":  reflect.TypeFor[func(Dispatch, *Record, uintptr, uint64, uintptr)](),
			"device_counting_service_cb_t":   reflect.TypeOf(onDevice),
			"buffer_tracing_cb_t":            reflect.TypeOf(onBuffer),
			"callback_tracing_cb_t":          tracing,
		} {
			var sizes []uintptr
			for in := range typ.Ins() {
				sizes = append(sizes, in.Size())
			}
			assert.Equal(t, r.Callbacks[c], sizes, "%s %s", name, c)
		}
	}
}

// The compiler cannot check calls into C, so this test finds them in the package's source.
func TestCallsMatchTheHeaders(t *testing.T) {
	passed, renamed := map[string]int{}, map[string]int{}
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, file := range files {
		tree, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(tree) {
			call, ok := node.(*ast.CallExpr)
			if !ok {
				continue
			}
			// The function's name is the argument at this index. Get and GetLast add an argument.
			at, added := 0, 0
			if f, ok := call.Fun.(*ast.Ident); ok && f.Name == "list" {
				at = 2
			} else if f, ok := call.Fun.(*ast.SelectorExpr); ok && (f.Sel.Name == "Get" || f.Sel.Name == "GetLast") {
				added = 1
			} else if !ok || f.Sel.Name != "Call" && f.Sel.Name != "configure" && f.Sel.Name != "Text" {
				continue
			}
			if field, ok := call.Args[at].(*ast.SelectorExpr); ok {
				renamed[field.Sel.Name] = len(call.Args) - at - 1
			} else if literal, ok := call.Args[at].(*ast.BasicLit); ok && strings.Contains(literal.Value, prefix) {
				name, err := strconv.Unquote(literal.Value)
				require.NoError(t, err)
				count := len(call.Args) - at - 1 + added
				if before, seen := passed[name]; seen {
					assert.Equal(t, before, count, name)
				}
				passed[name] = count
			}
		}
	}
	bound := append([]string{prefix + "get_version"}, functions...)
	assert.Len(t, passed, len(bound), "a function is called that is not bound, or the other way round")
	for name, r := range releases(t) {
		config := "_counter_config"
		if name < "7" {
			config = "_profile_config"
		}
		assert.Equal(t, map[string]int{
			"createConfig": len(r.Functions["create"+config]), "destroyConfig": len(r.Functions["destroy"+config]),
		}, renamed, name)
		for _, function := range bound {
			want := len(r.Functions[strings.TrimPrefix(function, prefix)])
			require.NotZero(t, want, "%s lacks %s", name, function)
			if name == "6.3" && function == prefix+"sample_device_counting_service" {
				want += 2 // null, in registers that 6.3 ignores
			}
			assert.Equal(t, want, passed[function], "%s %s", name, function)
		}
	}
}

func TestStandInMatchesTheHeaders(t *testing.T) {
	for _, abi := range []amdtest.ABI{amdtest.ROCm63, amdtest.ROCm64, amdtest.ROCm70} {
		r, include := releases(t)[abi.String()], filepath.Join(amdtest.Build(t, abi), "include")
		var c strings.Builder
		c.WriteString("#include \"sdk.h\"\n#define CHECK(x) _Static_assert(x, #x);\n")
		for name, s := range r.Structs {
			fmt.Fprintf(&c, "CHECK(sizeof(%s) == %d)\n", name, s.Size)
			for field, at := range s.Fields {
				if field != "is_constant" { // a bit field has no offset
					fmt.Fprintf(&c, "CHECK(offsetof(%[1]s, %[2]s) == %[3]d && sizeof(((%[1]s *)0)->%[2]s) == %[4]d)\n", name, field, at[0], at[1])
				}
			}
		}
		header, err := os.ReadFile(filepath.Join(include, "sdk_abi.h"))
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`(ROCPROFILER_\w+) =`).FindAllStringSubmatch(string(header), -1) {
			if value, ok := r.Constants[match[1]]; ok {
				fmt.Fprintf(&c, "CHECK(%s == %d)\n", match[1], value)
			} else {
				assert.Equal(t, "6.3 ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED", abi.String()+" "+match[1])
			}
		}
		probe := filepath.Join(t.TempDir(), "probe.c")
		require.NoError(t, os.WriteFile(probe, []byte(c.String()), 0o600))
		testenv.CC(t, "-fsyntax-only", fmt.Sprintf("-DROCM=%d", abi), "-I"+include, probe)
	}
}

// keptRecord is an observer that keeps the one record that it is given.
type keptRecord struct {
	Observer
	dispatch Dispatch
	records  []Record
}

func (*keptRecord) Flags() driver.Flags { return 0 }

func (k *keptRecord) Recorded(d *Dispatch, records []Record) {
	k.dispatch, k.records = *d, slices.Clone(records)
}

func TestStructByValueArrivesIntactFromAForeignThread(t *testing.T) {
	if !amdtest.Child(t, amdtest.Machine{}) {
		return
	}
	lib, err := find()
	require.NoError(t, err)
	require.NoError(t, openLog(nil))
	observer, gpu := new(keptRecord), &GPU{id: 0x3837363534333231} // bytes 48 to 55 of the pattern
	gpu.observer.Store(new(Observer(observer)))
	tool := &Tool{GPUs: []*GPU{gpu}}
	dl.CallAt(lib.Symbol("standin_call_record"), stubs.record)
	newTracker(tool).drain()
	require.NoError(t, tool.Err())
	got, records := observer.dispatch, observer.records

	for i, b := range (*[unsafe.Sizeof(got)]byte)(unsafe.Pointer(&got)) {
		require.Equal(t, byte(i+1), b, "byte %d of the struct", i)
	}
	assert.Equal(t, []Record{
		{ID: 1, Value: 2.5, Dispatch: 3, UserData: 4, Agent: 5},
		{ID: 6, Value: 7.5, Dispatch: 8, UserData: 9, Agent: 10},
	}, records)
}

func TestWhichFailuresEndACapture(t *testing.T) {
	for code, ends := range map[int32]bool{0: true, 901: true, 904: true, 1: false, 903: false, 908: false} {
		var data struct {
			call   hipCall
			_      [10]uint64
			result [6]int32
		}
		data.call, data.result[0] = hipCall{Size: unsafe.Sizeof(data), Stream: 77}, code
		var tool Tool
		tool.hipTraced(hipStreamBeginCaptureToGraph, phaseEnter, 1, &data.call, new(uint64))
		require.True(t, capture.Active())
		tool.hipTraced(hipStreamEndCapture, phaseEnter+1, 1, &data.call, new(uint64))
		assert.Equal(t, ends, !capture.Active(), "code %d", code)
		capture.End(capture.ID{Backend: "rocm", Stream: 77})
	}
}
