// This plays NCCL for the plugin that NCCL_PROFILER_PLUGIN names, if it names one.
#include "hostile.h"

#include "../../../../../internal/agent/c/nccl_abi.h"

#include <dlfcn.h>
#include <stdlib.h>

static ncclProfiler_v5_t *plugin;
static void *communicator;
static int mask;

void nccl_start(void) {
  const char *path = getenv("NCCL_PROFILER_PLUGIN");
  void *library = path ? dlopen(path, RTLD_NOW) : NULL;
  if (!library) return;
  plugin = dlsym(library, "ncclProfiler_v5");
  CHECK(plugin->init(&communicator, 1, &mask, "world", 1, 2, 0, NULL) == ncclSuccess);
}

void nccl_announce(void) {
  if (!(mask & ncclProfileColl)) return;
  ncclProfilerEventDescr_v5_t event = {.type = ncclProfileColl, .coll = {.func = "AllReduce", .datatype = "ncclInt8", .count = 1}};
  void *handle;
  CHECK(plugin->startEvent(communicator, &handle, &event) == ncclSuccess && plugin->stopEvent(handle) == ncclSuccess);
}
