// These functions keep the library from disturbing the host, the program that loaded it.
#ifndef WAVECOUNT_HOST_H
#define WAVECOUNT_HOST_H

#include <stdbool.h>

#define WAVECOUNT_EXPORT __attribute__((visibility("default")))
#define WAVECOUNT_HIDDEN __attribute__((visibility("hidden")))

// wavecount_may_enter reports whether Go may be called. It is false in a child
// of fork, which has Go's memory but not its threads. It makes no system call.
WAVECOUNT_HIDDEN bool wavecount_may_enter(void);

// wavecount_is_owner reports whether this is the process that loaded the library. It costs a system
// call, but unlike wavecount_may_enter it also detects a child that was made without running the
// pthread_atfork handlers. Exit handlers use it.
WAVECOUNT_HIDDEN bool wavecount_is_owner(void);

// wavecount_restore_limits undoes Go's raising of the limit on open files, which
// would break a host that uses select.
WAVECOUNT_HIDDEN void wavecount_restore_limits(void);

// wavecount_flag_handlers adds the flag SA_ONSTACK to the host's handlers of the signals that come
// often. Without it, a handler that interrupts Go code runs on a goroutine's small stack and
// overruns it. Go adds the same flag to the handlers that exist when the library loads.
WAVECOUNT_HIDDEN void wavecount_flag_handlers(void);

#endif
