// The command processor: one thread that polls the queues of all GPUs. Each queue runs its packets
// in order, and different queues overlap. Where a real GPU would report a page fault in a packet,
// this thread, which is named "model", gets a SIGSEGV.
#include "model.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

// The thread polls often while there is work, and more slowly once it has had none for a while.
enum { BUSY_POLL_NS = 20000, IDLE_POLL_NS = 500000, IDLE_AFTER_NS = 50000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // covers the queues and the counters
static struct queue *queues[256];

// step_all gives each queue one turn, and reports whether any finished a packet.
static bool step_all(void) {
  bool moved = false;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < COUNT(queues); i++)
    if (queues[i]) moved |= queues[i]->is_sdma ? step_sdma(queues[i]) : step_aql(queues[i]);
  pthread_mutex_unlock(&lock);
  return moved;
}

static void *serve(void *unused) {
  prctl(PR_SET_NAME, "model");
  prctl(PR_SET_TIMERSLACK, 1); // Linux would otherwise add 50 us to each pause
  for (uint64_t last_moved = 0;;) {
    if (step_all()) {
      last_moved = now();
    } else {
      long pause = now() - last_moved < IDLE_AFTER_NS ? BUSY_POLL_NS : IDLE_POLL_NS;
      nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
    }
  }
  return unused;
}

// A GPU takes none of the program's signals, so the thread blocks them.
static void start(void) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  if (pthread_create(&thread, NULL, serve, NULL)) die("cannot start a thread");
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int add_queue(struct queue queue) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  int id = -1;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; id < 0 && i < COUNT(queues); i++) {
    if (queues[i]) continue;
    queues[i] = malloc(sizeof queue);
    *queues[i] = queue;
    id = i;
  }
  pthread_mutex_unlock(&lock);
  return id;
}

void remove_queue(uint32_t id) {
  pthread_mutex_lock(&lock);
  free(queues[id]);
  queues[id] = NULL;
  pthread_mutex_unlock(&lock);
}
