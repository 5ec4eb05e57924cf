// The packets of a compute queue, whose format the HSA standard calls AQL.
#include "model.h"

enum { WAVE_SIZE = 64 };

// A signal is a number in memory that one side changes and the other waits on. When a packet is
// done, the GPU takes 1 from its signal, and raises the signal's event if it has a mailbox.
struct signal {
  int64_t kind, value;
  uint64_t mailbox;
  uint32_t event, unused;
  uint64_t start_tick, end_tick;
};

// The low byte of a packet's header is its type. The byte after the header tells the kinds of
// vendor packet apart.
enum { VENDOR, INVALID, KERNEL, BARRIER_AND, AGENT_DISPATCH, BARRIER_OR };
enum { VENDOR_PM4 = 1, VENDOR_BARRIER_VALUE = 2 };

struct kernel_packet {
  uint16_t header, dimensions, group[3], unused;
  uint32_t grid[3], scratch_bytes, shared_bytes;
  const uint8_t *descriptor;
  const uint64_t *args;
};

struct barrier_packet {
  uint64_t header;
  struct signal *signals[5];
};

struct barrier_value_packet {
  uint64_t header;
  struct signal *signal;
  int64_t value, mask;
  enum { EQUAL, NOT_EQUAL, LESS, NOT_LESS } condition;
};

// This one holds a PM4 command that runs a buffer of further commands.
struct pm4_packet {
  uint32_t header, command[4];
};

struct packet {
  union {
    struct {
      uint16_t header;
      uint8_t vendor_kind;
    };
    struct kernel_packet kernel;
    struct barrier_packet barrier;
    struct barrier_value_packet barrier_value;
    struct pm4_packet pm4;
    uint8_t body[56];
  };
  struct signal *done;
};
_Static_assert(sizeof(struct packet) == 64, "the size of an AQL packet");

static bool has_lasted(const struct queue *queue, long microseconds) {
  return now() - queue->began >= 1000 * (uint64_t)microseconds;
}

static uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

static uint64_t count_waves(const struct kernel_packet *kernel) {
  uint64_t groups = 1, items_in_group = 1;
  for (int i = 0; i < 3 && kernel->group[i]; i++) {
    groups *= divide_up(kernel->grid[i], kernel->group[i]);
    items_in_group *= kernel->group[i];
  }
  return groups * divide_up(items_in_group, WAVE_SIZE);
}

static bool step_kernel(struct queue *queue, const struct kernel_packet *kernel) {
  enum { FAULT_ADDRESS = 4096 };
  if (knobs[PAUSE] || !has_lasted(queue, knobs[KERNEL_US])) return false;
  enum outcome outcome = run_kernel(kernel->descriptor, kernel->args, kernel->grid[0]);
  if (outcome == FAULTED) {
    queue->faulted = true;
    raise_memory_fault(queue->gpu, FAULT_ADDRESS);
  }
  if (outcome != FINISHED) return false;
  uint64_t waves = count_waves(kernel);
  knobs[WAVES_RUN] += waves;
  count_kernel(queue, waves);
  return true;
}

// A barrier waits until all of its signals, or any of them, have been seen to be 0.
static bool step_barrier(struct queue *queue, const struct barrier_packet *barrier, bool needs_all) {
  uint32_t present = 0;
  for (size_t i = 0; i < COUNT(barrier->signals); i++) {
    if (!barrier->signals[i]) continue;
    present |= 1 << i;
    if (LOAD(&barrier->signals[i]->value) == 0) queue->signals_seen |= 1 << i;
  }
  return needs_all ? queue->signals_seen == present : queue->signals_seen != 0;
}

static bool step_barrier_value(const struct barrier_value_packet *barrier) {
  if (!barrier->signal) return true;
  int64_t value = LOAD(&barrier->signal->value) & barrier->mask;
  switch (barrier->condition) {
  case EQUAL: return value == barrier->value;
  case NOT_EQUAL: return value != barrier->value;
  case LESS: return value < barrier->value;
  case NOT_LESS: return value >= barrier->value;
  }
  die("a barrier has the unknown condition %d", barrier->condition);
}

static bool step_pm4(struct queue *queue, const struct pm4_packet *pm4) {
  if (!has_lasted(queue, knobs[COMMAND_US])) return false;
  run_pm4(queue, pm4->command, COUNT(pm4->command), (1 << queue->gpu->xccs) - 1);
  return true;
}

static bool step_packet(struct queue *queue, const struct packet *packet, int type) {
  switch (type) {
  case KERNEL: return step_kernel(queue, &packet->kernel);
  case BARRIER_AND: return step_barrier(queue, &packet->barrier, true);
  case BARRIER_OR: return step_barrier(queue, &packet->barrier, false);
  case VENDOR:
    if (packet->vendor_kind == VENDOR_PM4) return step_pm4(queue, &packet->pm4);
    if (packet->vendor_kind == VENDOR_BARRIER_VALUE) return step_barrier_value(&packet->barrier_value);
    die("a vendor packet has the unknown kind %d", packet->vendor_kind);
  default: die("a packet has the unknown type %d", type);
  }
}

static void announce(struct signal *signal, uint64_t began) {
  // ROCm may free the signal as soon as its value changes, so that is the last access.
  uint32_t event = signal->mailbox ? signal->event : 0;
  signal->start_tick = began / NS_PER_TICK;
  signal->end_tick = now() / NS_PER_TICK + 1;
  __atomic_sub_fetch(&signal->value, 1, __ATOMIC_SEQ_CST);
  if (event) raise_event(event);
}

// The indexes of a compute queue count packets, and never wrap around.
bool step_aql(struct queue *queue) {
  uint64_t index = *queue->read_index;
  struct packet *packet = (void *)(queue->ring + index * sizeof *packet % queue->ring_bytes);
  if (queue->faulted || index >= LOAD(queue->write_index)) return false;
  int type = LOAD(&packet->header) & 0xff;
  if (type == INVALID) return false; // its slot is reserved, but has not been written yet

  if (!queue->began) queue->began = now();
  if (!step_packet(queue, packet, type)) return false;

  struct signal *done = packet->done;
  STORE(&packet->header, INVALID);
  STORE(queue->read_index, index + 1);
  if (done) announce(done, queue->began);
  queue->began = queue->signals_seen = 0;
  return true;
}
