//go:build linux && amd64

package sdk

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/amd/metric"
	"github.com/wavecount/wavecount/internal/dl"
)

// An AMD GPU has many copies of each counter's register, and the SDK gives one record for each. The
// dimensions say which copy a record is from. A GPU has one or more chiplets (XCC), which hold
// shader engines, which hold shader arrays, which hold compute units (CU), in pairs (WGP) on a
// Radeon. A block of counters can also have several instances in one place.
//
// Architectures are named gfx9... for the data centre GPUs, and gfx10... and up for the Radeons.
const (
	dimensionXCC      = "DIMENSION_XCC"
	dimensionInstance = "DIMENSION_INSTANCE"
	dimensionEngine   = "DIMENSION_SHADER_ENGINE"
	dimensionArray    = "DIMENSION_SHADER_ARRAY"
	dimensionWGP      = "DIMENSION_WGP"
)

// readOrder is the order of the nested loops, outermost first, in which AMD's aqlprofile library
// reads the registers for the SDK. The SDK gives the records in that same order.
var readOrder = []string{dimensionXCC, dimensionInstance, dimensionEngine, dimensionArray, dimensionWGP}

// Dimensions returns the dimensions of a basic counter. Its records come in the order of nested
// loops over them, with the last dimension changing fastest.
//
// That order is the only way to tell which register a record is from. The position that its ID
// encodes is wrong before ROCm 7, where every instance is number 0, and on a Radeon in 7.0 too.
func (g *GPU) Dimensions(c Counter) ([]metric.Dimension, error) {
	dimensions, err := g.statedDimensions(c)
	if err != nil {
		return nil, err
	}
	if c.Block != "" && g.info.ArrayCount > 0 {
		dimensions = g.correctDimensions(c.Block, dimensions)
	}
	slices.SortStableFunc(dimensions, func(a, b metric.Dimension) int {
		return cmp.Compare(slices.Index(readOrder, a.Name), slices.Index(readOrder, b.Name))
	})
	return dimensions, nil
}

func (g *GPU) statedDimensions(c Counter) (dimensions []metric.Dimension, err error) {
	err = list(g.tool.library, func(d dimensionInfo) {
		dimensions = append(dimensions, metric.Dimension{Name: dl.GoString(d.Name), Size: int(d.Size)})
	}, "rocprofiler_iterate_counter_dimensions", uintptr(c.ID), callbacks.list, 0)
	return dimensions, err
}

// correctDimensions fixes the dimensions that the SDK reports, which do not always match the
// records that it gives. It computes them from the GPU's properties, as aqlprofile does when it
// reads.
func (g *GPU) correctDimensions(block string, dimensions []metric.Dimension) []metric.Dimension {
	has := func(name string) bool {
		return slices.ContainsFunc(dimensions, func(d metric.Dimension) bool { return d.Name == name })
	}

	// On gfx12 these blocks are read once in every WGP, but only later releases report that
	// dimension.
	if inEachCU(block) && strings.HasPrefix(g.Arch, "gfx12") && !has(dimensionWGP) {
		dimensions = append(dimensions, metric.Dimension{Name: dimensionWGP, Size: g.wgpsInArray()})
	}
	// The sizes are wrong in two cases. ROCm 6 reports the engines of the whole GPU as those of
	// each XCC. And most releases keep one list for each architecture, which may be from a GPU of
	// another size.
	if g.tool.version.major > 0 && !slices.ContainsFunc(g.tool.GPUs, g.differsInSize) {
		return dimensions
	}
	if g.xccs() > 1 && !has(dimensionXCC) {
		dimensions = append(dimensions, metric.Dimension{Name: dimensionXCC})
	}
	for i, d := range dimensions {
		if size, known := g.sizeOf(d.Name, block); known {
			dimensions[i].Size = size
		}
	}
	return dimensions
}

// sizeOf returns the size of a block's dimension, if that follows from the GPU's properties.
func (g *GPU) sizeOf(dimension, block string) (size int, known bool) {
	switch {
	case dimension == dimensionXCC:
		return g.xccs(), true
	case dimension == dimensionEngine:
		return int(g.info.NumShaderBanks) / g.xccs(), true
	case dimension == dimensionWGP:
		return g.wgpsInArray(), true
	case dimension == dimensionInstance && inEachCU(block) && strings.HasPrefix(g.Arch, "gfx9"):
		const mostInAnArray = 16
		return min(g.perArray(g.info.CUCount)+1, mostInAnArray), true
	}
	return 0, false
}

func inEachCU(block string) bool { return block == "TA" || block == "TD" || block == "TCP" }

func (g *GPU) xccs() int { return max(int(g.info.NumXCC), 1) }

func (g *GPU) wgpsInArray() int { return g.perArray(g.info.CUCount / 2) }

// perArray divides a number of units among the GPU's shader arrays, rounding up.
func (g *GPU) perArray(units uint32) int {
	arrays := max(g.info.ArrayCount, 1)
	return int((units + arrays - 1) / arrays)
}

// differsInSize reports whether another GPU is a larger or smaller one of the
// same architecture, as an MI250X is to an MI210, or a partition to a whole GPU.
func (g *GPU) differsInSize(other *GPU) bool {
	a, b := &g.info, &other.info
	return g.Arch == other.Arch && (a.CUCount != b.CUCount || a.ArrayCount != b.ArrayCount || a.NumXCC != b.NumXCC)
}
