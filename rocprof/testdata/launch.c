// A loop of launches for BenchmarkDispatch. It is in C, so that Go's cost of calling HIP stays out
// of the figures, and it runs on a thread that Go has never seen, as a measured program's would.
#include "hip_standin.h"

#include <pthread.h>
#include <stdlib.h>

struct job {
  hipFunction_t kernel;
  long count;
};

static void *run(void *arg) {
  const struct job *job = arg;
  void *unused = NULL, *arguments[] = {&unused};
  for (long i = 0; i < job->count; i++)
    if (hipModuleLaunchKernel(job->kernel, 1, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL)) abort();
  if (hipDeviceSynchronize()) abort();
  return NULL;
}

// launch_many launches a kernel that takes a pointer count times, with one wave each, and waits.
void launch_many(hipFunction_t kernel, long count) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, run, &(struct job){kernel, count})) abort();
  pthread_join(thread, NULL);
}
