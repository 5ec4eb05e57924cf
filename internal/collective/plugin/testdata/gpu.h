// The streams on which the host runs its kernels.
#include <stdint.h>
#include <time.h>

void *gpu_stream(void);
// gpu_launch has work called once the stream's earlier work is done.
void gpu_launch(void *stream, void (*work)(void *), void *argument);
void gpu_synchronize(void *stream);
// gpu_events counts the events that exist.
int gpu_events(void);

static inline int64_t gpu_timer(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}
