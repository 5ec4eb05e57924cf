// Package account holds what the two modes share: how raw counters are summed,
// and what a set asks of its account on a device.
package account

import (
	"context"
	"math/bits"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// Purpose says why a cut is taken.
type Purpose uint8

const (
	// Read only looks at the sums.
	Read Purpose = iota
	// Accum ends the epoch and needs its sums. Commit or Abort must follow.
	Accum
	// Reset ends the epoch and discards its sums. Commit or Abort must follow.
	Reset
	// Stop ends the last epoch. Close must follow.
	Stop
)

// Cut is the point up to which a barrier waits. Only its account can read it.
type Cut uint64

// Account is the share of one running set in one device. Every method is safe
// from any goroutine, but only one epoch may be ending at a time.
type Account interface {
	// Current is Cut, Wait and Sums in one step, for the common case that there
	// is nothing to wait for and no failure. Otherwise it returns false.
	Current(dst []uint64) bool
	// Cut marks the present. It never waits.
	Cut(why Purpose) Cut
	// Reached says whether Wait would return at once.
	Reached(cut Cut) bool
	// Wait is the barrier: once it returns nil, the sums hold the work that
	// had finished at the cut. It returns the sticky error, if there is one.
	Wait(ctx context.Context, cut Cut) error
	// Sums copies the sums since the last Commit, and returns the sticky error.
	Sums(dst []uint64) error
	// Pending returns how many records or samples the sums may still lack.
	Pending() int
	// Commit copies the sums of the epoch that is ending and starts the next.
	Commit(dst []uint64)
	// Abort lets the epoch that was ending go on, with nothing lost.
	Abort()
	// Close gives up the share and wakes every Wait. If warm, and nothing has
	// failed, the device's counters may stay claimed for a while.
	Close(ctx context.Context, warm bool) error
}

// ErrOverflow is the failure of a sum that outgrew 64 bits.
var ErrOverflow = &driver.Error{Kind: driver.ErrLost, Detail: "a total outgrew 64 bits", Remedy: "call Accum or Reset more often"}

// Columns returns where each wanted counter stands in have, reusing dst. It
// returns the first counter that is missing, or "" if none is.
func Columns(dst []int, want, have []driver.Counter) ([]int, driver.Counter) {
	dst = dst[:0]
	for _, counter := range want {
		column := slices.Index(have, counter)
		if column < 0 {
			return dst, counter
		}
		dst = append(dst, column)
	}
	return dst, ""
}

// Fold adds values[columns[i]] to sums[i]. If any sum would overflow, it adds
// nothing and returns false.
func Fold(sums, values []uint64, columns []int) bool {
	for i, column := range columns {
		if _, carry := bits.Add64(sums[i], values[column], 0); carry != 0 {
			return false
		}
	}
	for i, column := range columns {
		sums[i] += values[column]
	}
	return true
}

// Union appends to all the counters of more that it lacks.
func Union(all, more []driver.Counter) []driver.Counter {
	for _, counter := range more {
		if !slices.Contains(all, counter) {
			all = append(all, counter)
		}
	}
	return all
}
