// The knobs. They have the names and the entry points of the stand-in's, so that one test can run
// on either.
#include "model.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

_Atomic long knobs[KNOB_COUNT];

static const char *const variables[KNOB_COUNT] = {
    [PAUSE] = "STANDIN_PAUSE",           [KERNEL_US] = "STANDIN_KERNEL_US",
    [COMMAND_US] = "STANDIN_COMMAND_US", [FROZEN_CLOCK] = "STANDIN_FROZEN_CLOCK",
    [WAVES_RUN] = "STANDIN_WAVES_RUN",
};

__attribute__((constructor)) static void read_knobs(void) {
  for (int i = 0; i < KNOB_COUNT; i++) {
    const char *value = getenv(variables[i]);
    if (value) knobs[i] = atol(value);
  }
}

static _Atomic long *find_knob(const char *name) {
  for (int i = 0; i < KNOB_COUNT; i++)
    if (!strcasecmp(variables[i] + strlen("STANDIN_"), name)) return &knobs[i];
  die("only the stand-in has the knob %s", name);
}

EXPORT long standin_get(const char *name) { return *find_knob(name); }

EXPORT void standin_set(const char *name, long value) { *find_knob(name) = value; }

uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

void die(const char *format, ...) {
  va_list args;
  va_start(args, format);
  fputs("model: ", stderr);
  vfprintf(stderr, format, args);
  fputc('\n', stderr);
  va_end(args);
  signal(SIGABRT, SIG_DFL);
  abort();
}
