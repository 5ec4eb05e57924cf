// The stand-in's CUPTI. It reads a parameter struct as the words that follow
// its header, and refuses any structSize but the real one.
#include "standin.h"
#include <math.h>
#include <stdio.h>
#include <time.h>

enum { INVALID_PARAMETER = 1, INVALID_CONTEXT = 3, INVALID_OPERATION = 7, OUT_OF_MEMORY = 8, HARDWARE_BUSY = 26, SUBSCRIBED = 39, UNKNOWN = 999 };

typedef struct {
  size_t size;
  void *priv;
  word w[];
} params;

// Scripted failures.

static struct { char function[64]; int code; } script[8];

// standin_fail makes the next call of a function return a code. The code -1
// makes it misbehave silently instead.
void standin_fail(const char *function, int code) {
  pthread_mutex_lock(&state);
  for (int i = 0; i < 8; i++)
    if (!script[i].code) {
      snprintf(script[i].function, sizeof script[i].function, "%s", function);
      script[i].code = code;
      break;
    }
  pthread_mutex_unlock(&state);
}

int injected(const char *function) {
  int code = 0;
  LOCKED(for (int i = 0; i < 8 && !code; i++) if (!strcmp(script[i].function, function)) code = script[i].code, script[i].code = 0);
  return code;
}

// API defines a function whose body runs under the lock.
#define API(name, bytes)                                      \
  static int do_##name(word *w, int silent);                  \
  int cupti##name(params *p) {                                \
    int code = p->size == bytes ? injected(__func__) : INVALID_PARAMETER; \
    if (code <= 0) LOCKED(code = do_##name(p->w, code));      \
    return code;                                              \
  }                                                           \
  static int do_##name(__attribute__((unused)) word *w, __attribute__((unused)) int silent)

int cuptiGetVersion(uint32_t *version) { *version = 130000; return 0; }
int cuptiGetResultString(int code, const char **text) { *text = code == UNKNOWN ? "CUPTI_ERROR_UNKNOWN" : "CUPTI_ERROR_OTHER"; return 0; }
API(ProfilerInitialize, 16) { return 0; }
API(DeviceGetChipName, 32) { w[1] = (word) "STANDIN"; return 0; }

// Callbacks.

typedef void (*callback)(void *, uint32_t, uint32_t, void *);
static callback subscriber;
static void *subscriber_data;
static char enabled[4][1024];

int cuptiSubscribe(word *handle, callback f, void *data) {
  int code = injected(__func__);
  LOCKED(if (!code && subscriber) code = SUBSCRIBED; if (!code) *handle = 1, subscriber = f, subscriber_data = data);
  return code;
}

int cuptiUnsubscribe(void) { LOCKED(subscriber = NULL, memset(enabled, 0, sizeof enabled)); return 0; }

int cuptiEnableCallback(uint32_t on, word handle, uint32_t domain, uint32_t id) {
  if (handle != 1 || id >= 790) return INVALID_PARAMETER; // an older CUPTI lacks the newest ids
  LOCKED(enabled[domain][id] = on);
  return 0;
}

void notify(uint32_t domain, uint32_t id, void *data) {
  callback f;
  void *user;
  LOCKED(f = enabled[domain][id] ? subscriber : NULL, user = subscriber_data);
  if (f) f(user, domain, id, data);
}

// The host API. Every metric is a multiple of the warps launched.

static const char *metrics[] = {"sm__warps_launched", "smsp__inst_executed", "dram__bytes_read"};
static const double per_warp[] = {1, 20, 256};
static const char *suffixes[] = {".sum"};

// image is a counter data image.
typedef struct {
  size_t used, capacity;
  struct { uint64_t warps, start, end; } entries[];
} image;

static size_t image_size(size_t capacity) { return sizeof(image) + 24 * capacity; }
static void image_clear(word size, word at) { *(image *)at = (image){0, (size - sizeof(image)) / 24}; }

API(ProfilerHostInitialize, 48) { w[3] = 1; return 0; }
API(ProfilerHostDeinitialize, 24) { return 0; }
API(ProfilerHostGetBaseMetrics, 48) { w[2] = (word)metrics, w[3] = (uint32_t)w[1] ? 0 : 3; return 0; }
API(ProfilerHostGetSubMetrics, 56) { w[3] = 1, w[4] = (word)suffixes; return 0; }
API(ProfilerHostGetMetricProperties, 60) { w[2] = (word) "a stand-in's counter", w[4] = (word) "warp"; return 0; }
API(ProfilerHostConfigAddMetrics, 40) { return 0; }
API(ProfilerHostGetConfigImageSize, 32) { w[1] = 8; return 0; }
API(ProfilerHostGetConfigImage, 40) { return 0; }
API(ProfilerHostGetNumOfPasses, 40) { w[2] = 1; return 0; }

API(ProfilerHostEvaluateToGpuValues, 72) {
  image *data = (image *)w[1];
  if (w[3] >= data->used) return INVALID_PARAMETER;
  for (word i = 0; i < w[5]; i++)
    for (int m = 0; m < 3; m++)
      if (!strncmp(((char **)w[4])[i], metrics[m], strlen(metrics[m])))
        ((double *)w[6])[i] = silent ? NAN : per_warp[m] * data->entries[w[3]].warps;
  return 0;
}

// The range profiler.

static void *sessions[DEVICES];

// standin_held returns how many counter sessions and subscriptions are held.
int standin_held(void) {
  int held;
  LOCKED(held = !!sessions[0] + !!sessions[1] + !!subscriber);
  return held;
}

static int claim(int device, void *owner) {
  if (sessions[device] && sessions[device] != owner) return HARDWARE_BUSY;
  sessions[device] = owner;
  return 0;
}

typedef struct profiler {
  context *ctx;
  image *data;
  int started, open;
  size_t pushed;
  uint64_t warps[MAX_RANGES];
} profiler;

#define PROFILER                                    \
  profiler *p = (profiler *)w[0];                   \
  if (p->ctx != current()) return INVALID_CONTEXT;  \
  if (break_captures() || p->ctx->fault) return UNKNOWN

API(RangeProfilerEnable, 32) {
  profiler *p = calloc(1, sizeof *p);
  p->ctx = (context *)w[0], p->ctx->profiler = p, w[1] = (word)p;
  return 0;
}

API(RangeProfilerDisable, 24) {
  profiler *p = (profiler *)w[0];
  break_captures();
  if (sessions[p->ctx->device] == p) sessions[p->ctx->device] = NULL;
  p->ctx->profiler = NULL;
  free(p);
  return 0;
}

API(RangeProfilerGetCounterDataSize, 64) { w[5] = image_size(w[3]); return 0; }
API(RangeProfilerCounterDataImageInitialize, 40) { image_clear(w[1], w[2]); return 0; }
API(RangeProfilerGetCounterDataInfo, 40) { w[2] = ((image *)w[0])->used; return 0; }

API(RangeProfilerSetConfig, 90) {
  PROFILER;
  p->data = (image *)w[4];
  return w[5] == (2 | 3ul << 32) ? 0 : INVALID_PARAMETER; // user range, user replay
}

API(RangeProfilerStart, 24) {
  PROFILER;
  if (p->started) return INVALID_OPERATION;
  if (claim(p->ctx->device, p)) return HARDWARE_BUSY;
  p->started = 1, p->pushed = 0;
  return 0;
}

API(RangeProfilerStop, 41) {
  PROFILER;
  return p->open || !p->started ? INVALID_OPERATION : (p->started = 0);
}

API(RangeProfilerPushRange, 32) {
  PROFILER;
  if (p->open || !p->started) return INVALID_OPERATION;
  p->open = 1, p->warps[p->pushed++ % MAX_RANGES] = 0;
  return 0;
}

API(RangeProfilerPopRange, 24) {
  PROFILER;
  return p->open ? (p->open = 0) : INVALID_OPERATION;
}

API(RangeProfilerDecodeData, 32) {
  PROFILER;
  for (size_t i = 0; !p->started && i + !!silent < p->pushed && p->data->used < p->data->capacity; i++)
    p->data->entries[p->data->used++].warps = p->warps[i];
  return 0;
}

// PM sampling. Slot n holds the warps of the nth interval of the host's clock.

enum { SLOTS = 1 << 16 };
static const uint64_t device_epoch = 1000000000000000000;

typedef struct {
  int device;
  uint64_t interval, next, warps[SLOTS];
} sampler;

static sampler *samplers[DEVICES];

static uint64_t slot_now(sampler *s) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (t.tv_sec * 1000000000ul + t.tv_nsec) / s->interval;
}

void count_warps(context *ctx, uint64_t warps) {
  profiler *p = ctx->profiler;
  sampler *s = samplers[ctx->device];
  if (p && p->open) p->warps[(p->pushed - 1) % MAX_RANGES] += warps;
  if (s) s->warps[slot_now(s) % SLOTS] += warps;
}

API(PmSamplingEnable, 32) {
  sampler *s = calloc(1, sizeof *s);
  s->device = w[0], w[1] = (word)s;
  return 0;
}

API(PmSamplingDisable, 24) {
  sampler *s = (sampler *)w[0];
  if (sessions[s->device] == s) sessions[s->device] = NULL, samplers[s->device] = NULL;
  free(s);
  return 0;
}

API(PmSamplingSetConfig, 64) {
  sampler *s = (sampler *)w[0];
  s->interval = w[4];
  return claim(s->device, s);
}

API(PmSamplingStart, 24) {
  sampler *s = (sampler *)w[0];
  s->next = slot_now(s), samplers[s->device] = s;
  return 0;
}

API(PmSamplingStop, 24) { return 0; }
API(PmSamplingGetCounterDataSize, 56) { w[4] = image_size((uint32_t)w[3]); return 0; }
API(PmSamplingCounterDataImageInitialize, 40) { image_clear(w[1], w[2]); return 0; }
API(PmSamplingGetCounterDataInfo, 56) { w[4] = ((image *)w[0])->used; return 0; }

static int withheld;

// standin_withhold_samples makes the sampler hand over nothing, until it is called with 0.
void standin_withhold_samples(int on) { LOCKED(withheld = on); }

API(PmSamplingDecodeData, 45) {
  if (withheld) return 0;
  sampler *s = (sampler *)w[0];
  image *data = (image *)w[1];
  uint64_t now = slot_now(s);
  if (silent) s->next++; // a sample goes missing
  if (now > s->next + SLOTS) return OUT_OF_MEMORY;
  for (; s->next < now; s->warps[s->next++ % SLOTS] = 0) {
    if (data->used == data->capacity) {
      *(uint32_t *)&w[3] = 1;
      continue;
    }
    data->entries[data->used].warps = s->warps[s->next % SLOTS];
    data->entries[data->used].start = device_epoch + s->next * s->interval;
    data->entries[data->used++].end = device_epoch + (s->next + 1) * s->interval;
  }
  return 0;
}

API(PmSamplingCounterDataGetSampleInfo, 64) {
  image *data = (image *)w[1];
  w[4] = data->entries[w[3]].start, w[5] = data->entries[w[3]].end;
  return 0;
}
