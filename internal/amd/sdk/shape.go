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
	var dimensions []metric.Dimension
	err := list(g.tool.library, func(d dimensionInfo) {
		dimensions = append(dimensions, metric.Dimension{Name: dl.GoString(d.Name), Size: int(d.Size)})
	}, "rocprofiler_iterate_counter_dimensions", uintptr(c.ID), callbacks.list, 0)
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

// correctDimensions fixes the dimensions that the SDK reports, which do not always match the
// records that it gives. It computes them from the GPU's properties, as aqlprofile does when it
// reads.
func (g *GPU) correctDimensions(block string, dimensions []metric.Dimension) []metric.Dimension {
	a := &g.info
	xccs := max(int(a.NumXCC), 1)
	perArray := func(n uint32) int { return int((n + a.ArrayCount - 1) / a.ArrayCount) }
	has := func(name string) bool {
		return slices.ContainsFunc(dimensions, func(d metric.Dimension) bool { return d.Name == name })
	}
	inEachCU := block == "TA" || block == "TD" || block == "TCP"

	// On gfx12 these blocks are read once in every WGP, but only later releases report that
	// dimension.
	if inEachCU && strings.HasPrefix(g.Arch, "gfx12") && !has(dimensionWGP) {
		dimensions = append(dimensions, metric.Dimension{Name: dimensionWGP, Size: perArray(a.CUCount / 2)})
	}
	// The sizes are wrong in two cases. ROCm 6 reports the engines of the whole GPU as those of
	// each XCC. And most releases keep one list for each architecture, which may be from a GPU of
	// another size.
	if g.tool.version.major > 0 && !slices.ContainsFunc(g.tool.GPUs, g.differsInSize) {
		return dimensions
	}
	if xccs > 1 && !has(dimensionXCC) {
		dimensions = append(dimensions, metric.Dimension{Name: dimensionXCC})
	}
	for i := range dimensions {
		switch d := &dimensions[i]; {
		case d.Name == dimensionXCC:
			d.Size = xccs
		case d.Name == dimensionEngine:
			d.Size = int(a.NumShaderBanks) / xccs
		case d.Name == dimensionWGP:
			d.Size = perArray(a.CUCount / 2)
		case d.Name == dimensionInstance && inEachCU && strings.HasPrefix(g.Arch, "gfx9"):
			const mostInAnArray = 16
			d.Size = min(perArray(a.CUCount)+1, mostInAnArray)
		}
	}
	return dimensions
}

// differsInSize reports whether another GPU is a larger or smaller one of the
// same architecture, as an MI250X is to an MI210, or a partition to a whole GPU.
func (g *GPU) differsInSize(other *GPU) bool {
	a, b := &g.info, &other.info
	return g.Arch == other.Arch && (a.CUCount != b.CUCount || a.ArrayCount != b.ArrayCount || a.NumXCC != b.NumXCC)
}
