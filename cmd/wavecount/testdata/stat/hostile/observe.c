// This file reports what the program sees, to the log and to standard output.
#include "hostile.h"

#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct log *the_log;

void open_log(void) {
  int file = open(getenv("HOSTILE_LOG"), O_RDWR);
  the_log = mmap(NULL, sizeof *the_log, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (the_log == MAP_FAILED) _exit(98);
  close(file);
}

void say(const char *format, ...) {
  int error = errno;
  char line[256];
  va_list arguments;
  va_start(arguments, format);
  size_t length = vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (length >= sizeof line) length = sizeof line - 1;
  line[length++] = '\n';
  size_t at = atomic_fetch_add(&the_log->used, length);
  if (at + length <= sizeof the_log->text) memcpy(the_log->text + at, line, length);
  // The program's own files close on exec, and must stay empty.
  if (fcntl(STDOUT_FILENO, F_GETFD) == 0) (void)!write(STDOUT_FILENO, line, length);
  errno = error;
}

void fail(const char *condition) {
  say("FAILED: %s", condition);
  _exit(99);
}

static unsigned long bits(const sigset_t *set) { return *(const unsigned long *)set; }

static void show_signals(void) {
  for (int number = 1; number <= SIGRTMAX; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) || action.sa_handler == SIG_DFL) continue;
    say("signal %d: %s, flags %#x, mask %#lx", number, action.sa_handler == SIG_IGN ? "ignored" : "handled",
        action.sa_flags, bits(&action.sa_mask));
  }
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  stack_t stack;
  sigaltstack(NULL, &stack);
  say("mask %#lx, signal stack of %zu with flags %d", bits(&mask), stack.ss_size, stack.ss_flags);
}

// A real GPU runtime opens descriptors of its own, and more of them for a profiler.
static void show_descriptors(void) {
  int count = 0, highest = -1;
  long written = 0;
  for (int fd = 0; fd < 1100; fd++) {
    struct stat file;
    if (fstat(fd, &file)) continue;
    count++, highest = fd;
    if (fcntl(fd, F_GET_SEALS) == F_SEAL_SEAL && file.st_nlink == 0) written += file.st_size;
  }
  if (!getenv("HOSTILE_REAL")) say("%d descriptors up to %d", count, highest);
  say("%ld bytes in files that were never written", written);
}

// Variables that load a GPU tool, and wavecount's own, are left out.
static void show_environment(void) {
  unsigned long hash = 0;
  for (char **entry = environ; entry && *entry; entry++) {
    static const char *const skipped[] = {"WAVECOUNT_STAT", "WAVECOUNT_COLLECTIVES", "NCCL_PROFILE", "CUDA_INJECTION64_PATH=", "ROCP_TOOL_LIBRARIES="};
    unsigned long one = 5381;
    for (const char *c = *entry; *c; c++) one = one * 33 + *c;
    for (size_t i = 0; i < sizeof skipped / sizeof *skipped; i++)
      if (!strncmp(*entry, skipped[i], strlen(skipped[i]))) one = 0;
    hash += one;
  }
  if (!getenv("HOSTILE_REAL")) say("environment %#lx", hash);
}

void show_state(void) {
  show_signals();
  show_descriptors();
  show_environment();
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  if (!getenv("HOSTILE_REAL")) say("at most %lu descriptors", (unsigned long)files.rlim_cur);
  say("floating point traps %#x, rounding %#x", fegetexcept(), fegetround());
  say("no new privileges %d, seccomp %d", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), prctl(PR_GET_SECCOMP));
}

static int show_library(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  if (strstr(basename(object->dlpi_name), "wavecount")) say("loaded %s", basename(object->dlpi_name));
  return 0;
}

void show_libraries(void) { dl_iterate_phdr(show_library, NULL); }
