// The counter registers of the gfx9 architectures.
//
// A block of the GPU has a few slots. Each slot has a register that selects an event, and two that
// hold the low and the high half of its count. A block has many copies, and an index register says
// which copy the next accesses reach. A read gives the count as of the last sample.
//
// A kernel counts when it finishes, if the counters are started and its queue is enabled. SQ_WAVES
// is then right, and the other events get values that differ between events and between copies, so
// that a value which was read from the wrong register shows.
#include "model.h"

#include <stdlib.h>

enum {
  ENABLE_QUEUE_REGISTER = 0x2e0b,
  INDEX_REGISTER = 0xc200,
  CONTROL_REGISTER = 0xd808,
};

enum { GRBM, SQ, SPI, TA, TD, TCP, TCC, TCA, CPC, CPF, BLOCKS };
enum { MAX_SLOTS = 16, MAX_INSTANCES = 32 };

struct slot_registers {
  uint16_t select, low, high;
};

#define SLOT(select, low) {select, low, (low) + 1}
#define HIGH_FIRST(select, high) {select, (high) + 1, high}
#define FOUR_SQ_SLOTS(n)                                                                           \
  SLOT(0xd9c0 + (n), 0xd1c0 + 2 * (n)), SLOT(0xd9c1 + (n), 0xd1c2 + 2 * (n)),                      \
      SLOT(0xd9c2 + (n), 0xd1c4 + 2 * (n)), SLOT(0xd9c3 + (n), 0xd1c6 + 2 * (n))
#define CACHE_SLOTS(select, low)                                                                   \
  SLOT(select, low), SLOT((select) + 2, (low) + 2), SLOT((select) + 4, (low) + 4),                 \
      SLOT((select) + 5, (low) + 6)

static const struct block {
  uint32_t event_mask; // the bits of a select register that hold the event
  bool in_each_engine;
  struct slot_registers slots[MAX_SLOTS];
} blocks[BLOCKS] = {
    [GRBM] = {0x3f, false, {SLOT(0xd840, 0xd040), SLOT(0xd841, 0xd043)}},
    [SQ] = {0x1ff, true, {FOUR_SQ_SLOTS(0), FOUR_SQ_SLOTS(4), FOUR_SQ_SLOTS(8), FOUR_SQ_SLOTS(12)}},
    [SPI] = {0x3ff, true,
             {HIGH_FIRST(0xd980, 0xd180), HIGH_FIRST(0xd981, 0xd182), HIGH_FIRST(0xd982, 0xd184),
              HIGH_FIRST(0xd983, 0xd186), HIGH_FIRST(0xd988, 0xd188), HIGH_FIRST(0xd989, 0xd18a)}},
    [TA] = {0xff, true, {SLOT(0xdac0, 0xd2c0), SLOT(0xdac2, 0xd2c2)}},
    [TD] = {0xff, true, {SLOT(0xdb00, 0xd300), SLOT(0xdb02, 0xd302)}},
    [TCP] = {0x3ff, true, {CACHE_SLOTS(0xdb40, 0xd340)}},
    [TCC] = {0x3ff, false, {CACHE_SLOTS(0xdb80, 0xd380)}},
    [TCA] = {0x3ff, false, {CACHE_SLOTS(0xdb90, 0xd390)}},
    [CPC] = {0x3ff, false, {SLOT(0xd809, 0xd006), SLOT(0xd803, 0xd004)}},
    [CPF] = {0x3ff, false, {SLOT(0xd807, 0xd00a), SLOT(0xd805, 0xd008)}},
};

// work is what every count is computed from.
struct work {
  uint64_t engine_waves[MAX_XCCS][MAX_ENGINES];
  uint64_t waves, kernels, nanoseconds;
};

struct counters {
  bool started;
  uint64_t since; // when the control register was last written
  struct work live, sampled;
  uint32_t index[MAX_XCCS];
  uint16_t events[MAX_XCCS][BLOCKS][MAX_SLOTS][MAX_INSTANCES];
};

struct counters *new_counters(void) { return calloc(1, sizeof(struct counters)); }

// Engine e gets a share of the waves in proportion to e + 1, so that no two hold the same count.
void count_kernel(const struct queue *queue, uint64_t waves) {
  const struct gpu *gpu = queue->gpu;
  if (!gpu->counters->started || !(queue->counted || gpu->all_counted)) return;
  struct work *work = &gpu->counters->live;
  uint64_t engines = gpu->xccs * gpu->engines, shares = engines * (engines + 1) / 2, left = waves;
  for (uint64_t e = 1; e < engines; e++) {
    uint64_t share = waves * (e + 1) / shares;
    work->engine_waves[e / gpu->engines][e % gpu->engines] += share;
    left -= share;
  }
  work->engine_waves[0][0] += left;
  work->waves += waves;
  work->kernels++;
}

// A place is one copy of one slot.
struct place {
  int xcc, engine, instance, block, slot;
};

static uint64_t count_at(const struct gpu *gpu, struct place at) {
  enum { GRBM_COUNT = 0, GRBM_GUI_ACTIVE = 2, SQ_WAVES = 4, TCC_WRITES = 26, TCC_READS = 38 };
  const struct work *work = &gpu->counters->sampled;
  uint32_t event = gpu->counters->events[at.xcc][at.block][at.slot][at.instance];

  // The event behind accumulate() adds up that of the slot before it. Here it counts triple.
  uint32_t accumulate = gpu->gfx_version == 90010 ? 185 : 184;
  if (at.block == SQ && at.slot > 0 && event == accumulate) {
    at.slot--;
    return 3 * count_at(gpu, at);
  }

  uint64_t weight = 1 + (5 * event + at.block) % 7;
  if (at.block == SQ) return work->engine_waves[at.xcc][at.engine] * (event == SQ_WAVES ? 1 : weight);
  if (at.block == GRBM) {
    uint64_t busy = 50 * work->waves + (1000 + at.xcc) * work->kernels;
    if (event == GRBM_COUNT) return busy + busy / 4 + (knobs[FROZEN_CLOCK] ? 0 : work->nanoseconds);
    return event == GRBM_GUI_ACTIVE ? busy : busy / (weight + 1);
  }
  // AMD's formulas subtract other events from these two, so they must be the larger.
  if (at.block == TCC && (event == TCC_WRITES || event == TCC_READS)) weight = 40;
  int engine = blocks[at.block].in_each_engine ? at.engine : 0;
  return weight * (work->waves / 64 + (10000 * at.xcc + 100 * engine + at.instance) * work->kernels);
}

// find_slot fills in the block and the slot that have a register, or returns null if none has.
static const struct slot_registers *find_slot(uint64_t address, struct place *at) {
  for (at->block = 0; at->block < BLOCKS; at->block++) {
    const struct slot_registers *slots = blocks[at->block].slots;
    for (at->slot = 0; at->slot < MAX_SLOTS && slots[at->slot].select; at->slot++) {
      const struct slot_registers *slot = &slots[at->slot];
      if (address == slot->select || address == slot->low || address == slot->high) return slot;
    }
  }
  return NULL;
}

static void control(struct counters *counters, uint32_t value) {
  enum { STATE_MASK = 15, RESET = 0, START = 1, SAMPLE_BIT = 1 << 10 };
  uint64_t time = now();
  if (counters->started) counters->live.nanoseconds += time - counters->since;
  counters->since = time;
  counters->started = (value & STATE_MASK) == START;
  if ((value & STATE_MASK) == RESET) counters->live = counters->sampled = (struct work){0};
  if (value & SAMPLE_BIT) counters->sampled = counters->live;
}

// These take the index register apart.
static int instance_in(uint32_t index) { return (index & 0xff) % MAX_INSTANCES; }
static int engine_in(uint32_t index) { return (index >> 16 & 0xff) % MAX_ENGINES; }
static bool reaches_all_instances(uint32_t index) { return index >> 30 & 1; }

void write_register(struct queue *queue, uint64_t address, uint32_t value, uint32_t xcc_mask) {
  struct counters *counters = queue->gpu->counters;
  if (address == ENABLE_QUEUE_REGISTER) queue->counted = value & 1;
  if (address == CONTROL_REGISTER) control(counters, value);

  struct place at;
  const struct slot_registers *slot = find_slot(address, &at);
  for (uint32_t xcc = 0; xcc < queue->gpu->xccs; xcc++) {
    if (!(xcc_mask >> xcc & 1)) continue;
    if (address == INDEX_REGISTER) counters->index[xcc] = value;
    if (!slot || address != slot->select) continue;
    for (int i = 0; i < MAX_INSTANCES; i++)
      if (reaches_all_instances(counters->index[xcc]) || i == instance_in(counters->index[xcc]))
        counters->events[xcc][at.block][at.slot][i] = value & blocks[at.block].event_mask;
  }
}

uint32_t read_register(const struct gpu *gpu, uint64_t address, int xcc) {
  uint32_t index = gpu->counters->index[xcc];
  struct place at = {.xcc = xcc, .engine = engine_in(index), .instance = instance_in(index)};
  const struct slot_registers *slot = find_slot(address, &at);
  if (!slot || address == slot->select) return 0;
  return count_at(gpu, at) >> (address == slot->high ? 32 : 0);
}
