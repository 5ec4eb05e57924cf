// A tool that commits the misuse that its argument names. It is linked against
// the SDK, and exits with 0 if the stand-in lets the misuse pass.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hip_standin.h"
#include "sdk.h"

status rocprofiler_force_configure(rocprofiler_tool_configure_result_t *(*)(void));
status rocprofiler_create_context(uint64_t *), rocprofiler_start_context(uint64_t),
    rocprofiler_stop_context(uint64_t), rocprofiler_flush_buffer(uint64_t),
    rocprofiler_destroy_counter_config(uint64_t);
status rocprofiler_create_counter_config(uint64_t, const uint64_t *, size_t, uint64_t *);
status rocprofiler_create_buffer(uint64_t, size_t, size_t, int, void (*)(void), void *, uint64_t *);
status rocprofiler_configure_callback_dispatch_counting_service(uint64_t, dispatch_fn, void *, record_fn, void *);
status rocprofiler_configure_device_counting_service(uint64_t, uint64_t, uint64_t, device_fn, void *);
status rocprofiler_sample_device_counting_service(uint64_t, uint64_t, int, record *, size_t *);

static const char *misuse;
static uint64_t dispatching, sampling, buffer, config;
static _Atomic bool recorded;

#define IS(name) (!strcmp(misuse, name))

static void on_dispatch(dispatch_data data, uint64_t *chosen, uint64_t *user_data, void *arg) {
  (void)data, (void)user_data, (void)arg;
  if (IS("hip-in-callback")) hipDeviceSynchronize();
  if (IS("stop-under-kernel")) rocprofiler_stop_context(dispatching);
  *chosen = config;
}

static void on_record(dispatch_data data, record *records, size_t count, uint64_t user_data, void *arg) {
  (void)data, (void)records, (void)count, (void)user_data, (void)arg;
  if (IS("stop-in-record")) rocprofiler_stop_context(dispatching);
  recorded = true;
}

static void on_start(uint64_t context, uint64_t agent, status (*set)(uint64_t, uint64_t), void *arg) {
  (void)agent, (void)arg;
  set(context, config);
}

static void on_buffer(void) {
  if (IS("flush-in-buffer")) rocprofiler_flush_buffer(buffer);
}

static int initialize(void (*finalize)(rocprofiler_client_id_t), void *data) {
  (void)finalize, (void)data;
  rocprofiler_create_context(&dispatching);
  rocprofiler_configure_callback_dispatch_counting_service(dispatching, on_dispatch, NULL, on_record, NULL);
  rocprofiler_create_context(&sampling);
  rocprofiler_create_buffer(sampling, 4096, 4096, ROCPROFILER_BUFFER_POLICY_LOSSLESS, on_buffer, NULL, &buffer);
  rocprofiler_configure_device_counting_service(sampling, buffer, agent_of(0), on_start, NULL);
  return 0;
}

static rocprofiler_tool_configure_result_t *configure(void) {
  static rocprofiler_tool_configure_result_t result = {.size = sizeof result, .initialize = initialize};
  return &result;
}

int main(int argc, char **argv) {
  misuse = argv[argc - 1];
  rocprofiler_force_configure(configure);
  if (rocprofiler_create_context(&(uint64_t){0}) != ERR(CONFIGURATION_LOCKED)) return 1;

  hipModule_t module;
  hipFunction_t function;
  hipModuleLoadData(&module, "kernel");
  hipModuleGetFunction(&function, module, "kernel");
  uint64_t sq_waves_on_gfx90a = 0x106;
  if (rocprofiler_create_counter_config(agent_of(0), &sq_waves_on_gfx90a, 1, &config)) return 2;

  rocprofiler_start_context(sampling);
  rocprofiler_sample_device_counting_service(sampling, 0, 0, NULL, NULL);
  rocprofiler_flush_buffer(buffer);
  rocprofiler_stop_context(sampling);

  if (IS("destroyed-config")) rocprofiler_destroy_counter_config(config);
  rocprofiler_start_context(dispatching);
  hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL);
  while (!recorded) sched_yield();
  return 0;
}
