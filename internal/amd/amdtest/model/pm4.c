// PM4 is the command language of the GPU's front end. AMD's aqlprofile library writes buffers of
// such commands to start, read and stop the counters.
#include "model.h"

enum {
  NOTHING = 0x10,
  ON_SOME_XCCS = 0x23,
  RUN_BUFFER = 0x3f,
  COPY_WORD = 0x40,
  FLUSH_EVENT = 0x46,
  FLUSH_CACHES = 0x58,
  SET_SHADER_REGISTER = 0x76,
  SET_CONFIG_REGISTER = 0x79,
};

// Each of the two commands that set a register numbers the registers from its own base.
enum { SHADER_REGISTERS = 0x2c00, CONFIG_REGISTERS = 0xc000 };

static uint64_t wide(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

// A copy either writes a constant to a register, or reads a register into memory.
static void copy_word(struct queue *queue, const uint32_t *body, uint32_t xcc_mask) {
  enum { FROM_CONSTANT = 5 };
  uint64_t to = wide(&body[3]);
  if ((body[0] & 15) == FROM_CONSTANT) write_register(queue, to, body[1], xcc_mask);
  else *(uint32_t *)to = read_register(queue->gpu, wide(&body[1]), __builtin_ctz(xcc_mask));
}

// run_pm4 runs commands on the XCCs whose bits are set in the mask.
void run_pm4(struct queue *queue, const uint32_t *words, uint32_t count, uint32_t xcc_mask) {
  for (const uint32_t *end = words + count; words < end;) {
    uint32_t header = words[0];
    if (header >> 30 != 3) die("%#x is not the header of a PM4 command", header);
    const uint32_t *body = words + 1;
    words = body + (header >> 16 & 0x3fff) + 1;

    switch (header >> 8 & 0xff) {
    case RUN_BUFFER:
      run_pm4(queue, (void *)(wide(body) & 0xfffffffffffc), body[2] & 0xfffff, xcc_mask);
      break;
    case ON_SOME_XCCS: {
      uint32_t chosen = xcc_mask & body[0] >> 24, following = body[0] & 0x3fff;
      if (chosen) run_pm4(queue, words, following, chosen);
      words += following;
      break;
    }
    case SET_SHADER_REGISTER:
      write_register(queue, SHADER_REGISTERS + (body[0] & 0xffff), body[1], xcc_mask);
      break;
    case SET_CONFIG_REGISTER:
      write_register(queue, CONFIG_REGISTERS + (body[0] & 0xffff), body[1], xcc_mask);
      break;
    case COPY_WORD:
      copy_word(queue, body, xcc_mask);
      break;
    case NOTHING:
    case FLUSH_EVENT:
    case FLUSH_CACHES:
      break;
    default:
      die("the PM4 command %#x is unknown", header);
    }
  }
}
