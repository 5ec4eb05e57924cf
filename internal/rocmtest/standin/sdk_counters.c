// The stand-in's rocprofiler-sdk: catalogues, configs and the hardware's counts.
#define _GNU_SOURCE
#include "sdk.h"

#include <stdlib.h>
#include <string.h>

enum { MI200 = 1, MI300 = 2, RDNA3 = 4, CDNA = MI200 | MI300, ALL = 7 };
enum { XCC = 1, SHADER_ENGINE = 3, INSTANCE = 7 };
enum source { NOTHING, WAVES_RUN, READ, WRITTEN, BUSY, ELAPSED };

// A basic counter counts its source times mul over div.
static const struct counter {
  int archs;
  const char *name, *block, *expression;
  enum source source;
  int mul, div;
} counters[] = {
#define BASIC(archs, block, name, source, mul, div) {archs, #block "_" #name, #block, "", source, mul, div}
#define DERIVED(archs, name, expression) {archs, #name, "", expression, NOTHING, 0, 1}
#define CONSTANT(name) {ALL, #name, "", "", NOTHING, 0, 1}
    CONSTANT(simd_count), CONSTANT(simd_per_cu), CONSTANT(wave_front_size),
    BASIC(ALL, GRBM, COUNT, ELAPSED, 1, 1), BASIC(ALL, GRBM, GUI_ACTIVE, BUSY, 1, 1),
    BASIC(ALL, GRBM, CP_BUSY, BUSY, 1, 2), BASIC(ALL, SQ, WAVES, WAVES_RUN, 1, 1),
    BASIC(CDNA, SQ, INSTS, WAVES_RUN, 20, 1), BASIC(ALL, SQ, INSTS_VALU, WAVES_RUN, 9, 1),
    BASIC(ALL, SQ, INSTS_SALU, WAVES_RUN, 5, 1), BASIC(ALL, SQ, INSTS_SMEM, WAVES_RUN, 3, 1),
    BASIC(ALL, SQ, INSTS_LDS, NOTHING, 0, 1), BASIC(CDNA, SQ, INSTS_VMEM_RD, WAVES_RUN, 2, 1),
    BASIC(CDNA, SQ, INSTS_VMEM_WR, WAVES_RUN, 1, 1), BASIC(ALL, SQ, BUSY_CYCLES, BUSY, 8, 1),
    BASIC(RDNA3, SQ, INSTS_WAVE32, WAVES_RUN, 20, 1),
    BASIC(CDNA, SQ, ACTIVE_INST_VALU, BUSY, 26, 1), BASIC(CDNA, SQ, LEVEL_WAVES, WAVES_RUN, 2, 1),
    BASIC(CDNA, TCC, REQ, READ, 1, 32), BASIC(CDNA, TCC, HIT, READ, 1, 128),
    BASIC(CDNA, TCC, MISS, READ, 3, 128), BASIC(MI200, TCC, EA_RDREQ, READ, 3, 128),
    BASIC(MI200, TCC, EA_RDREQ_32B, READ, 1, 64), BASIC(MI200, TCC, EA_WRREQ, WRITTEN, 1, 64),
    BASIC(MI200, TCC, EA_WRREQ_64B, WRITTEN, 1, 64), BASIC(MI300, TCC, EA0_RDREQ, READ, 1, 128),
    BASIC(MI300, TCC, EA0_RDREQ_32B, NOTHING, 0, 1), BASIC(MI300, TCC, BUBBLE, READ, 1, 128),
    BASIC(MI300, TCC, EA0_WRREQ, WRITTEN, 1, 64), BASIC(MI300, TCC, EA0_WRREQ_64B, WRITTEN, 1, 64),
    DERIVED(ALL, CU_NUM, "simd_count/simd_per_cu"),
    DERIVED(ALL, SQ_WAVES_sum, "reduce(SQ_WAVES,sum)"),
    DERIVED(MI200 | RDNA3, Wavefronts, "SQ_WAVES_sum"),
    DERIVED(ALL, GPU_UTIL, "100*reduce(GRBM_GUI_ACTIVE,max)/reduce(GRBM_COUNT,max)"),
    DERIVED(MI200 | RDNA3, GPUBusy, "GPU_UTIL"),
    DERIVED(MI200, L2CacheHit, "100*reduce(TCC_HIT,sum)/(reduce(TCC_HIT,sum)+reduce(TCC_MISS,sum))"),
    DERIVED(MI200 | RDNA3, VALUInsts, "reduce(SQ_INSTS_VALU,sum)/SQ_WAVES_sum"),
    DERIVED(CDNA, VALUBusy, "100*reduce(SQ_ACTIVE_INST_VALU,sum)/CU_NUM/reduce(GRBM_GUI_ACTIVE,max)"),
    DERIVED(CDNA, MeanOccupancyPerCU,
            "reduce(accumulate(SQ_LEVEL_WAVES,HIGH_RES),sum)/reduce(GRBM_GUI_ACTIVE,max)/CU_NUM"),
    DERIVED(MI200, FETCH_SIZE, "(64*reduce(TCC_EA_RDREQ,sum)-32*reduce(TCC_EA_RDREQ_32B,sum))/1024"),
    DERIVED(MI200, WRITE_SIZE, "32*(reduce(TCC_EA_WRREQ,sum)+reduce(TCC_EA_WRREQ_64B,sum))/1024"),
    DERIVED(MI300, FETCH_SIZE, "(64*(reduce(TCC_BUBBLE,sum)+reduce(TCC_EA0_RDREQ,sum))"
                               "-32*reduce(TCC_EA0_RDREQ_32B,sum))/1024"),
    DERIVED(MI300, WRITE_SIZE, "32*(reduce(TCC_EA0_WRREQ,sum)+reduce(TCC_EA0_WRREQ_64B,sum))/1024"),
};

static int arch_of(int gpu) {
  const char *arch = standin_machine()->gpus[gpu].arch;
  return !strcmp(arch, "gfx90a") ? MI200 : !strcmp(arch, "gfx942") ? MI300 : !strcmp(arch, "gfx1100") ? RDNA3 : 0;
}

// Each architecture has ids of its own. 7.2 also puts the GPU in the upper half.
static uint64_t counter_id(int gpu, int index) {
  return (ROCM >= 72 ? (uint64_t)(gpu + 2) << 32 : 0) | arch_of(gpu) << 8 | index;
}

static const struct counter *find_counter(uint64_t id) {
  if ((id & 127) >= COUNT(counters) || (ROCM >= 72 ? id >> 32 < 2 : id >> 16 != 0)) return NULL;
  const struct counter *c = &counters[id & 127];
  return c->archs & (id >> 8 & 7) ? c : NULL;
}

status rocprofiler_iterate_agent_supported_counters(uint64_t agent,
                                                    status (*call)(uint64_t, uint64_t *, size_t, void *),
                                                    void *arg) {
  int gpu = gpu_of_agent(agent);
  if (gpu < 0) return ERR(AGENT_NOT_FOUND);
  if (!arch_of(gpu)) return ERR(AGENT_ARCH_NOT_SUPPORTED);
  uint64_t ids[COUNT(counters)];
  size_t n = 0;
  for (size_t i = 0; i < COUNT(counters); i++)
    if (counters[i].archs & arch_of(gpu)) ids[n++] = counter_id(gpu, i);
  status result = call(agent, ids, n, arg);
  explicit_bzero(ids, sizeof ids);
  return result;
}

status rocprofiler_query_counter_info(uint64_t id, int abi, rocprofiler_counter_info_v0_t *info) {
  const struct counter *c = find_counter(id);
  if (abi != ROCPROFILER_COUNTER_INFO_VERSION_0) return ERR(INCOMPATIBLE_ABI);
  if (!c) return ERR(COUNTER_NOT_FOUND);
  bool derived = *c->expression;
  *info = (rocprofiler_counter_info_v0_t){
      id, c->name, derived ? "A formula of the stand-in." : "A counter of the stand-in.",
      c->block, c->expression, !derived && !*c->block, derived};
  return OK;
}

static size_t dimensions(const struct counter *c, int arch,
                         rocprofiler_counter_record_dimension_info_t out[3]) {
  size_t n = 0;
  out[n++] = (typeof(*out)){"DIMENSION_INSTANCE", strcmp(c->block, "TCC") ? 1 : arch == MI300 ? 16 : 32, INSTANCE};
  if (!strcmp(c->block, "SQ"))
    out[n++] = (typeof(*out)){"DIMENSION_SHADER_ENGINE", arch == MI200 ? 8 : 4, SHADER_ENGINE};
  if (*c->block) out[n++] = (typeof(*out)){"DIMENSION_XCC", arch == MI300 ? 8 : 1, XCC};
  return n;
}

status rocprofiler_iterate_counter_dimensions(
    uint64_t id, status (*call)(uint64_t, const rocprofiler_counter_record_dimension_info_t *, size_t, void *),
    void *arg) {
  const struct counter *c = find_counter(id);
  if (!c) return ERR(COUNTER_NOT_FOUND);
  rocprofiler_counter_record_dimension_info_t list[3];
  call(id, list, dimensions(c, id >> 8 & 7, list), arg);
  return OK;
}

// The packing of a record's id differs between releases, so only the two
// functions below may take one apart.
enum { DIMENSION_BITS = ROCM >= 70 ? 6 : 5 };

status rocprofiler_query_record_counter_id(uint64_t record_id, uint64_t *id) {
  // In 7.2 the upper half need not be that of the id that the tool was given.
  *id = record_id >> 48 | (ROCM >= 72 ? 2ull << 32 : 0);
  return OK;
}

status rocprofiler_query_record_dimension_position(uint64_t record_id, uint64_t dimension, size_t *position) {
  *position = record_id >> (dimension - 1) * DIMENSION_BITS & ((1 << DIMENSION_BITS) - 1);
  return OK;
}

static uint64_t total(const struct counter *c, struct work w) {
  uint64_t sources[] = {0, w.waves, w.bytes_read, w.bytes_written, w.busy, w.elapsed};
  return sources[c->source] * c->mul / c->div;
}

record *read_counters(const struct config *config, struct work work, size_t *count) {
  record *records = malloc(config->count * 128 * sizeof *records + 1);
  *count = 0;
  for (int k = config->count - 1; k >= 0; k--) {
    const struct counter *c = &counters[config->counters[k]];
    rocprofiler_counter_record_dimension_info_t list[3];
    size_t rank = dimensions(c, arch_of(config->gpu), list);
    uint64_t n = 1, sum = total(c, work);
    for (size_t d = 0; d < rank; d++) n *= list[d].instance_size;
    for (uint64_t i = 0; i < n; i++) {
      uint64_t id = counter_id(config->gpu, config->counters[k]) << 48, rest = i;
      for (size_t d = 0; d < rank; rest /= list[d++].instance_size)
        id |= rest % list[d].instance_size << (list[d].id - 1) * DIMENSION_BITS;
      // Each XCC's GRBM counts the same time, and the last counts the most of it.
      double value = !strcmp(c->block, "GRBM") ? (i == n - 1 ? sum : sum / 2) : sum / n + (i < sum % n);
      // The one formula that a config may hold. Its accumulate counts 416 a wave.
      if (*c->expression) value = work.busy ? 416.0 * work.waves / work.busy / 104 : 0;
      records[(*count)++] = (record){.id = id, .counter_value = value, .agent_id = agent_of(config->gpu)};
    }
  }
  return records;
}

// standin_lock covers the configs.
static struct entry {
  uint64_t id;
  struct config config;
  struct entry *next;
} *configs;

bool copy_config(uint64_t id, struct config *out) {
  LOCK();
  struct entry *e = configs;
  while (e && e->id != id) e = e->next;
  if (e) *out = e->config;
  UNLOCK();
  return e;
}

static status add_counter(struct config *config, int index) {
  const char *block = counters[index].block;
  int used = 0, slots = !strcmp(block, "SQ") ? 8 : !strcmp(block, "TCC") ? 4 : 2;
  if (!*block && !strstr(counters[index].expression, "accumulate"))
    standin_misuse("the stand-in does not evaluate %s", counters[index].name);
  for (int i = 0; i < config->count; i++) {
    if (config->counters[i] == index) return OK;
    used += !strcmp(counters[config->counters[i]].block, block);
  }
  if (used == slots) return ERR(EXCEEDS_HW_LIMIT);
  config->counters[config->count++] = index;
  return OK;
}

#if ROCM < 70
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#define rocprofiler_destroy_counter_config rocprofiler_destroy_profile_config
#endif

status rocprofiler_create_counter_config(uint64_t agent, const uint64_t *ids, size_t count, uint64_t *id) {
  static uint64_t last_id;
  struct config config = {0};
  if (*id) copy_config(*id, &config);
  if ((config.gpu = gpu_of_agent(agent)) < 0) return ERR(AGENT_NOT_FOUND);
  for (size_t i = 0; i < count; i++) {
    if (!find_counter(ids[i])) return ERR(COUNTER_NOT_FOUND);
    if (ids[i] != counter_id(config.gpu, ids[i] & 127)) return ERR(METRIC_NOT_VALID_FOR_AGENT);
    status result = add_counter(&config, ids[i] & 127);
    if (result) return result;
  }
  struct entry *e = malloc(sizeof *e);
  LOCK();
  *e = (struct entry){*id = ++last_id, config, configs};
  configs = e;
  knob(LIVE_CONFIGS)++;
  UNLOCK();
  return OK;
}

status rocprofiler_destroy_counter_config(uint64_t id) {
  LOCK();
  struct entry **link = &configs;
  while (*link && (*link)->id != id) link = &(*link)->next;
  struct entry *e = *link;
  if (e) {
    *link = e->next;
    knob(LIVE_CONFIGS)--;
  }
  UNLOCK();
  free(e);
  return OK;
}
