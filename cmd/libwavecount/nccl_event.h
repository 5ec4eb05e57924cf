// What passes from the plugin's C entry points to Go.
#ifndef WAVECOUNT_NCCL_EVENT_H
#define WAVECOUNT_NCCL_EVENT_H

#include <stdbool.h>
#include <stdint.h>

// The bit of a handle that says Go wants to hear of the event's stop.
enum { WAVECOUNT_WANTS_STOP = 1 };

// A descriptor of any version, as plugin.Event describes it. Handles are
// integers, since Go must not take them for pointers.
typedef struct {
	uint64_t kind, parent, group, stream, count, sequence, timer, bytes;
	const char *function, *datatype, *algorithm, *protocol;
	int peer, channels, channel;
	bool captured;
} wavecount_event;

#endif
