// A libcuda with streams and events alone. Each stream is a thread. It aborts on
// a misuse that the real one might let pass.
#include "gpu.h"

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

enum { RELAXED = 2, NOT_READY = 600 };

struct step {
	struct step *next;
	void (*work)(void *);
	void *argument;
};

struct stream {
	struct step *head, *tail;
	pthread_cond_t changed;
};

// Destroyed events stay allocated, so that a later use is caught.
struct event {
	int pending;
	bool destroyed;
	int64_t time;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // covers streams, events and their count
static int events;
static char the_context;
static _Thread_local void *current, *pushed_over;
static _Thread_local int capture_mode;

static void *run(void *argument) {
	struct stream *s = argument;
	pthread_mutex_lock(&lock);
	for (;;) {
		while (!s->head)
			pthread_cond_wait(&s->changed, &lock);
		struct step *step = s->head;
		pthread_mutex_unlock(&lock);
		step->work(step->argument);
		pthread_mutex_lock(&lock);
		s->head = step->next;
		free(step);
		pthread_cond_broadcast(&s->changed);
	}
	return NULL;
}

void *gpu_stream(void) {
	current = &the_context;
	struct stream *s = calloc(1, sizeof *s);
	pthread_cond_init(&s->changed, NULL);
	pthread_t thread;
	assert(pthread_create(&thread, NULL, run, s) == 0);
	return s;
}

void gpu_launch(void *stream, void (*work)(void *), void *argument) {
	struct stream *s = stream;
	struct step *step = malloc(sizeof *step);
	*step = (struct step){NULL, work, argument};
	pthread_mutex_lock(&lock);
	*(s->head ? &s->tail->next : &s->head) = step;
	s->tail = step;
	pthread_cond_broadcast(&s->changed);
	pthread_mutex_unlock(&lock);
}

void gpu_synchronize(void *stream) {
	struct stream *s = stream;
	pthread_mutex_lock(&lock);
	while (s->head)
		pthread_cond_wait(&s->changed, &lock);
	pthread_mutex_unlock(&lock);
}

int gpu_events(void) { return __atomic_load_n(&events, __ATOMIC_SEQ_CST); }

int cuInit(void) { return 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(void *context) { return pushed_over = current, current = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return *context = current, current = pushed_over, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return (void)stream, *status = 0; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
	int before = capture_mode;
	capture_mode = *mode;
	*mode = before;
	return 0;
}

int cuEventCreate(struct event **event) {
	assert(current == &the_context);
	*event = calloc(1, sizeof **event);
	__atomic_add_fetch(&events, 1, __ATOMIC_SEQ_CST);
	return 0;
}

static void reach(void *argument) {
	struct event *event = argument;
	pthread_mutex_lock(&lock);
	event->pending--;
	event->time = gpu_timer();
	pthread_mutex_unlock(&lock);
}

int cuEventRecord(struct event *event, void *stream) {
	pthread_mutex_lock(&lock);
	assert(!event->destroyed);
	event->pending++;
	pthread_mutex_unlock(&lock);
	gpu_launch(stream, reach, event);
	return 0;
}

int cuEventQuery(struct event *event) {
	pthread_mutex_lock(&lock);
	assert(current == &the_context && capture_mode == RELAXED);
	assert(!event->destroyed && (event->pending || event->time));
	int result = event->pending ? NOT_READY : 0;
	pthread_mutex_unlock(&lock);
	return result;
}

int cuEventElapsedTime(float *milliseconds, struct event *from, struct event *to) {
	pthread_mutex_lock(&lock);
	assert(!from->destroyed && !from->pending && !to->destroyed && !to->pending);
	*milliseconds = (to->time - from->time) / 1e6;
	pthread_mutex_unlock(&lock);
	return 0;
}

int cuEventDestroy_v2(struct event *event) {
	pthread_mutex_lock(&lock);
	assert(!event->destroyed);
	event->destroyed = true;
	__atomic_sub_fetch(&events, 1, __ATOMIC_SEQ_CST);
	pthread_mutex_unlock(&lock);
	return 0;
}
