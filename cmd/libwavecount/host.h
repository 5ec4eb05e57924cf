// What every entry point of the library needs to be a good guest in its host.
#ifndef WAVECOUNT_HOST_H
#define WAVECOUNT_HOST_H

#include <stdbool.h>

#define WAVECOUNT_EXPORT __attribute__((visibility("default")))
#define WAVECOUNT_HIDDEN __attribute__((visibility("hidden")))

// wavecount_may_enter reports whether Go may be called. It is false in a child
// of fork, which has Go's memory but not its threads. It makes no system call.
WAVECOUNT_HIDDEN bool wavecount_may_enter(void);

// wavecount_is_owner is wavecount_may_enter at the price of a system call. It
// also knows children made without fork's handlers, so exit handlers use it.
WAVECOUNT_HIDDEN bool wavecount_is_owner(void);

// wavecount_restore_limits undoes Go's raising of the limit on open files, which
// would break a host that uses select.
WAVECOUNT_HIDDEN void wavecount_restore_limits(void);

// wavecount_flag_handlers adds SA_ONSTACK to the host's handlers of the signals
// that come often. Without it, one that interrupts Go overruns a goroutine's
// stack. Go does the same for the handlers that exist when the library loads.
WAVECOUNT_HIDDEN void wavecount_flag_handlers(void);

#endif
