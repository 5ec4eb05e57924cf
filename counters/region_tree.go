package counters

import (
	"fmt"
	"time"

	"github.com/wavecount/wavecount/internal/core/regiontree"
)

const (
	maxRegions = 1 << 16
	// maxLabel is the most bytes of a region's path with which a launch is labelled.
	maxLabel = 2 << 10
)

// Region is the total of the calls of one name within one outer region.
type Region struct {
	Name string
	// Depth is the number of regions around it. The one directly around it is
	// the nearest before it, in Regions.Totals, that has a lower Depth.
	Depth int
	// Calls is how many calls are in the figures below. Failed is how many more
	// could not be read; their work counts as the outer region's own.
	Calls, Failed uint64
	// Time and Inclusive cover the regions within. ExclusiveTime and Exclusive
	// leave them out. Ratios are right in both.
	Time, ExclusiveTime  time.Duration
	Inclusive, Exclusive Sums
}

// regionNode is a region in the tree of a [Regions], with the total of its calls so far.
type regionNode = regiontree.Node[Region]

// childLocked finds or makes a region within another.
func (r *Regions) childLocked(parent *regionNode, name string) (*regionNode, error) {
	if node := parent.Find(name); node != nil {
		return node, nil
	}
	if r.treeSize == maxRegions {
		return nil, invalid(fmt.Sprintf("there are %d regions already", maxRegions), "keep step numbers and the like out of region names")
	}
	r.treeSize++
	node := parent.Child(name)
	node.Value = Region{Name: node.Name, Depth: node.Depth}
	return node, nil
}

// Totals returns every region with the sums of the calls that have ended, on all goroutines.
// Each region comes before those within it. It also works after [Regions.Close].
func (r *Regions) Totals() []Region {
	r.mu.Lock()
	defer r.mu.Unlock()
	var totals []Region
	for node := range r.tree.All() {
		totals = append(totals, node.Value)
	}
	return totals
}
