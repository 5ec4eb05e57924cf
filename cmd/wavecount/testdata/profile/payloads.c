// A program for the CUDA stand-in that is built with NVIDIA's own NVTX. Its ranges begin or end with
// a payload, as that of NCCL's ncclCommInitRank ends. One kernel runs in each, and one after them all.
#include <dlfcn.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdlib.h>

int cuDevicePrimaryCtxRetain(void **context, int device), cuCtxPushCurrent_v2(void *context);
int cuLaunchKernel(const void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *stream, void **parameters);

static void launch(void) {
  void *none = NULL, *parameters[] = {&none, &none, &none, &none, &none};
  if (cuLaunchKernel("tiny", 2, 1, 1, 256, 1, 1, 0, NULL, parameters)) exit(99);
}

int main(void) {
  void *context, *tool = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  ((int (*)(void))dlsym(tool, "InitializeInjection"))(); // cuInit does this.
  if (cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context)) return 99;

  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t named = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_ASCII};
  nvtxPayloadData_t payload = {NVTX_TYPE_PAYLOAD_SCHEMA_RAW, 5, "bytes"};

  named.message.ascii = "pushed";
  nvtxDomainRangePushEx(domain, &named);
  launch();
  nvtxRangePushPayload(domain, &payload, 1);
  launch();
  nvtxDomainRangePop(domain);
  nvtxRangePopPayload(domain, &payload, 1);

  named.message.ascii = "started";
  nvtxRangeId_t id = nvtxDomainRangeStartEx(domain, &named);
  launch();
  nvtxRangeEndPayload(domain, id, &payload, 1);
  id = nvtxRangeStartPayload(domain, &payload, 1);
  launch();
  nvtxDomainRangeEnd(domain, id);

  launch();
  return 0;
}
