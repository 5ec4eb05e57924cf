// The stand-in's aqlprofile, the library that builds the SDK's packets. Only its exit handler
// matters.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "machine.h"

static pid_t owner;

static void free_packets(void) {
  if (getpid() != owner) standin_misuse("aqlprofile frees its parent's GPU memory in a forked child");
}

static void remember_owner(void) {
  owner = getpid();
  atexit(free_packets);
}

void aqlprofile_pmc_create_packets(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, remember_owner);
}
