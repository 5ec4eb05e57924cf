//go:build linux && amd64

package sdk

import (
	"structs"
	"unsafe"
)

// The structs in this file mirror the SDK's. A field's tag gives its C name, by which a test checks
// its offset and size in every supported release. A struct that we only read through a pointer may
// leave out the last fields of the C struct.

// The values of rocprofiler_status_t that are acted on.
const (
	statusSuccess             = 0
	statusError               = 1
	statusContextNotFound     = 2
	statusBufferNotFound      = 3
	statusContextConflict     = 12
	statusConfigurationLocked = 16
	statusCountsDispatches    = 31
	statusExceedsHWLimit      = 38
	statusArchNotSupported    = 39
	statusPermissionDenied    = 40
)

const (
	agentTypeGPU        = 2
	agentInfoVersion0   = 1
	counterInfoVersion0 = 1

	bufferLossless         = 2
	bufferCategoryCounters = 3
	counterRecordValue     = 2

	phaseEnter = 1

	tracingHIPRuntime     = 5
	tracingCodeObject     = 10
	tracingKernelDispatch = 12

	kernelSymbolRegister   = 2
	kernelDispatchComplete = 2

	tableHSA        = 1
	tableHIPRuntime = 2
)

// The SDK's operation numbers for the HIP functions that we trace.
const (
	hipDeviceSynchronize         = 66
	hipEventSynchronize          = 82
	hipMemcpy                    = 259
	hipStreamBeginCapture        = 333
	hipStreamDestroy             = 337
	hipStreamEndCapture          = 338
	hipStreamSynchronize         = 346
	hipStreamSynchronizeSpt      = 412
	hipStreamBeginCaptureSpt     = 421
	hipStreamEndCaptureSpt       = 422
	hipStreamBeginCaptureToGraph = 443
)

type configureResult struct {
	_          structs.HostLayout
	Size       uintptr `c:"size"`
	Initialize uintptr `c:"initialize"`
	Finalize   uintptr `c:"finalize"`
	ToolData   uintptr `c:"tool_data"`
}

// agentInfo is the part of rocprofiler_agent_v0_t that every release has. The expressions of
// derived counters refer to its numeric fields by their C names.
type agentInfo struct {
	_                      structs.HostLayout
	Size                   uint64 `c:"size"`
	ID                     uint64 `c:"id"`
	Type                   uint32 `c:"type"`
	CPUCoresCount          uint32 `c:"cpu_cores_count"`
	SIMDCount              uint32 `c:"simd_count"`
	MemBanksCount          uint32 `c:"mem_banks_count"`
	CachesCount            uint32 `c:"caches_count"`
	IOLinksCount           uint32 `c:"io_links_count"`
	CPUCoreIDBase          uint32 `c:"cpu_core_id_base"`
	SIMDIDBase             uint32 `c:"simd_id_base"`
	MaxWavesPerSIMD        uint32 `c:"max_waves_per_simd"`
	LDSSizeInKB            uint32 `c:"lds_size_in_kb"`
	GDSSizeInKB            uint32 `c:"gds_size_in_kb"`
	NumGWS                 uint32 `c:"num_gws"`
	WaveFrontSize          uint32 `c:"wave_front_size"`
	NumXCC                 uint32 `c:"num_xcc"`
	CUCount                uint32 `c:"cu_count"`
	ArrayCount             uint32 `c:"array_count"`
	NumShaderBanks         uint32 `c:"num_shader_banks"`
	SIMDArraysPerEngine    uint32 `c:"simd_arrays_per_engine"`
	CUPerSIMDArray         uint32 `c:"cu_per_simd_array"`
	SIMDPerCU              uint32 `c:"simd_per_cu"`
	MaxSlotsScratchCU      uint32 `c:"max_slots_scratch_cu"`
	GFXTargetVersion       uint32 `c:"gfx_target_version"`
	VendorID               uint16 `c:"vendor_id"`
	DeviceID               uint16 `c:"device_id"`
	LocationID             uint32 `c:"location_id"`
	Domain                 uint32 `c:"domain"`
	DRMRenderMinor         uint32 `c:"drm_render_minor"`
	NumSDMAEngines         uint32 `c:"num_sdma_engines"`
	NumSDMAXGMIEngines     uint32 `c:"num_sdma_xgmi_engines"`
	NumSDMAQueuesPerEngine uint32 `c:"num_sdma_queues_per_engine"`
	NumCPQueues            uint32 `c:"num_cp_queues"`
	MaxEngineClkCCompute   uint32 `c:"max_engine_clk_ccompute"`
	MaxEngineClkFCompute   uint32 `c:"max_engine_clk_fcompute"`
	_                      [3]uint32
	CUPerEngine            uint32 `c:"cu_per_engine"`
	MaxWavesPerCU          uint32 `c:"max_waves_per_cu"`
	_                      [3]uint32
	LocalMemSize           uint64 `c:"local_mem_size"`
	HiveID                 uint64 `c:"hive_id"`
	_                      [7]uint64
	Name                   *byte `c:"name"`
	_                      uintptr
	ProductName            *byte `c:"product_name"`
	_                      uintptr
	NodeID                 uint32 `c:"node_id"`
	LogicalNodeID          int32  `c:"logical_node_id"`
	LogicalNodeTypeID      int32  `c:"logical_node_type_id"`
	// Visibility exists since ROCm 6.4, whose Size is larger than this struct's. Before, it was
	// padding.
	Visibility uint32 `c:"runtime_visibility,6.4"`
}

const (
	agentInfoSize = unsafe.Sizeof(agentInfo{})
	visibleToHIP  = 1 << 1
)

type counterInfo struct {
	_           structs.HostLayout
	ID          uint64 `c:"id"`
	Name        *byte  `c:"name"`
	Description *byte  `c:"description"`
	Block       *byte  `c:"block"`
	Expression  *byte  `c:"expression"`
	Flags       uint8  `c:"is_constant"`
	_           [7]byte
}

const counterIsConstant = 1 << 0

type dimensionInfo struct {
	_    structs.HostLayout
	Name *byte  `c:"name"`
	Size uint64 `c:"instance_size"`
	ID   uint64 `c:"id"`
}

// Record is the value of one counter at one position in its dimensions. See [GPU.Dimensions].
type Record struct {
	_        structs.HostLayout
	ID       uint64  `c:"id"`
	Value    float64 `c:"counter_value"`
	Dispatch uint64  `c:"dispatch_id"`
	UserData uint64  `c:"user_data"`
	Agent    uint64  `c:"agent_id"`
}

type recordHeader struct {
	_        structs.HostLayout
	Category uint32  `c:"category"`
	Kind     uint32  `c:"kind"`
	Payload  *Record `c:"payload"`
}

// DispatchInfo identifies a dispatch. Grid is its size in GPU threads, and Workgroup that of a
// group.
type DispatchInfo struct {
	Size         uint64    `c:"size"`
	Agent        uint64    `c:"agent_id"`
	Queue        uint64    `c:"queue_id"`
	Kernel       uint64    `c:"kernel_id"`
	ID           uint64    `c:"dispatch_id"`
	ScratchBytes uint32    `c:"private_segment_size"`
	SharedBytes  uint32    `c:"group_segment_size"`
	Workgroup    [3]uint32 `c:"workgroup_size"`
	Grid         [3]uint32 `c:"grid_size"`
	Reserved     [7]uint64 `c:"reserved_padding"`
}

// Dispatch is what the SDK passes to the callbacks that count dispatches. Start and End are on the
// clock of Tool.Now, and are zero until the kernel has run.
type Dispatch struct {
	Size        uint64       `c:"size"`
	Correlation [2]uint64    `c:"correlation_id"`
	Start       uint64       `c:"start_timestamp"`
	End         uint64       `c:"end_timestamp"`
	Info        DispatchInfo `c:"dispatch_info"`
}

// The two trace records are passed by value. purego fills such a struct field by field, so every
// field is exported and the padding is a field too.
type traceRecord6 struct {
	Context     uint64         `c:"context_id"`
	Thread      uint64         `c:"thread_id"`
	Correlation [2]uint64      `c:"correlation_id"`
	Kind        int32          `c:"kind"`
	Operation   int32          `c:"operation"`
	Phase       int32          `c:"phase"`
	Padding     int32          `c:"-"`
	Payload     unsafe.Pointer `c:"payload"`
}

type traceRecord7 struct {
	Context     uint64         `c:"context_id"`
	Thread      uint64         `c:"thread_id"`
	Correlation [3]uint64      `c:"correlation_id"`
	Kind        int32          `c:"kind"`
	Operation   int32          `c:"operation"`
	Phase       int32          `c:"phase"`
	Padding     int32          `c:"-"`
	Payload     unsafe.Pointer `c:"payload"`
}

type dispatchTrace struct {
	_    structs.HostLayout
	_    [3]uint64
	Info DispatchInfo `c:"dispatch_info"`
}

type kernelSymbol struct {
	_            structs.HostLayout
	_            uint64
	ID           uint64 `c:"kernel_id"`
	_            uint64
	Name         *byte  `c:"kernel_name"`
	Code         uint64 `c:"kernel_object"`
	_            uint64
	SharedBytes  uint32 `c:"group_segment_size"`
	ScratchBytes uint32 `c:"private_segment_size"`
	SGPRs        uint32 `c:"sgpr_count"`
	VGPRs        uint32 `c:"arch_vgpr_count"`
	AccumVGPRs   uint32 `c:"accum_vgpr_count"`
}

// hipCall is the beginning of the SDK's data about a traced HIP call. Stream is the first argument.
type hipCall struct {
	_      structs.HostLayout
	Size   uintptr `c:"size"`
	Stream uint64  `c:"-"`
}

// hipResultSize is the size of the call's result, which comes last in that data. The result is
// found from the end, because the space for the arguments before it grows between releases.
const hipResultSize = 24

func (c *hipCall) result() int32 {
	return *(*int32)(unsafe.Add(unsafe.Pointer(c), c.Size-hipResultSize))
}
