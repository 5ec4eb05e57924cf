// The inside of the stand-in's HIP.
#pragma once

#include "hip_standin.h"
#include "machine.h"

enum body { NO_BODY, VECADD, SCALE, ADD_SCALE, FAULT };

struct function {
  uint64_t id;
  enum body body;
  int gpu;
  struct function *next;
};

// An op is one piece of work on a stream.
struct op {
  enum { KERNEL, COPY, MARK } kind;
  struct op *next;
  struct stream *stream;
  struct packet packet;
  enum body body;
  void *args[5];
  void *to;
  const void *from;
  size_t size;
  struct event *event;
};

extern _Thread_local int current_device;
extern _Atomic bool faulted;

// enter begins every HIP call. It starts the runtime, and fails without a GPU
// or after a fault, which in HIP fails every later call in the process.
hipError_t enter(void);
#define TRY(call)                                                                                  \
  do {                                                                                             \
    hipError_t error_ = (call);                                                                    \
    if (error_) return error_;                                                                     \
  } while (0)

// TRACED returns the result of call, between the SDK's tracing callbacks.
#define TRACED(name, stream, call)                                                                 \
  do {                                                                                             \
    hipError_t result_ = enter();                                                                  \
    uint64_t state_ = standin_hooks.api ? standin_hooks.api(ID_##name, false, stream, 0, 0) : 0;   \
    if (!result_) result_ = (call);                                                                \
    if (standin_hooks.api) standin_hooks.api(ID_##name, true, stream, result_, state_);            \
    return result_;                                                                                \
  } while (0)

int current_gpu(void);
// unsafe_call is for a call that is not allowed during a capture. It invalidates the captures that
// the calling thread's capture mode does not exempt it from.
hipError_t unsafe_call(void);
hipError_t enqueue(hipStream_t stream, struct op op);
hipError_t await_stream(hipStream_t stream);
// run does a kernel's or a copy's work. It returns false if that faults.
bool run(const struct op *op);
