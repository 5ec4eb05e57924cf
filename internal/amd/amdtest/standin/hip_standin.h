// The part of HIP that the stand-in offers, for C programs that tests link
// against it.
//
// A module's image is any text that contains the names of its kernels. The
// kernels vecadd, scale, add_scale and fault take five pointers (a, b, c, d and
// a 64-bit tally) and really compute. The kernels await and post take a pointer to an int: await
// runs until that is not 0, and post sets it to 1. Any other kernel, or one launched without
// parameters, only occupies its waves.
#pragma once

#include <stddef.h>

typedef enum {
  hipSuccess = 0,
  hipErrorInvalidValue = 1,
  hipErrorOutOfMemory = 2,
  hipErrorNoDevice = 100,
  hipErrorInvalidDevice = 101,
  hipErrorNoBinaryForGpu = 209,
  hipErrorInvalidHandle = 400,
  hipErrorIllegalState = 401,
  hipErrorNotFound = 500,
  hipErrorNotReady = 600,
  hipErrorIllegalAddress = 700,
  hipErrorLaunchFailure = 719,
  hipErrorStreamCaptureUnsupported = 900,
  hipErrorStreamCaptureInvalidated = 901,
  hipErrorStreamCaptureUnmatched = 903,
  hipErrorCapturedEvent = 907,
  hipErrorStreamCaptureWrongThread = 908,
} hipError_t;

enum { hipStreamCaptureModeGlobal, hipStreamCaptureModeThreadLocal, hipStreamCaptureModeRelaxed };
enum { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice };
enum { hipDeviceAttributeWarpSize = 87 };
enum { hipStreamNonBlocking = 1 };
enum { hipEventDisableTiming = 2 };
#define hipStreamPerThread ((hipStream_t)2)

typedef struct stream *hipStream_t;
typedef struct event *hipEvent_t;
typedef struct graph *hipGraph_t, *hipGraphExec_t;
typedef struct module *hipModule_t;
typedef struct function *hipFunction_t;

hipError_t hipInit(unsigned flags);
hipError_t hipRuntimeGetVersion(int *version);
const char *hipGetErrorName(hipError_t error);
const char *hipGetErrorString(hipError_t error);
hipError_t hipGetLastError(void);
hipError_t hipPeekAtLastError(void);
hipError_t hipGetDeviceCount(int *count);
hipError_t hipGetDevice(int *device);
hipError_t hipSetDevice(int device);
hipError_t hipDeviceGetPCIBusId(char *id, int size, int device);
hipError_t hipDeviceGetAttribute(int *value, int attribute, int device);
hipError_t hipGetDevicePropertiesR0600(void *properties, int device);
hipError_t hipDeviceSynchronize(void);

hipError_t hipMalloc(void **memory, size_t size);
hipError_t hipFree(void *memory);
hipError_t hipHostMalloc(void **memory, size_t size, unsigned flags);
hipError_t hipHostFree(void *memory);
hipError_t hipMemcpy(void *to, const void *from, size_t size, int kind);
hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, int kind, hipStream_t stream);
hipError_t hipMemset(void *to, int value, size_t size);
hipError_t hipMemsetAsync(void *to, int value, size_t size, hipStream_t stream);

hipError_t hipModuleLoadData(hipModule_t *module, const void *image);
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name);
hipError_t hipModuleUnload(hipModule_t module);
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y,
                                 unsigned blocks_z, unsigned x, unsigned y, unsigned z,
                                 unsigned shared_bytes, hipStream_t stream, void **parameters,
                                 void **extra);
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned blocks_x,
                                            unsigned blocks_y, unsigned blocks_z, unsigned x,
                                            unsigned y, unsigned z, unsigned shared_bytes,
                                            hipStream_t stream, void **parameters);
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, unsigned items_x, unsigned items_y,
                                    unsigned items_z, unsigned x, unsigned y, unsigned z,
                                    size_t shared_bytes, hipStream_t stream, void **parameters,
                                    void **extra, hipEvent_t start, hipEvent_t stop, unsigned flags);

hipError_t hipStreamCreate(hipStream_t *stream);
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags);
hipError_t hipExtStreamCreateWithCUMask(hipStream_t *stream, unsigned words, const unsigned *mask);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamQuery(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);

hipError_t hipEventCreate(hipEvent_t *event);
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t stop);
hipError_t hipEventDestroy(hipEvent_t event);

hipError_t hipThreadExchangeStreamCaptureMode(int *mode);
hipError_t hipStreamIsCapturing(hipStream_t stream, int *status);
hipError_t hipStreamBeginCapture(hipStream_t stream, int mode);
hipError_t hipStreamBeginCapture_spt(hipStream_t stream, int mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph);
hipError_t hipStreamEndCapture_spt(hipStream_t stream, hipGraph_t *graph);
hipError_t hipGraphInstantiate(hipGraphExec_t *exec, hipGraph_t graph, void *node, char *log,
                               size_t size);
hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream);
hipError_t hipGraphExecDestroy(hipGraphExec_t exec);
hipError_t hipGraphDestroy(hipGraph_t graph);
