//go:build linux && amd64

package cuptiapi

import "github.com/wavecount/wavecount/counters/driver"

// explain gives a failed call's status, a CUptiResult, its name, its kind and its remedy.
func (l *Library) explain(err *driver.Error) {
	err.Status = l.statusName(err.Code)
	switch err.Code {
	case 14:
		err.Kind, err.Detail = driver.ErrUnsupported, "this CUPTI does not suit the driver or the GPU"
		err.Remedy = "use the CUPTI of the CUDA release that nvidia-smi shows"
	case 26:
		err.Kind, err.Detail = driver.ErrBusy, "a GPU has one counter session, and another process, context or mode holds it"
		err.Remedy = "stop the other profiler; for DCGM, run dcgmi profile --pause"
	case 27, 33, 41, 42, 43, 44, 45:
		err.Kind, err.Detail = driver.ErrUnsupported, "CUPTI cannot count on this GPU as it is set up"
	case 35:
		err.Kind = driver.ErrPermission
		err.Remedy = "run with CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0"
	case 36:
		err.Kind, err.Detail = driver.ErrBusy, "this process uses CUPTI's legacy event API"
		err.Remedy = "turn the other profiler off"
	case 39:
		err.Kind, err.Detail = driver.ErrBusy, "CUPTI serves one tool in a process, and another has subscribed"
		err.Remedy = "run without Nsight, torch.profiler or the like, or use sampling mode"
	case 40:
		err.Kind, err.Remedy = driver.ErrPermission, "have the host enable profiling for this virtual GPU"
	case 46:
		err.Kind, err.Detail = driver.ErrUnsupported, "this CUPTI does not know the GPU"
		err.Remedy = "use the CUPTI of a CUDA release that supports it"
	}
}
