package counters

import (
	"fmt"
	"strings"
	"time"
)

const (
	maxRegions = 1 << 16
	// maxLabel bounds the path that labels a launch, which would otherwise
	// take memory in the square of the depth.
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

type regionTree struct {
	root regionNode
	size int
}

type regionNode struct {
	Region
	label    string // the names from the outermost region, joined by slashes
	byName   map[string]*regionNode
	children []*regionNode // in the order of their first calls
}

// child finds or makes a region within another.
func (t *regionTree) child(parent *regionNode, name string) (*regionNode, error) {
	if node := parent.byName[name]; node != nil {
		return node, nil
	}
	if t.size == maxRegions {
		return nil, invalid(fmt.Sprintf("there are %d regions already", maxRegions), "keep step numbers and the like out of region names")
	}
	name = strings.Clone(name)
	node := &regionNode{Region: Region{Name: name}, label: name}
	if parent != &t.root {
		node.Depth, node.label = parent.Depth+1, parent.label+"/"+name
	}
	if extra := len(node.label) - maxLabel; extra > 0 {
		node.label = "..." + node.label[extra:]
	}
	if parent.byName == nil {
		parent.byName = map[string]*regionNode{}
	}
	parent.byName[name], parent.children = node, append(parent.children, node)
	t.size++
	return node, nil
}

// list appends the regions within this one, depth first.
func (n *regionNode) list(dst []Region) []Region {
	for _, child := range n.children {
		dst = child.list(append(dst, child.Region))
	}
	return dst
}
