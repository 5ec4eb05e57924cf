// Package metric turns CUPTI's metric names into formulas over counters
// that add up. It needs CUPTI's host library, but no GPU.
//
// CUPTI evaluates an average or a percentage for one range or sample. Combining
// those would give a result that depends on how often one reads, so only sums
// are taken from CUPTI, and the division is left for the Read.
package metric
