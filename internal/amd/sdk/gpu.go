//go:build linux && amd64

package sdk

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/wavecount/wavecount/internal/dl"
)

// GPU is one of the machine's AMD GPUs.
type GPU struct {
	Arch    string
	Product string
	// Node is the number of the GPU's folder under /sys/class/kfd/kfd/topology/nodes.
	Node int
	// Domain and Location are the PCI address. Location is bus<<8 | device<<3 | function.
	Domain, Location uint32
	RenderMinor      int // the N of /dev/dri/renderDN
	WaveSize         int

	tool     *Tool
	id       uint64
	info     agentInfo
	observer atomic.Pointer[Observer]
	sampler  *sampler     // nil in intercept mode
	counting *agentConfig // nil in sampling mode
	queues   []*queue     // the tracker's mutex covers this
}

// Counter describes one of a GPU's counters. A basic counter is read from registers in a Block,
// which is a kind of hardware unit. A derived counter is computed from others by an Expression.
type Counter struct {
	ID          uint64
	Name        string
	Description string
	Block       string
	Expression  string
	Constant    bool
}

// Key identifies the counter among those of its GPU. It is the low bits of the ID, because some
// releases of the SDK encode the GPU in the high bits.
func (c Counter) Key() uint16 { return uint16(c.ID) }

// Config is the SDK's handle for a list of counters that can be counted together.
type Config uint64

// listGPUs fills in GPUs, in the order that ROCR_VISIBLE_DEVICES counts them.
func (t *Tool) listGPUs() error {
	err := list(t.library, func(a *agentInfo) {
		if a.Type == agentTypeGPU {
			t.GPUs = append(t.GPUs, &GPU{
				Arch: dl.GoString(a.Name), Product: dl.GoString(a.ProductName), Node: int(a.NodeID),
				Domain: a.Domain, Location: a.LocationID, RenderMinor: int(a.DRMRenderMinor),
				WaveSize: int(a.WaveFrontSize), tool: t, id: a.ID, info: *a,
			})
		}
	}, "rocprofiler_query_available_agents", agentInfoVersion0, callbacks.agents, agentInfoSize, 0)
	slices.SortFunc(t.GPUs, func(a, b *GPU) int { return cmp.Compare(a.info.LogicalNodeTypeID, b.info.LogicalNodeTypeID) })
	return err
}

// gpuAtNode returns the GPU that HSA gives this node number, or nil.
func (t *Tool) gpuAtNode(node int32) *GPU {
	for _, g := range t.GPUs {
		if g.info.LogicalNodeID == node {
			return g
		}
	}
	return nil
}

// IsRDNA3OrLater reports whether the GPU is a Radeon of the RDNA 3 architecture or a later one.
func (g *GPU) IsRDNA3OrLater() bool {
	return strings.HasPrefix(g.Arch, "gfx11") || strings.HasPrefix(g.Arch, "gfx12")
}

// hidden reports whether the SDK knows that HIP cannot see the GPU.
func (g *GPU) hidden() bool {
	return g.info.Size > uint64(agentInfoSize) && g.info.Visibility&visibleToHIP == 0
}

// Property returns a property of the GPU that expressions use as a constant, such as "simd_count".
func (g *GPU) Property(name string) (float64, bool) {
	for field, value := range reflect.ValueOf(g.info).Fields() {
		if field.Tag.Get("c") == name && value.CanUint() {
			return float64(value.Uint()), true
		}
	}
	return 0, false
}

// CounterIDs lists the GPU's counters, which differ from one GPU to another.
func (g *GPU) CounterIDs() ([]uint64, error) {
	var ids []uint64
	err := list(g.tool.library, func(id uint64) { ids = append(ids, id) },
		"rocprofiler_iterate_agent_supported_counters", uintptr(g.id), callbacks.list, 0)
	return ids, err
}

// DestroyConfig frees a config. The SDK aborts the process if a dispatch uses it afterwards.
func (g *GPU) DestroyConfig(config Config) error {
	return g.tool.Call(g.tool.destroyConfig, uintptr(config))
}
