//go:build cgo

// These are the entry points by which CUDA and AMD's rocprofiler-sdk load a profiler, and the exit
// handler that saves its counts.
#define _GNU_SOURCE
#include "_cgo_export.h"
#include "host.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// The exit handler waits this long for Go. It is longer than Go's own deadlines, so it matters only
// if Go cannot run, as when a signal handler calls exit on a thread that was inside Go.
enum { EXIT_SECONDS = 20 };

// wanted reports whether wavecount stat has asked for counts. If not, the library does nothing.
static bool wanted(void) { return wavecount_is_owner() && getenv("WAVECOUNT_STAT"); }

// KEEPING_MASK makes a call into Go and then restores the thread's signal mask, because Go unblocks
// a few signals on a thread that calls it for the first time.
#define KEEPING_MASK(call)                         \
	do {                                           \
		sigset_t mask;                             \
		pthread_sigmask(SIG_SETMASK, NULL, &mask); \
		call;                                      \
		pthread_sigmask(SIG_SETMASK, &mask, NULL); \
	} while (0)

// CUDA calls this inside cuInit, if CUDA_INJECTION64_PATH names the library.
WAVECOUNT_EXPORT int InitializeInjection(void) {
	if (wanted())
		KEEPING_MASK(wavecountCUDA());
	return 1;
}

static char *fork_mark;

// mark_fork runs in a forked child that starts HIP. Go cannot count there, so it leaves an empty
// file, which tells wavecount stat that kernels are missing.
static void mark_fork(void) {
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s%d", fork_mark, getpid());
	int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (file >= 0) // if the folder is gone, the measurement is over
		close(file);
}

// rocprofiler-sdk calls this as HIP loads, if ROCP_TOOL_LIBRARIES names the library.
WAVECOUNT_EXPORT void *rocprofiler_configure(uint32_t version, const char *runtime, uint32_t priority, void *client) {
	(void)version, (void)runtime, (void)priority, (void)client;
	uintptr_t result = 0;
	if (wanted())
		KEEPING_MASK(result = wavecountROCm((uintptr_t)mark_fork, &fork_mark));
	return (void *)result;
}

static void *finish(void *unused) {
	wavecountFinish();
	return unused;
}

static void at_exit(void) {
	static bool called;
	if (!wavecount_is_owner() || __atomic_exchange_n(&called, true, __ATOMIC_SEQ_CST))
		return;

	sigset_t all, mask;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pthread_t thread;
	int failed = pthread_create(&thread, NULL, finish, NULL);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (failed)
		return; // the counts are not marked as final, so the result says that they are incomplete

	struct timespec deadline;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += EXIT_SECONDS;
	pthread_timedjoin_np(thread, NULL, &deadline);
}

WAVECOUNT_HIDDEN void wavecount_finish_at_exit(void) { atexit(at_exit); }
