// The packets of a copy queue, which the GPU's SDMA engines serve.
#include "model.h"

#include <string.h>

// The low 16 bits of a packet's first word say what it does.
enum {
  NOTHING = 0,
  COPY = 1,
  FENCE = 5,
  INTERRUPT = 6,
  POLL = 8,
  ATOMIC_ADD = 10,
  FILL = 11,
  TIMESTAMP = 0x20d,
};

// A size is stored less 1, in 30 bits.
static size_t size_in(uint32_t word) { return (word & 0x3fffffff) + 1; }

static uint64_t wide(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

// run_packet returns the packet's length in words, or 0 if the packet has to wait.
static uint32_t run_packet(const uint32_t *words) {
  void *target = (void *)wide(&words[1]); // the address that most packets work on
  switch (words[0] & 0xffff) {
  case NOTHING:
    return 1;
  case COPY:
    memmove((void *)wide(&words[5]), (void *)wide(&words[3]), size_in(words[1]));
    return 7;
  case FENCE:
    STORE((uint32_t *)target, words[3]);
    return 4;
  case INTERRUPT:
    raise_event(words[1] & 0xfffffff);
    return 2;
  case POLL: {
    bool polls_memory = words[0] >> 31; // otherwise it polls a register, which is always ready
    return polls_memory && (LOAD((uint32_t *)target) & words[4]) != words[3] ? 0 : 6;
  }
  case ATOMIC_ADD:
    __atomic_add_fetch((uint64_t *)target, wide(&words[3]), __ATOMIC_SEQ_CST);
    return 8;
  case FILL:
    for (size_t i = 0; 4 * i < size_in(words[4]); i++) ((uint32_t *)target)[i] = words[3];
    return 5;
  case TIMESTAMP:
    *(uint64_t *)target = now() / NS_PER_TICK;
    return 3;
  default:
    die("a copy queue has the unknown packet %#x", words[0]);
  }
}

// The indexes of a copy queue count bytes.
bool step_sdma(struct queue *queue) {
  uint64_t index = *queue->read_index;
  if (index >= LOAD(queue->write_index)) return false;
  // The packet is copied so that run_packet may look past the end of a short one.
  uint32_t words[8] = {0};
  size_t offset = index % queue->ring_bytes, left = queue->ring_bytes - offset;
  memcpy(words, queue->ring + offset, left < sizeof words ? left : sizeof words);
  uint32_t length = run_packet(words);
  STORE(queue->read_index, index + sizeof *words * length);
  return length > 0;
}
