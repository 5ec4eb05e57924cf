package join

import (
	"math"
	"time"
)

// Only some of a group's launches are sampled, and their counts must be scaled up to all of them.
// Scaling by time is wrong when the GPU changes its clock, as it does under a steady load: the same
// work then takes longer. Scaling by launches is wrong when one kernel and grid serve problems of
// several sizes, as a library's matrix products do. So launches of about the same length are taken
// to do the same work, and those of clearly different lengths to do work in proportion.

const (
	// Launches are of one size if neither is more than this many times as long as the other. In
	// a training loop on an H200, the same launch varied by up to 13%.
	sameSize = 1.2
	// mostSizes bounds the memory. At that many, a launch is of the nearest size.
	mostSizes = 16
)

// size is the launches of one group that are about as long as the first of them.
type size struct {
	first, time time.Duration
	launches    uint64
	// sampled is how many of them were in the samples that were used, parts of launches included.
	sampled float64
}

// sizes holds all the launches of one group.
type sizes []size

// add takes a launch of some length, and returns the place of its size.
func (s *sizes) add(length time.Duration) int {
	nearest, factor := 0, math.Inf(1)
	for i, known := range *s {
		if f := float64(max(length, known.first)) / float64(min(length, known.first)); f < factor {
			nearest, factor = i, f
		}
	}
	if factor > sameSize && len(*s) < mostSizes {
		nearest, *s = len(*s), append(*s, size{first: length})
	}
	(*s)[nearest].launches++
	(*s)[nearest].time += length
	return nearest
}

// scale returns the factor that takes the sampled counts of a group to those of all its launches.
// The doubt is the share by which scaling by time alone, or by launches alone, would differ from it.
func (g *group) scale() (factor, doubt float64) {
	var sampledLaunches, usualTime float64
	for _, s := range g.sizes {
		sampledLaunches += s.sampled
		usualTime += s.sampled * float64(s.time) / float64(s.launches)
	}
	factor = float64(g.time) / usualTime
	byTime, byLaunches := float64(g.time)/float64(g.sampled), float64(g.launches)/sampledLaunches
	return factor, max(math.Abs(byTime/factor-1), math.Abs(byLaunches/factor-1))
}
