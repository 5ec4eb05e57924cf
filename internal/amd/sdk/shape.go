//go:build linux && amd64

package sdk

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/dl"
)

// Dimension is one axis of a counter's records.
type Dimension struct {
	Name string
	Size int
}

const (
	dimensionXCC      = "DIMENSION_XCC"
	dimensionInstance = "DIMENSION_INSTANCE"
	dimensionEngine   = "DIMENSION_SHADER_ENGINE"
	dimensionArray    = "DIMENSION_SHADER_ARRAY"
	dimensionWGP      = "DIMENSION_WGP"
)

// readOrder is how aqlprofile nests its loops over a block's registers, the
// outermost first. The SDK keeps that order.
var readOrder = []string{dimensionXCC, dimensionInstance, dimensionEngine, dimensionArray, dimensionWGP}

// Dimensions returns the axes of a basic counter. Its records come in row-major
// order over them.
//
// That order is the only way to place a record. The position in its ID is wrong
// before ROCm 7, where all instances of a block are number 0, and on a Radeon in
// 7.0 too.
func (g *GPU) Dimensions(c Counter) ([]Dimension, error) {
	var dimensions []Dimension
	err := list(g.tool.library, func(d dimensionInfo) {
		dimensions = append(dimensions, Dimension{Name: dl.GoString(d.Name), Size: int(d.Size)})
	}, "rocprofiler_iterate_counter_dimensions", uintptr(c.ID), callbacks.list, 0)
	if err != nil {
		return nil, err
	}
	if c.Block != "" && g.info.ArrayCount > 0 {
		dimensions = g.correct(c.Block, dimensions)
	}
	slices.SortStableFunc(dimensions, func(a, b Dimension) int {
		return cmp.Compare(slices.Index(readOrder, a.Name), slices.Index(readOrder, b.Name))
	})
	return dimensions, nil
}

// correct makes the dimensions that the SDK states agree with the records that it
// gives, by working them out from the GPU as aqlprofile does when it reads.
func (g *GPU) correct(block string, dimensions []Dimension) []Dimension {
	a := &g.info
	xccs := max(int(a.NumXCC), 1)
	perArray := func(n uint32) int { return int((n + a.ArrayCount - 1) / a.ArrayCount) }
	has := func(name string) bool {
		return slices.ContainsFunc(dimensions, func(d Dimension) bool { return d.Name == name })
	}
	inEachCU := block == "TA" || block == "TD" || block == "TCP"

	// These are read in every WGP, which only later releases say.
	if inEachCU && strings.HasPrefix(g.Arch, "gfx12") && !has(dimensionWGP) {
		dimensions = append(dimensions, Dimension{Name: dimensionWGP, Size: perArray(a.CUCount / 2)})
	}
	// ROCm 6 states the engines of all XCCs as those of each. And most releases
	// keep one list for each architecture, taken from any of its GPUs.
	if g.tool.version.major > 0 && !slices.ContainsFunc(g.tool.GPUs, g.differsInSize) {
		return dimensions
	}
	if xccs > 1 && !has(dimensionXCC) {
		dimensions = append(dimensions, Dimension{Name: dimensionXCC})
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
