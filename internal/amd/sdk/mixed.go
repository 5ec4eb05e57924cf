//go:build linux && amd64

package sdk

import (
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/amd/metric"
)

// AMD's aqlprofile library builds the packets that read the counters, and keeps one builder for
// each GPU. In ROCm 7.0 the key of that cache is never initialized, so all GPUs usually get the
// builder of one of them. On any other kind of GPU it reads the wrong registers, and the SDK
// reports no error. The dimensions that the SDK states come from the same builder, which is how it
// can be found out.

// MixedRemedy tells the user what to do about unlike GPUs that ROCm confuses. A mask does not help,
// because the SDK sets up the hidden GPUs too.
const MixedRemedy = "use a ROCm whose aqlprofile tells unlike GPUs apart, or a container that has only one kind of GPU"

// AmongOtherKinds reports whether the machine has a GPU of another architecture or size.
func (g *GPU) AmongOtherKinds() bool {
	return slices.ContainsFunc(g.tool.GPUs, func(other *GPU) bool { return other.Arch != g.Arch || g.differsInSize(other) })
}

// CheckBuilder returns an error if the stated dimensions of a basic counter fit no GPU of this
// architecture, but do fit one of another.
//
// It cannot tell two sizes of one architecture apart, because the SDK states the same dimensions
// for both. A wrong builder then shows in the number of records.
func (g *GPU) CheckBuilder(c Counter) error {
	stated, err := g.statedDimensions(c)
	if err != nil {
		return err
	}
	var mistakenFor *GPU
	for _, other := range g.tool.GPUs {
		if !other.fits(c.Block, stated) {
			continue
		}
		if other.Arch == g.Arch {
			return nil
		}
		mistakenFor = other
	}
	if mistakenFor == nil {
		return nil
	}
	return &driver.Error{
		Kind:   driver.ErrUnsupported,
		Detail: "ROCm would read the counters of this " + g.Arch + " as if it were the " + mistakenFor.Arch + " beside it, and count wrongly",
		Remedy: MixedRemedy,
	}
}

// fits reports whether the dimensions of a block could be those of this GPU.
func (g *GPU) fits(block string, stated []metric.Dimension) bool {
	sizes := map[string]int{}
	for _, d := range stated {
		sizes[d.Name] = d.Size
	}
	// ROCm 6 may state the engines of the whole GPU as those of each XCC.
	wholeGPU := g.tool.version.major == 0 && sizes[dimensionEngine] == int(g.info.NumShaderBanks)
	for name, size := range sizes {
		if own, known := g.sizeOf(name, block); known && size != own && (name != dimensionEngine || !wholeGPU) {
			return false
		}
	}
	if block == "SQ" && g.IsRDNA3OrLater() != (sizes[dimensionWGP] > 0) {
		return false
	}
	return g.xccs() == 1 || sizes[dimensionXCC] > 0 || wholeGPU
}
