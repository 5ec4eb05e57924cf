// Package perf is the driver for CPU events, on Linux's perf_event_open.
//
// The software events of a set form one kernel group, which always counts. Its
// hardware events form another, which the kernel may have to time-share with
// other users of the processor's counters. So hardware events never make a
// software event an estimate, and they all cover the same stretches of time.
package perf
