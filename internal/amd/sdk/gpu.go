//go:build linux && amd64

package sdk

import (
	"cmp"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/wavecount/wavecount/internal/dl"
)

// GPU is one of the SDK's agents.
type GPU struct {
	Arch    string
	Product string
	// Node is the GPU's folder in the kernel's topology.
	Node int
	// Location is bus<<8 | device<<3 | function.
	Domain, Location uint32
	RenderMinor      int
	WaveSize         int

	tool     *Tool
	id       uint64
	info     agentInfo
	observer atomic.Pointer[Observer]
	sampler  *sampler
}

// Counter is an entry of a GPU's catalogue. A derived one has an Expression.
type Counter struct {
	ID          uint64
	Name        string
	Description string
	Block       string
	Expression  string
	Constant    bool
}

// Key identifies the counter among those of its GPU. Some releases put a GPU in
// the rest of an ID.
func (c Counter) Key() uint16 { return uint16(c.ID) }

// Config is the SDK's handle of counters that can be counted together.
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

// hidden reports whether the SDK knows that HIP cannot see the GPU.
func (g *GPU) hidden() bool {
	return g.info.Size > uint64(agentInfoSize) && g.info.Visibility&visibleToHIP == 0
}

// Property returns the constant that expressions know by name.
func (g *GPU) Property(name string) (float64, bool) {
	for field, value := range reflect.ValueOf(g.info).Fields() {
		if field.Tag.Get("c") == name && value.CanUint() {
			return float64(value.Uint()), true
		}
	}
	return 0, false
}

// CounterIDs lists the GPU's catalogue, which differs between GPUs.
func (g *GPU) CounterIDs() ([]uint64, error) {
	var ids []uint64
	err := list(g.tool.library, func(id uint64) { ids = append(ids, id) },
		"rocprofiler_iterate_agent_supported_counters", uintptr(g.id), callbacks.list, 0)
	return ids, err
}

// DestroyConfig frees a config. The SDK aborts if a dispatch is given it later.
func (g *GPU) DestroyConfig(config Config) error {
	return g.tool.Call(g.tool.destroyConfig, uintptr(config))
}
