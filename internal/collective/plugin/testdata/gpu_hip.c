// The host's streams on the ROCm stand-in, which makes it RCCL to the plugin.
// HIP gets the events, and the kernels run on threads of their own.
#include "gpu.h"
#include "hip_standin.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

int64_t standin_get(const char *knob);

struct kernel {
	void (*work)(void *);
	void *argument;
};

static _Thread_local pthread_t last;

static void *run(void *argument) {
	struct kernel *k = argument;
	k->work(k->argument);
	free(k);
	return NULL;
}

void *gpu_stream(void) {
	hipStream_t stream;
	assert(hipStreamCreate(&stream) == hipSuccess);
	return stream;
}

void gpu_launch(void *stream, void (*work)(void *), void *argument) {
	gpu_synchronize(stream);
	struct kernel *k = malloc(sizeof *k);
	*k = (struct kernel){work, argument};
	assert(pthread_create(&last, NULL, run, k) == 0);
}

void gpu_synchronize(void *stream) {
	(void)stream;
	if (last)
		pthread_join(last, NULL);
	last = 0;
}

int gpu_events(void) { return standin_get("live_events"); }
