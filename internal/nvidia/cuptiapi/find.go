//go:build linux && amd64

package cuptiapi

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/dl"
)

// LibraryVariable names the environment variable that overrides CUPTI's path.
const LibraryVariable = "WAVECOUNT_CUPTI_LIB"

// The CUDA releases whose CUPTI has the layouts that this package declares.
const (
	oldestMajor = 12
	newestMajor = 13
)

const installRemedy = "install CUPTI from CUDA 12.6 or later and set CUDA_HOME, or name libcupti in " + LibraryVariable

// Library is a loaded CUPTI.
type Library struct {
	table *dl.Table

	mu          sync.Mutex // covers initialized
	initialized bool
}

// Find loads CUPTI. It prefers the library that the user names, then a copy
// that the process already holds, as PyTorch does, and then the newest that
// the driver can serve.
func Find(driverVersion func() (int, error)) (*Library, error) {
	for _, variable := range []string{LibraryVariable, "PAPI_CUDA_CUPTI"} {
		if path := os.Getenv(variable); path != "" {
			lib, err := Open(path)
			if err != nil {
				return nil, &driver.Error{Detail: variable + " is set", Cause: err}
			}
			return lib, nil
		}
	}
	for major := newestMajor; major >= oldestMajor; major-- {
		if lib, ok := dl.Loaded(soname(major)); ok {
			return bind(lib)
		}
	}
	version, err := driverVersion()
	if err != nil {
		return nil, err
	}
	if version/1000 < oldestMajor {
		return nil, &driver.Error{
			Kind: driver.ErrUnsupported, Detail: "the NVIDIA driver supports only CUDA " + strconv.Itoa(version/1000),
			Remedy: "install a driver for CUDA 12.6 or later",
		}
	}
	return Open(candidates(min(version/1000, newestMajor))...)
}

func soname(major int) string { return "libcupti.so." + strconv.Itoa(major) }

func candidates(newest int) []string {
	var roots, paths []string
	for _, variable := range []string{"PAPI_CUDA_ROOT", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"} {
		if root := os.Getenv(variable); root != "" {
			roots = append(roots, root)
		}
	}
	under := func(root, name string) {
		for _, dir := range []string{"lib64", "extras/CUPTI/lib64", "lib"} {
			paths = append(paths, filepath.Join(root, dir, name))
		}
	}
	for major := newest; major >= oldestMajor; major-- {
		for _, root := range roots {
			under(root, soname(major))
		}
		paths = append(paths, soname(major))
		under("/usr/local/cuda", soname(major))
	}
	return paths
}

// Open loads the first of the candidates that loads.
func Open(candidates ...string) (*Library, error) {
	lib, err := dl.Open(dl.Local, candidates...)
	if err != nil {
		return nil, &driver.Error{Detail: "cannot load CUPTI", Cause: err, Remedy: installRemedy}
	}
	return bind(lib)
}

func bind(lib *dl.Library) (*Library, error) {
	l := new(Library)
	l.table = dl.NewTable(lib, installRemedy, l.explain)
	if err := l.table.Require(functions...); err != nil {
		return nil, err
	}
	return l, nil
}

// Path is the name by which CUPTI was loaded.
func (l *Library) Path() string { return l.table.Path() }

// functions is everything that this package calls.
var functions = []string{
	"cuptiGetVersion", "cuptiGetResultString",
	"cuptiSubscribe", "cuptiUnsubscribe", "cuptiEnableCallback",
	"cuptiProfilerInitialize", "cuptiDeviceGetChipName",

	"cuptiProfilerHostInitialize", "cuptiProfilerHostDeinitialize",
	"cuptiProfilerHostGetBaseMetrics", "cuptiProfilerHostGetSubMetrics", "cuptiProfilerHostGetMetricProperties",
	"cuptiProfilerHostConfigAddMetrics", "cuptiProfilerHostGetConfigImageSize", "cuptiProfilerHostGetConfigImage",
	"cuptiProfilerHostGetNumOfPasses", "cuptiProfilerHostEvaluateToGpuValues",

	"cuptiRangeProfilerEnable", "cuptiRangeProfilerDisable", "cuptiRangeProfilerSetConfig",
	"cuptiRangeProfilerGetCounterDataSize", "cuptiRangeProfilerCounterDataImageInitialize",
	"cuptiRangeProfilerStart", "cuptiRangeProfilerStop", "cuptiRangeProfilerPushRange", "cuptiRangeProfilerPopRange",
	"cuptiRangeProfilerDecodeData", "cuptiRangeProfilerGetCounterDataInfo",

	"cuptiPmSamplingEnable", "cuptiPmSamplingDisable", "cuptiPmSamplingSetConfig",
	"cuptiPmSamplingGetCounterDataSize", "cuptiPmSamplingCounterDataImageInitialize",
	"cuptiPmSamplingStart", "cuptiPmSamplingStop", "cuptiPmSamplingDecodeData",
	"cuptiPmSamplingGetCounterDataInfo", "cuptiPmSamplingCounterDataGetSampleInfo",
}
