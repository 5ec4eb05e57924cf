//go:build linux && amd64

package sdk

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/rocpath"
	"github.com/wavecount/wavecount/internal/dl"
)

const installRemedy = "install the rocprofiler-sdk package of ROCm 6.4 or 7 (amdrocm-profiler-base in later releases)"

var sonames = []string{"librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0", "librocprofiler-sdk.so"}

// functions lists the functions that have the same name in every supported release. They are
// checked before registering, because that cannot be undone.
var functions = []string{
	"rocprofiler_at_intercept_table_registration", "rocprofiler_configure_callback_dispatch_counting_service",
	"rocprofiler_configure_callback_tracing_service", "rocprofiler_configure_device_counting_service",
	"rocprofiler_create_buffer", "rocprofiler_create_context", "rocprofiler_flush_buffer", "rocprofiler_force_configure",
	"rocprofiler_get_status_name", "rocprofiler_get_timestamp", "rocprofiler_iterate_agent_supported_counters",
	"rocprofiler_iterate_counter_dimensions", "rocprofiler_query_available_agents", "rocprofiler_query_counter_info",
	"rocprofiler_query_record_counter_id", "rocprofiler_sample_device_counting_service",
	"rocprofiler_start_context", "rocprofiler_stop_context",
}

type version struct{ major, minor, patch uint32 }

func (v version) String() string { return fmt.Sprintf("%d.%d.%d", v.major, v.minor, v.patch) }

// release names the ROCm that ships this version of the SDK.
func (v version) release() string {
	switch {
	case v.major == 0 && v.minor >= 4 && v.minor <= 6:
		return fmt.Sprintf("ROCm 6.%d", v.minor-2)
	case v.major == 1:
		return "ROCm 7"
	default:
		return "an unknown ROCm"
	}
}

// library is the loaded SDK.
type library struct {
	*dl.Table
	version version
	// anchors holds the address of one function of the SDK, and of one of aqlprofile, which it loads.
	anchors []uintptr
	// These hold the names of the two functions that ROCm 7.0 renamed.
	createConfig, destroyConfig string
}

// Version returns the SDK's version and the release of ROCm that it belongs to.
func (l *library) Version() string { return l.version.String() + " (" + l.version.release() + ")" }

// BestEffort reports whether the release is ROCm 6.3, which has known bugs in counting.
func (l *library) BestEffort() bool { return l.version.major == 0 && l.version.minor == 5 }

// find loads the SDK. Its symbols must be global, because HIP looks for them through a library
// called rocprofiler-register. That would otherwise load another copy, or abort if it finds none.
func find() (*dl.Library, error) {
	candidates := rocpath.Libraries("", sonames...)
	named := os.Getenv("PAPI_ROCP_SDK_LIB")
	if lib, ok := dl.Loaded(sonames...); ok {
		candidates = []string{lib.Path}
	} else if named != "" {
		candidates = []string{named}
	}
	lib, err := dl.Open(dl.Global, candidates...)
	if err == nil {
		return lib, nil
	}
	missing := &driver.Error{
		Kind: driver.ErrUnsupported, Detail: "there is an AMD GPU, but rocprofiler-sdk cannot be loaded", Cause: err,
		Remedy: installRemedy + ", or set ROCM_PATH to the folder that has it",
	}
	if named != "" {
		missing.Remedy = "correct or unset PAPI_ROCP_SDK_LIB"
		return nil, missing
	}
	for _, path := range rocpath.Libraries("", "librocprofiler64.so.2", "librocprofiler64.so.1", "librocprofiler64.so") {
		if _, err := os.Stat(path); err == nil && filepath.Base(path) != path {
			missing.Detail = "this ROCm has only the legacy profiler, " + path + ", which is not supported"
			break
		}
	}
	return nil, missing
}

// bind checks the SDK's version and finds its functions.
func bind(lib *dl.Library) (*library, error) {
	l := &library{anchors: []uintptr{lib.Symbol("rocprofiler_get_version"), lib.Symbol("aqlprofile_pmc_create_packets")}}
	l.Table = dl.NewTable(lib, installRemedy, l.explain)
	if err := l.readVersion(); err != nil {
		return nil, err
	}
	if v := l.version; v.major != 1 && (v.major != 0 || v.minor < 5 || v.minor > 6) {
		return nil, &driver.Error{
			Kind: driver.ErrUnsupported, Detail: lib.Path + " is rocprofiler-sdk " + l.Version(),
			Remedy: installRemedy + ", and set ROCM_PATH to its folder",
		}
	}
	l.createConfig, l.destroyConfig = "rocprofiler_create_counter_config", "rocprofiler_destroy_counter_config"
	if lib.Symbol(l.createConfig) == 0 {
		l.createConfig, l.destroyConfig = "rocprofiler_create_profile_config", "rocprofiler_destroy_profile_config"
	}
	return l, l.Require(append([]string{l.createConfig, l.destroyConfig}, functions...)...)
}

// explain gives a failed call's status its name, its kind and its remedy.
func (l *library) explain(err *driver.Error) {
	err.Status = l.Text("rocprofiler_get_status_name", err.Code)
	switch err.Code {
	case statusContextConflict, statusConfigurationLocked:
		err.Kind, err.Detail = driver.ErrBusy, "another tool is using rocprofiler-sdk in this process"
		err.Remedy = "run without rocprofv3 and PAPI, and unset ROCP_TOOL_LIBRARIES"
	case statusExceedsHWLimit:
		err.Kind = driver.ErrConflict
	case statusArchNotSupported:
		err.Kind, err.Detail = driver.ErrUnsupported, "this ROCm defines no counters for the architecture"
		err.Remedy = "use a ROCm release that supports the GPU"
	case statusPermissionDenied:
		err.Kind, err.Remedy = driver.ErrPermission, PerfmonRemedy
	}
}

// PerfmonRemedy tells the user how to give a process the permission to profile.
const PerfmonRemedy = "give the program CAP_PERFMON (as an ambient capability, with setpriv --ambient-caps or systemd, or with docker run --cap-add=PERFMON)"
