// Package regiontree holds named regions that nest. Counting, reading PAPI's files, merging ranks
// and comparing two results all gather the calls of one name within one outer region, and differ
// only in what they keep for each.
package regiontree

import (
	"iter"
	"strings"
)

// Node is one region, with the Value that the tree's user keeps for it.
type Node[T any] struct {
	Name string
	// Path is the names from the outermost region to this one, joined by slashes.
	Path string
	// Depth is the number of regions around this one. The root is no region, and has -1.
	Depth int
	Value T
	// Children are the regions directly within, in the order in which they were added.
	Children []*Node[T]

	byName  map[string]*Node[T]
	maxPath int
}

// New returns the root of an empty tree. A path that is longer than maxPath bytes loses its
// beginning, since whole paths would take memory in the square of the depth.
func New[T any](maxPath int) *Node[T] { return &Node[T]{Depth: -1, maxPath: maxPath} }

// Find returns the region of that name directly within n, or nil.
func (n *Node[T]) Find(name string) *Node[T] { return n.byName[name] }

// Child is [Node.Find], but adds the region if it is missing.
func (n *Node[T]) Child(name string) *Node[T] {
	if child := n.Find(name); child != nil {
		return child
	}
	name = strings.Clone(name) // The caller's string may be a small part of a large one.
	child := &Node[T]{Name: name, Path: name, Depth: n.Depth + 1, maxPath: n.maxPath}
	if n.Depth >= 0 {
		child.Path = n.Path + "/" + name
	}
	if extra := len(child.Path) - n.maxPath; extra > 0 {
		child.Path = "..." + strings.ToValidUTF8(child.Path[extra:], "")
	}
	if n.byName == nil {
		n.byName = map[string]*Node[T]{}
	}
	n.byName[name] = child
	n.Children = append(n.Children, child)
	return child
}

// All yields every region within n, each before the regions within it.
func (n *Node[T]) All() iter.Seq[*Node[T]] {
	return func(yield func(*Node[T]) bool) { n.walk(yield) }
}

func (n *Node[T]) walk(yield func(*Node[T]) bool) bool {
	for _, child := range n.Children {
		if !yield(child) || !child.walk(yield) {
			return false
		}
	}
	return true
}

// Follow returns a function that takes regions in the order of [Node.All], each by its name and
// its depth, and returns their nodes. It is how a list from a file is added to the tree.
func (n *Node[T]) Follow() func(name string, depth int) *Node[T] {
	outer := []*Node[T]{n}
	return func(name string, depth int) *Node[T] {
		node := outer[depth].Child(name)
		outer = append(outer[:depth+1], node)
		return node
	}
}
