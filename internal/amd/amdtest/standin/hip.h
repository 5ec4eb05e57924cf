// The inside of the stand-in's HIP.
#pragma once

#include "hip_standin.h"
#include "machine.h"

enum body { NO_BODY, VECADD, SCALE, ADD_SCALE, FAULT, AWAIT, POST };

struct function {
  uint64_t id;
  enum body body;
  int gpu;
  struct function *next;
};

enum { MAX_SHARED_QUEUES = 8 };

// A shared queue is an HSA queue that streams use.
struct shared_queue {
  struct hsa_queue *ring;       // null until it is first used
  uint64_t submitted, finished; // standin_lock covers these counts of ops
};

// An op is one piece of work on a stream.
struct op {
  struct packet packet;
  enum { KERNEL, COPY, MARK } kind;
  struct op *next;
  struct stream *stream;
  struct shared_queue *queue;
  enum body body;
  void *args[5];
  void *to;
  const void *from; // null if the op fills memory with the value
  int value;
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
// run does a kernel's or a copy's work.
enum outcome run(const struct op *op);

// queues_of returns the MAX_SHARED_QUEUES queues of a GPU, and assign_queue chooses one for a
// stream.
struct shared_queue *queues_of(int gpu);
struct shared_queue *assign_queue(int gpu);
// release_queue destroys the HSA queue of a shared queue that is idle.
void release_queue(struct shared_queue *queue);
// dispatch writes an op to its queue.
void dispatch(struct op *op);
