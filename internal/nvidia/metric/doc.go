// Package metric turns the metric names of CUPTI, NVIDIA's profiling library, into formulas over
// counters that add up. It needs CUPTI's host library, but no GPU.
//
// A name is a base and a suffix. In "sm__warps_active.avg.per_cycle_active", the base is the
// counter warps_active of the hardware unit sm, which is one of the GPU's many processors. The
// suffix has a statistic over all copies of that unit (avg), and then an optional rate. A warp is
// NVIDIA's word for a wave. Besides counters, a base can be a ratio or a throughput, which is the
// greatest of several percentages.
//
// CUPTI computes a rate or a percentage for one range or sample. Combining those would give a
// result that depends on how often the program reads. So this package takes only totals from CUPTI,
// and leaves the division to the Read.
package metric
