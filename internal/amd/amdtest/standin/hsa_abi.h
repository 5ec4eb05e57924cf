// The types of HSA, the runtime below HIP, as far as a profiler sees them. They are the same in
// every supported release. A test checks them against the driver's, and those against AMD's
// headers.
#pragma once

#include <stdint.h>

// A queue is a ring of packets. A producer reserves slots by adding to the write index, fills them,
// and then rings the queue's doorbell. The indexes count packets, and never wrap around.
struct hsa_queue {
  uint32_t type, features;
  struct hsa_packet *base_address;
  uint64_t doorbell_signal;
  uint32_t size, reserved;
  uint64_t id;
  uint64_t unused0[2];
  _Atomic uint64_t write_dispatch_id;
  uint64_t unused1[8];
  _Atomic uint64_t read_dispatch_id;
};

// The low byte of a packet's header is its type.
enum { PACKET_INVALID = 1, PACKET_KERNEL = 2, PACKET_BARRIER = 3 };

struct hsa_packet {
  _Atomic uint16_t header;
  uint16_t setup, workgroup_size[3], reserved0;
  uint32_t grid_size[3], private_segment_size, group_segment_size;
  uint64_t kernel_object;
  void *kernarg_address; // here it points to the packet's struct packet
  uint64_t reserved1, completion_signal;
};

// An interceptor is shown each packet on its way from the ring to the GPU. It passes the packet on
// by calling the writer.
typedef void (*packet_writer)(const struct hsa_packet *, uint64_t count);
typedef void (*interceptor_fn)(const struct hsa_packet *, uint64_t count, uint64_t index, void *arg,
                               packet_writer);

enum { AGENT_INFO_DRIVER_NODE_ID = 0xa004 };

typedef int (*queue_create_fn)(uint64_t agent, uint32_t size, uint32_t type, void *on_error,
                               void *arg, uint32_t scratch_bytes, uint32_t shared_bytes,
                               struct hsa_queue **);

// HIP calls HSA through these tables, in which a profiler may put functions of its own.
struct hsa_core_table {
  void *unused0[8];
  int (*hsa_agent_get_info_fn)(uint64_t agent, int attribute, void *value);
  queue_create_fn hsa_queue_create_fn;
  void *unused1;
  int (*hsa_queue_destroy_fn)(struct hsa_queue *);
  void *unused2[11];
  // This is the first of four functions that differ only in how they order memory.
  uint64_t (*hsa_queue_add_write_index_scacq_screl_fn[4])(struct hsa_queue *, uint64_t count);
};

struct hsa_amd_table {
  void *unused0[10];
  int (*hsa_amd_async_function_fn)(void (*function)(void *), void *arg);
  void *unused1[29];
  int (*hsa_amd_queue_intercept_register_fn)(struct hsa_queue *, interceptor_fn, void *arg);
};

struct hsa_table {
  uint32_t version[4];
  struct hsa_core_table *core_;
  struct hsa_amd_table *amd_ext_;
};
