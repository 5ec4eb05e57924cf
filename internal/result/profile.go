package result

import "time"

// ProfileMode is the mode of the results of `wavecount profile`. Their times and launches come from
// a trace and are exact, and their counters are estimated from samples.
const ProfileMode = "profile"

// TraceMode is the mode of the pass in which `wavecount stat` only traces. It gives the times and
// the shapes of the launches that the other passes count.
const TraceMode = "trace"

// Profile is what a profile knows beside its kernels and regions.
type Profile struct {
	// GPUs has those that this process was the first to use. Each covers all the processes.
	GPUs []GPUProfile `json:"gpus,omitempty"`
	// Notes say why counters are missing, and what else a reader should know.
	Notes []string `json:"notes,omitempty"`
}

// GPUProfile says how one GPU spent the time from the start of its first work to the end of its
// last.
type GPUProfile struct {
	Device int           `json:"device"`
	Name   string        `json:"name"`
	Busy   time.Duration `json:"busy_ns"`
	Idle   time.Duration `json:"idle_ns"`
	// LaunchWait is the part of Idle that came in gaps of at most 1 ms, each of which ended as soon
	// as the host had launched the next work.
	LaunchWait time.Duration `json:"launch_wait_ns"`
	// Sampled is the time in the samples that were used, and Shared that in the ones which were set
	// aside because the GPU also did work that the trace lacks.
	Sampled time.Duration `json:"sampled_ns"`
	Shared  time.Duration `json:"shared_ns"`
	// WaveError checks the fit. It adds up by how much each kernel's fitted waves differ from those
	// that its grids imply, as a share of all the waves. It is nil if there was nothing to check.
	WaveError *float64 `json:"wave_error,omitempty"`
}

// KernelProfile is what a profile knows of a kernel, or of the copies or memsets of one kind.
type KernelProfile struct {
	// Transfer says that it is a copy or a memset, and Bytes is then the sum of their sizes.
	Transfer bool   `json:"transfer,omitempty"`
	Bytes    uint64 `json:"bytes,omitempty"`
	// These are parts of the kernel's time: that in the samples that were used, that in the samples
	// which also held another process's work, that during which another kernel ran too, and that of
	// the launches whose workgroups could occupy at most half of the GPU's compute units.
	Sampled    time.Duration `json:"sampled_ns"`
	Shared     time.Duration `json:"shared_ns,omitempty"`
	Overlapped time.Duration `json:"overlapped_ns,omitempty"`
	Small      time.Duration `json:"small_ns,omitempty"`
	// Errors says how far the truth may be from each of the kernel's values. It is nil if they have
	// not been estimated.
	Errors Numbers `json:"errors,omitempty"`
	// Shapes are the ways in which it was launched, those that took the most time first.
	Shapes []Shape `json:"shapes,omitempty"`
}

// Shape is the launches of one kernel that had the same grid and resources.
type Shape struct {
	Grid          [3]uint32 `json:"grid"` // in workgroups
	Workgroup     [3]uint32 `json:"workgroup"`
	Registers     uint32    `json:"registers"`
	StaticShared  uint32    `json:"static_shared_bytes"`
	DynamicShared uint32    `json:"dynamic_shared_bytes"`
	// Occupancy is the percentage of a compute unit's waves that these let run at once, or 0 if
	// that is not known. Limit names what keeps it below 100.
	Occupancy float64 `json:"possible_occupancy,omitempty"`
	Limit     string  `json:"occupancy_limit,omitempty"`

	Launches uint64        `json:"launches"`
	Time     time.Duration `json:"time_ns"`
}

// RegionProfile is what a profile knows of a region, with the regions within it.
type RegionProfile struct {
	Launches uint64 `json:"launches"`
	// HostTime is for how long its calls were open.
	HostTime time.Duration `json:"host_time_ns"`
	// Errors is as in [KernelProfile], for the inclusive values.
	Errors Numbers `json:"errors,omitempty"`
}
