//go:build linux && amd64

package sdk

import (
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wavecount/wavecount/internal/dl"
)

// A call from C into Go costs up to ten microseconds, and has to wait if every Go processor is
// busy. The GPU's next kernel would wait with it. So the callbacks that run for each kernel are
// assembly functions, in log_amd64.s, which only append an entry to the log. Go reads the log
// later, in batches.
//
// The log is two buffers of C memory, which grow as needed. The callbacks append to one under a C
// mutex. Go swaps it for the other, and holds the mutex only within that one assembly call.

// maxLogBytes bounds the memory that a buffer takes if Go stops reading the log.
const maxLogBytes = 256 << 20

// An entry is an entryHeader followed by the type that its kind names, and for two kinds by a list.
type entryHeader struct{ kind, size uint32 }

const (
	entryReserved   = iota // reservation
	entrySubmitted         // submission, and a list of packets
	entryDispatched        // dispatched
	entryCompleted         // DispatchInfo
	entryRecorded          // Dispatch, and a list of records
	entryFenced            // nothing
)

// A reservation says that a thread is about to write packets to some slots of a queue.
type reservation struct {
	queue, index, count uint64
	thread              uint64
	origin              uint64 // what onSlowLaunch returned, or 0
}

// A submission says that packets from this index on are about to reach the SDK.
type submission struct{ queue, index uint64 }

// dispatched says that the SDK has asked how to count a kernel, and what the answer was.
type dispatched struct {
	config   Config
	dispatch Dispatch
}

type logBuffer struct {
	data     uintptr
	used     atomic.Uintptr
	capacity uintptr //nolint:unused // only the assembly uses it
}

// cMutex is a pthread_mutex_t, which is ready to use when it is zero.
type cMutex [5]uint64

// agentConfig is the config with which the dispatches of one GPU are counted, or 0 for none.
type agentConfig struct {
	agent  uint64
	config atomic.Uint64
}

// hooks holds all that the assembly functions use. Its one instance is a global variable, so it
// never moves.
type hooks struct {
	logMutex cMutex //nolint:unused // The assembly holds it while it uses filling.
	filling  logBuffer
	taken    logBuffer
	dropped  atomic.Uint32 // set once an entry has found no room
	// asleep is 1 while Go waits for an entry. Whoever adds one clears it and wakes Go.
	asleep atomic.Uint32

	// A submission is logged with submitMutex held, so Go can keep kernels from the SDK by taking it.
	submitMutex cMutex
	// exiting is set before the SDK's exit handlers run. Go holds exitMutex to keep that from
	// happening.
	exitMutex cMutex
	exiting   atomic.Uint32
	// A launch first calls onSlowLaunch if the log holds at least this many bytes.
	slowFrom atomic.Uintptr

	pid     uintptr // Go is called only in this process, and not in a forked child
	configs []agentConfig
	// threadKey is the pthread key under which each thread keeps its own ID.
	threadKey uint32

	// These are C function pointers: libc's, Go's, and those of HSA that our hooks replace.
	lock, unlock, realloc, getSpecific, setSpecific        uintptr
	slowLaunch, queueCreated, queueClosing, queueDestroyed uintptr
	nextCreate, nextDestroy                                uintptr
	nextReserve                                            [4]uintptr
}

var shared hooks

// stubs holds the addresses of the functions in log_amd64.s, which also defines this variable.
var stubs struct {
	reserve                                                [4]uintptr
	create, destroy, intercept, dispatch, record, complete uintptr
	fence, exit, swap                                      uintptr
}

// openLog readies the assembly functions, which must not be called before.
func openLog(gpus []*GPU) error {
	shared.pid = uintptr(unix.Getpid())
	shared.lock, shared.unlock = dl.Symbol("pthread_mutex_lock"), dl.Symbol("pthread_mutex_unlock")
	shared.realloc = dl.Symbol("realloc")
	shared.getSpecific, shared.setSpecific = dl.Symbol("pthread_getspecific"), dl.Symbol("pthread_setspecific")
	if errno := uint32(dl.CallAt(dl.Symbol("pthread_key_create"), uintptr(unsafe.Pointer(&shared.threadKey)), 0)); errno != 0 {
		return os.NewSyscallError("pthread_key_create", unix.Errno(errno))
	}
	shared.configs = make([]agentConfig, len(gpus))
	for i, g := range gpus {
		g.counting = &shared.configs[i]
		g.counting.agent = g.id
	}
	return nil
}

// readLogLocked takes the entries that have been logged, and passes each to the tracker.
func (t *tracker) readLogLocked() {
	if shared.filling.used.Load() == 0 {
		return
	}
	dl.CallAt(stubs.swap)
	rest := unsafe.Slice(*(**byte)(unsafe.Pointer(&shared.taken.data)), shared.taken.used.Load())
	for len(rest) > 0 {
		header, _ := cut[entryHeader](rest)
		body := rest[unsafe.Sizeof(*header):header.size]
		rest = rest[header.size:]
		switch header.kind {
		case entryReserved:
			r, _ := cut[reservation](body)
			t.reservedLocked(r)
		case entrySubmitted:
			s, packets := cut[submission](body)
			t.submittedLocked(s, listOf[packet](packets))
		case entryDispatched:
			d, _ := cut[dispatched](body)
			t.dispatchedLocked(&d.dispatch, d.config)
		case entryCompleted:
			info, _ := cut[DispatchInfo](body)
			t.completedLocked(info)
		case entryRecorded:
			d, records := cut[Dispatch](body)
			t.recordedLocked(d, listOf[Record](records))
		case entryFenced:
			t.fencedLocked()
		}
	}
}

// cut returns the T with which the data begins, and the bytes after it.
func cut[T any](data []byte) (*T, []byte) {
	first := (*T)(unsafe.Pointer(&data[0]))
	return first, data[unsafe.Sizeof(*first):]
}

func listOf[T any](data []byte) []T {
	var item T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data))/unsafe.Sizeof(item))
}

// awaitEntry returns when the log is not empty, or shared.asleep has been cleared since it was set.
func awaitEntry() {
	const futexWaitPrivate = 128
	for shared.filling.used.Load() == 0 && shared.asleep.Load() == 1 {
		// An error can be ignored, since the loop looks at both words again.
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&shared.asleep)), futexWaitPrivate, 1, 0, 0, 0)
	}
	shared.asleep.Store(0)
}

// endAwaitEntry ends the wait as a new entry would.
func endAwaitEntry() {
	const futexWakePrivate = 129
	if shared.asleep.Swap(0) == 1 {
		// A wake fails only for an invalid address.
		_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&shared.asleep)), futexWakePrivate, 1)
	}
}

// hold runs f with the mutex locked.
func (m *cMutex) hold(f func()) {
	// A C mutex must be unlocked by the thread that locked it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dl.CallAt(shared.lock, uintptr(unsafe.Pointer(m)))
	defer dl.CallAt(shared.unlock, uintptr(unsafe.Pointer(m)))
	f()
}
