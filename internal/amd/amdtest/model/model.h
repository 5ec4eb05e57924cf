// A model of AMD Instinct GPUs and of their Linux driver, which is called KFD. Loaded with
// LD_PRELOAD, it takes the place of everything below ROCm's libraries, so that those run unchanged
// on a machine without a GPU. No GPU code runs, and neither the counts nor the times mean anything
// physically.
//
// The model includes no header of ROCm, only Linux's own linux/kfd_ioctl.h. One build therefore
// serves every ROCm installation. An address on the GPU is the same address in the process.
//
//   files.c      sends the driver's paths to the test's folder, and its ioctls to kfd.c
//   drm.c        the calls of libdrm that ROCm makes
//   kfd.c        the driver's ioctls
//   events.c     the driver's events, which stand for interrupts
//   processor.c  the thread that serves the queues of all GPUs
//   aql.c        the packets of a compute queue
//   kernels.c    what the kernels that tests run would compute
//   sdma.c       the packets of a copy queue
//   pm4.c        the commands with which a profiler reads and writes registers
//   counters.c   the counter registers
//   knobs.c      the numbers through which a test controls and watches the model
#pragma once
#define _GNU_SOURCE

#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// These access memory that ROCm's threads use at the same time.
#define LOAD(address) __atomic_load_n(address, __ATOMIC_ACQUIRE)
#define STORE(address, value) __atomic_store_n(address, value, __ATOMIC_RELEASE)

// The GPU's clock ticks every 10 ns.
enum { NS_PER_TICK = 10 };

// A GPU has one or more chiplets, called XCCs, and each of those has several shader engines.
enum { MAX_GPUS = 8, MAX_XCCS = 8, MAX_ENGINES = 8 };

struct gpu {
  uint32_t id, gfx_version, xccs;
  uint32_t engines;         // in each XCC
  _Atomic bool all_counted; // the profiler lock has enabled counting on every queue
  struct counters *counters;
};

struct queue {
  struct gpu *gpu;
  bool is_sdma;
  uint8_t *ring;
  uint32_t ring_bytes;
  uint64_t *read_index, *write_index;

  bool counted; // a profiler has enabled counting on this queue
  bool faulted;
  // These describe the packet at the head of the queue. began is 0 until it has been looked at.
  uint64_t began;
  uint32_t signals_seen; // a bit for each signal of a barrier that has been 0
};

// The Go package's documentation says what the knobs do.
enum knob { PAUSE, KERNEL_US, COMMAND_US, FROZEN_CLOCK, WAVES_RUN, KNOB_COUNT };
extern _Atomic long knobs[KNOB_COUNT];

// now returns the time in nanoseconds.
uint64_t now(void);
// die aborts the process. It is called when ROCm asks for something that the model cannot do.
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The functions that serve an ioctl return 0 or an errno.
int kfd_ioctl(unsigned long request, void *args);

int create_event(struct kfd_ioctl_create_event_args *args);
void destroy_event(uint32_t id);
void raise_event(uint32_t id);
void reset_event(uint32_t id);
void raise_memory_fault(const struct gpu *gpu, uint64_t address);
int wait_for_events(struct kfd_ioctl_wait_events_args *args);

// add_queue returns the new queue's id, or -1 if there are too many.
int add_queue(struct queue queue);
void remove_queue(uint32_t id);

// These work on the packet at the head of a queue, and report whether it is done.
bool step_aql(struct queue *queue);
bool step_sdma(struct queue *queue);

enum outcome { RUNNING, FINISHED, FAULTED };
enum outcome run_kernel(const uint8_t *descriptor, const uint64_t *args, uint32_t items);

void run_pm4(struct queue *queue, const uint32_t *words, uint32_t count, uint32_t xcc_mask);

struct counters *new_counters(void);
void count_kernel(const struct queue *queue, uint64_t waves);
void write_register(struct queue *queue, uint64_t address, uint32_t value, uint32_t xcc_mask);
uint32_t read_register(const struct gpu *gpu, uint64_t address, int xcc);
