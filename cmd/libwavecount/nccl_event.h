// This file declares what passes from the plugin's C entry points to Go.
#ifndef WAVECOUNT_NCCL_EVENT_H
#define WAVECOUNT_NCCL_EVENT_H

#include <stdbool.h>
#include <stdint.h>

// This bit of a handle says that Go must be called when the event stops.
enum { WAVECOUNT_WANTS_STOP = 1 };

// wavecount_event is an event of any version of the interface, with the fields of plugin.Event.
// Handles are integers, since Go must not take them for pointers.
typedef struct {
	uint64_t kind, parent, group, stream, count, sequence, timer, bytes;
	const char *function, *datatype, *algorithm, *protocol;
	int peer, channels, channel;
	bool captured;
} wavecount_event;

#endif
