//go:build cgo

// Go runs on two kinds of thread: our own, and those of the host while they visit, that is, while a
// vendor's library calls us back on them. This file prepares both kinds, and sends a visitor back to
// the host just as it came.
#define _GNU_SOURCE
#include "host.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <xmmintrin.h>

// STACK_SIZE is what threads usually have, and so what the vendors' libraries expect of ours.
enum { STACK_SIZE = 8 << 20, SMALL_STACK_SIZE = 64 << 10, GUARD_SIZE = 64 << 10 };

// Any thread needs these to run Go. A goroutine's own stack has no room for C, nor for a signal.
struct small_stacks {
	_Alignas(16) char for_syscalls[SMALL_STACK_SIZE];
	// Only one signal can arrive: the one by which libc makes every thread take part in setuid. To
	// block that one too could deadlock the host.
	char for_signals[SMALL_STACK_SIZE];
};

// A visitor changes to a stack of ours, since its own may be tiny, or be its signal stack.
struct visitor {
	char guard[GUARD_SIZE];
	char stack[STACK_SIZE];
	struct small_stacks small;
};

// The first use of a variable of this model allocates nothing, and assembly can reach it.
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

// This is the top of for_syscalls while the thread may run Go, and otherwise null.
__attribute__((visibility("hidden"))) PER_THREAD char *wavecount_syscall_stack;
static PER_THREAD struct visitor *visitor;
static PER_THREAD void **way_out; // where wavecount_leave jumps to

static pthread_key_t visitor_key;

// This is libc's count of the host's threads. Before glibc 2.34 it is out of reach.
static _Atomic unsigned unknown_threads = 1, *host_threads = &unknown_threads;

bool wavecount_is_inside(void) { return wavecount_syscall_stack; }

bool wavecount_is_called(void) { return way_out; }

_Noreturn void wavecount_leave(void) {
	if (way_out)
		__builtin_longjmp(way_out, 1);
	for (;;)
		pause();
}

// run_inside runs a function with the thread set up for Go, whose signals must be blocked already.
static void run_inside(struct small_stacks *stacks, void (*function)(void *), void *argument) {
	// Go assumes that floating point rounds to nearest and never traps. A host may have changed both.
	enum { DEFAULT_FLOATING_POINT = 0x1f80 };
	unsigned floating_point = _mm_getcsr();
	_mm_setcsr(DEFAULT_FLOATING_POINT);
	stack_t signal_stack;
	sigaltstack(&(stack_t){.ss_sp = stacks->for_signals, .ss_size = sizeof stacks->for_signals}, &signal_stack);
	wavecount_syscall_stack = stacks->for_syscalls + sizeof stacks->for_syscalls;

	function(argument);

	wavecount_syscall_stack = NULL;
	sigaltstack(&signal_stack, NULL);
	_mm_setcsr(floating_point);
}

// These are the arguments of crosscall2.
struct go_call {
	void (*function)(void *);
	void *frame;
	int size;
	size_t context;
};

void crosscall2(void (*function)(void *), void *frame, int size, size_t context);

static void call_go(void *argument) {
	// Every direct call of crosscall2 is patched to come to wavecount_enter, so this must not be one.
	static __typeof__(&crosscall2) volatile unpatched = crosscall2;
	struct go_call *call = argument;
	void *here[5], **outer = way_out;
	if (__builtin_setjmp(here) == 0) {
		way_out = here;
		unpatched(call->function, call->frame, call->size, call->context);
	}
	way_out = outer;
}

static void visit(void *call) { run_inside(&visitor->small, call_go, call); }

static void free_visitor(void *memory) {
	visitor = NULL;
	munmap(memory, sizeof *visitor);
}

static void make_visitor(void) {
	struct visitor *memory = mmap(NULL, sizeof *memory, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
	if (memory == MAP_FAILED) {
		wavecount_abandon("libwavecount.so stopped: it could not get memory for a stack (%m)");
		return;
	}
	mprotect(memory->guard, sizeof memory->guard, PROT_NONE);
	pthread_setspecific(visitor_key, memory);
	visitor = memory;
}

// Go's assembly calls this too, and does not align the stack as C expects.
__attribute__((force_align_arg_pointer)) void wavecount_enter(void (*function)(void *), void *frame, int size, size_t context) {
	if (!wavecount_may_run())
		return;
	struct go_call call = {function, frame, size, context};
	if (wavecount_is_inside()) {
		call_go(&call);
		return;
	}
	struct wavecount_paused paused;
	wavecount_pause(&paused);
	if (!visitor)
		make_visitor();
	if (visitor)
		wavecount_call_on_stack(visit, &call, visitor->stack + sizeof visitor->stack);
	wavecount_resume(&paused);
}

// Go asks this for the bounds of the stack that it is called on.
int __wrap_pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
	if (!visitor)
		return __real_pthread_getattr_np(thread, attributes);
	pthread_attr_init(attributes);
	return pthread_attr_setstack(attributes, visitor->stack, sizeof visitor->stack);
}

int wavecount_prepare_threads(_Atomic unsigned *count) {
	if (count)
		host_threads = count;
	return pthread_key_create(&visitor_key, free_visitor);
}

struct task {
	void *(*body)(void *);
	void *argument;
};

static void run_task(void *argument) {
	struct task task = *(struct task *)argument;
	free(argument);
	task.body(task.argument);
}

// A host whose main thread calls pthread_exit ends when its last thread does, which libc finds by
// counting them. Most of our threads never end, so all are left out of that count while they run. The
// mutex is held while we change the count, so that a count of 0 means that the host is ending.
static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;

static void *own_thread(void *task) {
	prctl(PR_SET_NAME, "wavecount");
	struct small_stacks stacks;
	run_inside(&stacks, run_task, task);

	// libc is about to count this thread out, and must not end the host a second time.
	pthread_mutex_lock(&counting);
	bool host_is_ending = (*host_threads)++ == 0;
	pthread_mutex_unlock(&counting);
	if (host_is_ending)
		wavecount_leave();
	return NULL;
}

static void *do_nothing(void *unused) { return unused; }

static int create_uncounted(const pthread_attr_t *attributes, struct task *task) {
	pthread_t thread;
	pthread_mutex_lock(&counting);
	// We add one of our own first, so that we can tell whether the host's last thread ends meanwhile.
	unsigned before = (*host_threads)++;
	int error = __real_pthread_create(&thread, attributes, own_thread, task);
	unsigned after = *host_threads -= error || host_threads == &unknown_threads ? 1 : 2;
	// If it did, libc took it for one of several. A thread that ends at once now takes its place.
	if (before > 0 && after == 0)
		__real_pthread_create(&thread, attributes, do_nothing, NULL);
	pthread_mutex_unlock(&counting);
	return error;
}

// The new thread inherits its signal mask from the caller, which has every signal blocked.
int wavecount_spawn(void *(*body)(void *), void *argument) {
	struct task *task = __real_malloc(sizeof *task);
	if (!task)
		return ENOMEM;
	*task = (struct task){body, argument};
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE + sizeof(struct small_stacks));
	int error = create_uncounted(&attributes, task);
	pthread_attr_destroy(&attributes);
	if (error)
		free(task);
	return error;
}

// Go makes its threads through this. It never uses their handles, and aborts after an error.
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument) {
	(void)thread, (void)attributes;
	errno = wavecount_spawn(body, argument);
	if (errno) {
		wavecount_abandon("libwavecount.so stopped: it could not get a thread (%m)");
		wavecount_leave();
	}
	return 0;
}

// Go also aborts if malloc fails.
void *__wrap_malloc(size_t size) {
	void *memory = __real_malloc(size);
	if (!memory && wavecount_is_inside()) {
		wavecount_abandon("libwavecount.so stopped: it ran out of memory");
		wavecount_leave();
	}
	return memory;
}
