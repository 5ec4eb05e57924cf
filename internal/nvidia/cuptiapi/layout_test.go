//go:build linux && amd64

package cuptiapi

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/nvidia/nvidiatest"
)

// Functions are looked up by name when they are first called, and most need a GPU to be called.
func TestTheRealCUPTIHasEveryFunction(t *testing.T) {
	files, err := filepath.Glob("*_abi.go")
	require.NoError(t, err)
	var names []string
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`"(cupti[A-Z]\w+)"`).FindAllStringSubmatch(string(source), -1) {
			names = append(names, match[1])
		}
	}
	require.Contains(t, names, "cuptiRangeProfilerPushRange")
	for _, toolkit := range nvidiatest.Toolkits(t) {
		lib, err := Open(filepath.Join(toolkit, "lib", "libcupti.so"))
		require.NoError(t, err)
		assert.NoError(t, lib.table.Require(names...))
	}
}

func TestLayoutsMatchTheHeaders(t *testing.T) {
	var probe nvidiatest.Probe
	for name, params := range map[string]reflect.Type{
		"Profiler_Initialize":                       reflect.TypeFor[header](),
		"Device_GetChipName":                        reflect.TypeFor[chipNameParams](),
		"Profiler_Host_Initialize":                  reflect.TypeFor[hostInitializeParams](),
		"Profiler_Host_Deinitialize":                reflect.TypeFor[objectParams](),
		"Profiler_Host_GetBaseMetrics":              reflect.TypeFor[baseMetricsParams](),
		"Profiler_Host_GetSubMetrics":               reflect.TypeFor[subMetricsParams](),
		"Profiler_Host_GetMetricProperties":         reflect.TypeFor[propertiesParams](),
		"Profiler_Host_ConfigAddMetrics":            reflect.TypeFor[addMetricsParams](),
		"Profiler_Host_GetConfigImageSize":          reflect.TypeFor[configSizeParams](),
		"Profiler_Host_GetConfigImage":              reflect.TypeFor[configImageParams](),
		"Profiler_Host_GetNumOfPasses":              reflect.TypeFor[passesParams](),
		"Profiler_Host_EvaluateToGpuValues":         reflect.TypeFor[evaluateParams](),
		"RangeProfiler_Enable":                      reflect.TypeFor[rangeEnableParams](),
		"RangeProfiler_Disable":                     reflect.TypeFor[objectParams](),
		"RangeProfiler_Start":                       reflect.TypeFor[objectParams](),
		"RangeProfiler_PopRange":                    reflect.TypeFor[objectParams](),
		"RangeProfiler_GetCounterDataSize":          reflect.TypeFor[rangeDataSizeParams](),
		"RangeProfiler_CounterDataImage_Initialize": reflect.TypeFor[imageParams](),
		"RangeProfiler_SetConfig":                   reflect.TypeFor[rangeConfigParams](),
		"RangeProfiler_PushRange":                   reflect.TypeFor[rangePushParams](),
		"RangeProfiler_Stop":                        reflect.TypeFor[rangeStopParams](),
		"RangeProfiler_DecodeData":                  reflect.TypeFor[rangeDecodeParams](),
		"RangeProfiler_GetCounterDataInfo":          reflect.TypeFor[rangeInfoParams](),
		"PmSampling_Enable":                         reflect.TypeFor[samplerEnableParams](),
		"PmSampling_Disable":                        reflect.TypeFor[objectParams](),
		"PmSampling_Start":                          reflect.TypeFor[objectParams](),
		"PmSampling_Stop":                           reflect.TypeFor[objectParams](),
		"PmSampling_SetConfig":                      reflect.TypeFor[samplerConfigParams](),
		"PmSampling_GetCounterDataSize":             reflect.TypeFor[samplerDataSizeParams](),
		"PmSampling_CounterDataImage_Initialize":    reflect.TypeFor[imageParams](),
		"PmSampling_DecodeData":                     reflect.TypeFor[samplerDecodeParams](),
		"PmSampling_GetCounterDataInfo":             reflect.TypeFor[samplerInfoParams](),
		"PmSampling_CounterData_GetSampleInfo":      reflect.TypeFor[sampleInfoParams](),
	} {
		cType := "CUpti_" + name + "_Params"
		// Several C structs share one Go struct, and each has its own name for the field "object".
		family, _, _ := strings.Cut(name, "_")
		probe.Line("#define object " + map[string]string{
			"Profiler": "pHostObject", "RangeProfiler": "pRangeProfilerObject", "PmSampling": "pPmSamplingObject",
		}[family])
		probe.Struct(cType, params)
		probe.Line("#undef object")
		// Later releases add fields to these two structs. They still accept our shorter size.
		until := map[string]int{"Profiler_Host_GetMetricProperties": 13010, "Profiler_Host_Initialize": 13020}[name]
		probe.Line(fmt.Sprintf("#if !%d || CUDA_VERSION < %[1]d", until))
		probe.Equal(cType+"_STRUCT_SIZE", structSize(params))
		probe.Line("#endif")
	}
	for name, value := range map[string]uintptr{
		"CUPTI_UserRange":           userRange,
		"CUPTI_UserReplay":          userReplay,
		"CUPTI_ERROR_OUT_OF_MEMORY": codeOutOfMemory,
		"CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL": stopImageFull,
		"CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL":     uintptr(Cycles),
		"CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL":       uintptr(Nanoseconds),
		"CUPTI_PROFILER_TYPE_RANGE_PROFILER":                     uintptr(RangeProfiling),
		"CUPTI_PROFILER_TYPE_PM_SAMPLING":                        uintptr(PMSampling),
		"CUPTI_METRIC_TYPE_COUNTER":                              uintptr(Counter),
		"CUPTI_METRIC_TYPE_RATIO":                                uintptr(Ratio),
		"CUPTI_METRIC_TYPE_THROUGHPUT":                           uintptr(Throughput),
	} {
		probe.Equal(name, value)
	}
	probe.Check(t)
}
