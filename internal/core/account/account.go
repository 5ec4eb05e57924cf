// Package account defines the account, which holds the sums of one running set on one device.
//
// Packages intercept and sample implement [Account] for GPUs, and [OpenProbe] does so for devices
// that can be read directly. All three build on [Base].
package account

import (
	"context"
	"slices"

	"github.com/wavecount/wavecount/counters/driver"
)

// Purpose says why a cut is taken.
type Purpose uint8

const (
	// Read only looks at the sums.
	Read Purpose = iota
	// Accum ends the epoch and needs its sums. [Account.Commit] or [Account.Abort] must follow.
	Accum
	// Reset ends the epoch and discards its sums. [Account.Commit] or [Account.Abort] must follow.
	Reset
	// Stop ends the last epoch. [Account.Close] must follow.
	Stop
)

// Cut is the point up to which a barrier waits. It means something only to its own account.
type Cut uint64

// Account holds the sums of one running set on one device. Once it has failed, its sums no longer
// change and its methods return that first failure. Every method is safe from any goroutine, but
// only one epoch may be ending at a time.
type Account interface {
	// Current is Cut, Wait and Sums in one step, for the common case that there is nothing to wait
	// for and no failure. Otherwise it returns false.
	Current(dst []uint64) bool
	// Cut marks the present moment. It never waits.
	Cut(why Purpose) Cut
	// Reached reports whether Wait would return at once.
	Reached(cut Cut) bool
	// Wait is the barrier. Once it returns nil, the sums hold all that had finished at the cut.
	Wait(ctx context.Context, cut Cut) error
	// Sums copies the sums since the last Commit to dst, even if the account has failed.
	Sums(dst []uint64) error
	// Pending returns how many dispatches or samples the sums may still lack.
	Pending() int
	// Commit copies the sums of the epoch that is ending to dst, and starts the next epoch.
	Commit(dst []uint64)
	// Abort lets the epoch that was ending go on, with nothing lost.
	Abort()
	// Close stops counting and wakes every Wait. If warm is true and nothing has failed, the
	// device's counters may stay claimed for a while, so that the next start is quick.
	Close(ctx context.Context, warm bool) error
}

// Columns returns the index in have of each counter of want, reusing the memory of dst. It also
// returns the first counter that have lacks, or "" if it lacks none.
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

// Union appends to all those counters of more that it does not have yet.
func Union(all, more []driver.Counter) []driver.Counter {
	for _, counter := range more {
		if !slices.Contains(all, counter) {
			all = append(all, counter)
		}
	}
	return all
}
