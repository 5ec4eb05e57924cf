// A stand-in for libcuda and libcupti in one library, with two devices. Kernels
// run at once and only count their warps. It imitates these pitfalls:
//  - the current context belongs to a thread, and the range profiler needs it;
//  - a launch runs in its stream's context, whichever is current;
//  - a launch with no range open is not counted, and nothing says so;
//  - ranges past the capacity vanish, and nothing says so;
//  - any range call invalidates every open capture;
//  - after a fault the range profiler gives only error 999;
//  - a device has one counter session, and a process one subscriber;
//  - a sample shows only once it has ended, on a clock of the device's own;
//  - a full image of samples loses the rest.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, MAX_RANGES = 64 };
typedef uintptr_t word;

typedef struct {
  int device, references, fault;
  struct profiler *profiler;
} context;

// One lock covers all the state. No callback runs under it.
extern pthread_mutex_t state;
#define LOCKED(...) do { pthread_mutex_lock(&state); __VA_ARGS__; pthread_mutex_unlock(&state); } while (0)

context *current(void);
int break_captures(void);
void count_warps(context *ctx, uint64_t warps);
void notify(uint32_t domain, uint32_t id, void *data);
int injected(const char *function);
