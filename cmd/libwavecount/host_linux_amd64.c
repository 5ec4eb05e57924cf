//go:build cgo

// This file keeps the Go runtime out of the host's signals and out of its forked children.
#include "host.h"

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/resource.h>
#include <unistd.h>

static pid_t owner;
static bool forked;
static sigset_t host_mask;
static struct rlimit host_files;

// These are the signals for which Go installs a handler even as a library, with both handlers.
static struct {
	int number;
	struct sigaction host, go;
} taken[] = {{.number = SIGSEGV}, {.number = SIGBUS}, {.number = SIGFPE}, {.number = SIGURG}, {.number = SIGPIPE}};

#define TAKEN (sizeof taken / sizeof *taken)

bool wavecount_may_enter(void) { return !forked; }

bool wavecount_is_owner(void) { return !forked && getpid() == owner; }

void wavecount_restore_limits(void) { setrlimit(RLIMIT_NOFILE, &host_files); }

static void flag_handler(int number) {
	struct sigaction now;
	if (sigaction(number, NULL, &now) || now.sa_handler == SIG_DFL || now.sa_handler == SIG_IGN || now.sa_flags & SA_ONSTACK)
		return;
	now.sa_flags |= SA_ONSTACK;
	sigaction(number, &now, NULL);
}

// Other signals, such as SIGTERM, are left alone. Their handlers often run the program's whole
// clean-up, for which Go's signal stack is too small.
void wavecount_flag_handlers(void) {
	static const int frequent[] = {SIGALRM, SIGVTALRM, SIGPROF, SIGCHLD, SIGURG, SIGIO, SIGWINCH};
	for (size_t i = 0; i < sizeof frequent / sizeof *frequent; i++)
		flag_handler(frequent[i]);
	for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
		flag_handler(number);
}

// Go cannot run in a forked child, not even in a signal handler, so the child gets the host's
// handlers back.
static void in_forked_child(void) {
	forked = true;
	for (size_t i = 0; i < TAKEN; i++) {
		struct sigaction now;
		if (sigaction(taken[i].number, NULL, &now) == 0 && now.sa_sigaction == taken[i].go.sa_sigaction)
			sigaction(taken[i].number, &taken[i].host, NULL);
	}
}

// Go's own constructor runs between before_go and after_go, and Go's threads keep the signal mask
// that it finds. We block every signal meanwhile, so that a signal sent to the process always goes
// to one of the host's threads, as sigwait and signalfd require.
__attribute__((constructor(101))) static void before_go(void) {
	owner = getpid();
	getrlimit(RLIMIT_NOFILE, &host_files);
	for (size_t i = 0; i < TAKEN; i++)
		sigaction(taken[i].number, NULL, &taken[i].host);
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &host_mask);
}

__attribute__((constructor)) static void after_go(void) {
	for (size_t i = 0; i < TAKEN; i++) {
		// The host gets these two handlers back. Go uses SIGPIPE only to end the process, and
		// without SIGURG it still preempts goroutines at function calls. Go keeps the other three,
		// and passes on to the host's handler any fault that did not happen in Go code.
		if (taken[i].number == SIGPIPE || taken[i].number == SIGURG)
			sigaction(taken[i].number, &taken[i].host, NULL);
		sigaction(taken[i].number, NULL, &taken[i].go);
	}
	pthread_atfork(NULL, NULL, in_forked_child);
	pthread_sigmask(SIG_SETMASK, &host_mask, NULL);
}
