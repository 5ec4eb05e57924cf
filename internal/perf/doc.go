// Package perf is the driver for CPU events, on Linux's perf_event_open.
//
// Linux starts and stops the events of a group together. A set's software events, which Linux
// counts itself, form one group that always counts. Its hardware events form another, which may
// have to share the processor's few counters with other users and so count only part of the time.
// Thus hardware events never make a software event an estimate, and they all cover the same time.
package perf
