// The driver's events. A thread of ROCm sleeps on some of them, and the GPU raises one when it has
// changed a signal or has faulted.
#include "model.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

// The events of signals have the ids below KFD_SIGNAL_EVENT_LIMIT, and the others those above.
enum { MAX_EVENTS = 2 * KFD_SIGNAL_EVENT_LIMIT };

struct event {
  bool used, resets_itself, raised;
  uint32_t type;
  // The age rises each time the event is raised. A waiter passes the age that it last saw, and so
  // cannot miss a raise that came before it began to wait.
  uint64_t age;
  struct kfd_hsa_memory_exception_data fault;
};

// Each waiter has its own condition variable, so that an event wakes only those who wait for it.
struct waiter {
  struct kfd_event_data *events;
  bool *raised; // for each of the events
  uint32_t count;
  pthread_cond_t wake;
  struct waiter *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // covers the next two
static struct event events[MAX_EVENTS];
static struct waiter *waiters;

int create_event(struct kfd_ioctl_create_event_args *args) {
  bool for_signal =
      args->event_type == KFD_IOC_EVENT_SIGNAL || args->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
  uint32_t id = for_signal ? 1 : KFD_SIGNAL_EVENT_LIMIT;
  uint32_t end = for_signal ? KFD_SIGNAL_EVENT_LIMIT : MAX_EVENTS;
  pthread_mutex_lock(&lock);
  while (id < end && events[id].used) id++;
  if (id < end)
    events[id] = (struct event){
        .used = true, .resets_itself = args->auto_reset, .type = args->event_type, .age = 1};
  pthread_mutex_unlock(&lock);
  if (id == end) return ENOSPC;

  args->event_id = args->event_trigger_data = args->event_slot_index = id;
  // ROCm asks for interrupts only for a signal whose event has a page. Any offset but 0 will do.
  if (for_signal) args->event_page_offset = 1ull << 63;
  return 0;
}

void destroy_event(uint32_t id) {
  pthread_mutex_lock(&lock);
  events[id].used = false;
  pthread_mutex_unlock(&lock);
}

void reset_event(uint32_t id) {
  pthread_mutex_lock(&lock);
  events[id].raised = false;
  pthread_mutex_unlock(&lock);
}

static void raise_locked(uint32_t id) {
  bool awaited = false;
  for (struct waiter *waiter = waiters; waiter; waiter = waiter->next) {
    for (uint32_t i = 0; i < waiter->count; i++) {
      if (waiter->events[i].event_id != id) continue;
      awaited = waiter->raised[i] = true;
      pthread_cond_signal(&waiter->wake);
    }
  }
  events[id].raised = !(events[id].resets_itself && awaited);
  events[id].age++;
}

void raise_event(uint32_t id) {
  pthread_mutex_lock(&lock);
  if (id < MAX_EVENTS && events[id].used) raise_locked(id);
  pthread_mutex_unlock(&lock);
}

void raise_memory_fault(const struct gpu *gpu, uint64_t address) {
  pthread_mutex_lock(&lock);
  for (uint32_t id = 0; id < MAX_EVENTS; id++) {
    if (!events[id].used || events[id].type != KFD_IOC_EVENT_MEMORY) continue;
    events[id].fault = (struct kfd_hsa_memory_exception_data){
        .failure.NotPresent = 1, .va = address, .gpu_id = gpu->id};
    raise_locked(id);
  }
  pthread_mutex_unlock(&lock);
}

// The age that a waiter last saw is the first word of its data about a signal's event, or 0 if it
// does not use ages. Linux 6.1's header has no name for that word.
static uint64_t known_age(const struct kfd_event_data *data) {
  uint64_t age = 0;
  if (events[data->event_id].type == KFD_IOC_EVENT_SIGNAL) memcpy(&age, data, sizeof age);
  return age;
}

// report_locked tells a waiter about an event that was raised.
static void report_locked(struct kfd_event_data *data) {
  const struct event *event = &events[data->event_id];
  if (event->type == KFD_IOC_EVENT_MEMORY) data->memory_exception_data = event->fault;
  else if (known_age(data)) memcpy(data, &event->age, sizeof event->age);
}

static bool satisfied(const struct waiter *waiter, bool needs_all) {
  uint32_t raised = 0;
  for (uint32_t i = 0; i < waiter->count; i++) raised += waiter->raised[i];
  return needs_all ? raised == waiter->count : raised > 0;
}

static struct timespec deadline_after(uint32_t milliseconds) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  uint64_t nanoseconds = time.tv_nsec + milliseconds * 1000000ull;
  time.tv_sec += nanoseconds / 1000000000;
  time.tv_nsec = nanoseconds % 1000000000;
  return time;
}

int wait_for_events(struct kfd_ioctl_wait_events_args *args) {
  bool raised[args->num_events + 1]; // an array may not be empty
  struct waiter waiter = {.events = (void *)args->events_ptr, .raised = raised,
                          .count = args->num_events, .wake = PTHREAD_COND_INITIALIZER};
  struct timespec deadline = deadline_after(args->timeout);

  pthread_mutex_lock(&lock);
  for (uint32_t i = 0; i < waiter.count; i++) {
    struct event *event = &events[waiter.events[i].event_id];
    uint64_t age = known_age(&waiter.events[i]);
    raised[i] = event->raised || (age && age != event->age);
    if (event->resets_itself) event->raised = false;
  }
  waiter.next = waiters;
  waiters = &waiter;

  int timed_out = 0;
  while (!satisfied(&waiter, args->wait_for_all) && !timed_out)
    timed_out = pthread_cond_clockwait(&waiter.wake, &lock, CLOCK_MONOTONIC, &deadline);

  struct waiter **link = &waiters;
  while (*link != &waiter) link = &(*link)->next;
  *link = waiter.next;
  bool complete = satisfied(&waiter, args->wait_for_all);
  for (uint32_t i = 0; complete && i < waiter.count; i++)
    if (raised[i]) report_locked(&waiter.events[i]);
  pthread_mutex_unlock(&lock);

  args->wait_result = complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  return 0;
}
