// This is the agent's part for ROCm. In place of the core, it calls the test that loaded it.
#include "../../internal/agent/c/rocm.c"
#include "../../internal/agent/c/settings.c"

static struct wavecount_core core;

void set_attach(void (*attach)(char *, struct wavecount_rocm *)) { core.attach_rocm = attach; }

bool wavecount_connect(void) { return true; }

const struct wavecount_core *wavecount_start_core(void) { return &core; }

void wavecount_say(enum wavecount_kind kind, const char *text) {
  (void)kind, (void)text;
  abort();
}
