//go:build linux

#include "go_asm.h"
#include "textflag.h"

// These functions are called from C, often on threads that Go has never seen, and log_abi.go says
// why. They follow the C calling convention. The arguments are in DI, SI, DX, CX, R8 and R9, but a
// large struct is on the stack, above the return address. BX, BP and R12 to R15 are preserved, and
// SP is a multiple of 16 at each call. A system call overwrites CX and R11.

#define SYS_getpid 39
#define SYS_gettid 186
#define SYS_futex 202
#define FUTEX_WAKE_PRIVATE 129

// ON_MUTEX calls libc's lock or unlock function on one of the mutexes. BX must point to the hooks.
#define ON_MUTEX(function, mutex) \
	LEAQ mutex(BX), DI;    \
	MOVQ function(BX), AX; \
	CALL AX

// IF_FORKED jumps to the label in a forked child. It leaves the address of the hooks in R11.
#define IF_FORKED(label) \
	MOVQ CX, R10;            \
	MOVL $SYS_getpid, AX;    \
	SYSCALL;                 \
	MOVQ R10, CX;            \
	LEAQ ·shared(SB), R11;   \
	CMPQ AX, hooks_pid(R11); \
	JNE  label

#define FILLING(field) (hooks_filling+field)(BX)

// append(kind, head, headBytes, tail, tailBytes) adds an entry that holds two pieces of memory.
TEXT append<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	PUSHQ R12
	PUSHQ R13
	PUSHQ R14
	PUSHQ R15
	ADJSP $16
	MOVL  DI, entryHeader_kind(SP)
	LEAQ  entryHeader__size(DX)(R8*1), AX
	MOVL  AX, entryHeader_size(SP)
	MOVQ  SI, R12
	MOVQ  DX, R13
	MOVQ  CX, R14
	MOVQ  R8, R15
	LEAQ  ·shared(SB), BX
	ON_MUTEX(hooks_lock, hooks_logMutex)

	MOVL entryHeader_size(SP), SI
	ADDQ FILLING(logBuffer_used), SI
	CMPQ SI, FILLING(logBuffer_capacity)
	JLS  write

	// The buffer grows to twice what is needed.
	ADDQ  SI, SI
	CMPQ  SI, $const_maxLogBytes
	JHI   drop
	MOVQ  SI, 8(SP)
	MOVQ  FILLING(logBuffer_data), DI
	MOVQ  hooks_realloc(BX), AX
	CALL  AX
	TESTQ AX, AX
	JNE   grown

drop:
	MOVL $1, hooks_dropped(BX)
	JMP  unlock

grown:
	MOVQ AX, FILLING(logBuffer_data)
	MOVQ 8(SP), AX
	MOVQ AX, FILLING(logBuffer_capacity)

write:
	MOVQ FILLING(logBuffer_data), DI
	ADDQ FILLING(logBuffer_used), DI
	MOVQ (SP), AX
	MOVQ AX, (DI)
	ADDQ $entryHeader__size, DI
	MOVQ R12, SI
	MOVQ R13, CX
	REP; MOVSB
	TESTQ R15, R15
	JEQ   written
	MOVQ  R14, SI
	MOVQ  R15, CX
	REP; MOVSB

written:
	SUBQ FILLING(logBuffer_data), DI
	MOVQ DI, FILLING(logBuffer_used)

unlock:
	// Unlocking is an atomic exchange, so Go can see the entry before we look whether it sleeps.
	ON_MUTEX(hooks_unlock, hooks_logMutex)
	CMPL  hooks_asleep(BX), $0
	JEQ   done
	XORL  AX, AX
	XCHGL AX, hooks_asleep(BX)
	TESTL AX, AX
	JEQ   done
	LEAQ  hooks_asleep(BX), DI
	MOVL  $FUTEX_WAKE_PRIVATE, SI
	MOVL  $1, DX
	MOVL  $SYS_futex, AX
	SYSCALL

done:
	ADJSP $-16
	POPQ  R15
	POPQ  R14
	POPQ  R13
	POPQ  R12
	POPQ  BX
	RET

#define EXCHANGE(field) \
	MOVQ FILLING(field), AX;          \
	MOVQ (hooks_taken+field)(BX), DX; \
	MOVQ AX, (hooks_taken+field)(BX); \
	MOVQ DX, FILLING(field)

// swap() exchanges the two buffers, and leaves the one that is being filled empty.
TEXT swap<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	LEAQ  ·shared(SB), BX
	MOVQ  $0, (hooks_taken+logBuffer_used)(BX)
	ON_MUTEX(hooks_lock, hooks_logMutex)
	EXCHANGE(logBuffer_data)
	EXCHANGE(logBuffer_used)
	EXCHANGE(logBuffer_capacity)
	ON_MUTEX(hooks_unlock, hooks_logMutex)
	POPQ  BX
	RET

// threadID() returns the ID of the calling thread. It asks Linux only once on each thread.
TEXT threadID<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	LEAQ  ·shared(SB), BX
	MOVL  hooks_threadKey(BX), DI
	MOVQ  hooks_getSpecific(BX), AX
	CALL  AX
	TESTQ AX, AX
	JNE   done
	MOVL  $SYS_gettid, AX
	SYSCALL
	MOVL  hooks_threadKey(BX), DI
	MOVQ  AX, SI
	MOVQ  hooks_setSpecific(BX), AX
	MOVQ  SI, BX
	CALL  AX
	MOVQ  BX, AX

done:
	POPQ BX
	RET

// reserve(queue, count) replaces HSA's four functions that add to a queue's write index, and AX
// says which of them was called. It builds a reservation on the stack, and keeps the queue above
// that.
TEXT reserve<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	ADJSP $48
	LEAQ  ·shared(SB), R11
	MOVQ  hooks_nextReserve(R11)(AX*8), BX
	MOVQ  DI, reservation__size(SP)
	MOVQ  hsaQueue_id(DI), AX
	MOVQ  AX, reservation_queue(SP)
	MOVQ  SI, reservation_count(SP)
	MOVQ  $0, reservation_origin(SP)
	MOVQ  (hooks_filling+logBuffer_used)(R11), AX
	CMPQ  AX, hooks_slowFrom(R11)
	JCS   add
	IF_FORKED(add)
	MOVQ  hooks_slowLaunch(R11), AX
	CALL  AX
	MOVQ  AX, reservation_origin(SP)

add:
	CALL  threadID<>(SB)
	MOVQ  AX, reservation_thread(SP)
	MOVQ  reservation__size(SP), DI
	MOVQ  reservation_count(SP), SI
	CALL  BX
	MOVQ  AX, reservation_index(SP)
	MOVL  $const_entryReserved, DI
	MOVQ  SP, SI
	MOVL  $reservation__size, DX
	XORL  R8, R8
	CALL  append<>(SB)
	MOVQ  reservation_index(SP), AX
	ADJSP $-48
	POPQ  BX
	RET

#define RESERVE(name, which) \
	TEXT name(SB), NOSPLIT|NOFRAME, $0; \
	MOVL $which, AX;                    \
	JMP  reserve<>(SB)

RESERVE(reserve0<>, 0)
RESERVE(reserve1<>, 1)
RESERVE(reserve2<>, 2)
RESERVE(reserve3<>, 3)

// create(agent, ..., **queue) replaces hsa_queue_create, whose last two arguments are on the stack.
// Like destroy, it makes the real call itself, so that the program gets that even if Go has
// stopped.
TEXT create<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	PUSHQ DI
	MOVQ  32(SP), BX // where the queue goes
	MOVQ  24(SP), AX
	ADJSP $24
	MOVQ  AX, (SP)
	MOVQ  BX, 8(SP)
	LEAQ  ·shared(SB), R11
	MOVQ  hooks_nextCreate(R11), AX
	CALL  AX
	MOVL  AX, (SP) // the status
	TESTL AX, AX
	JNE   done
	IF_FORKED(done)
	MOVQ  (BX), DI
	MOVQ  24(SP), SI // the agent
	MOVQ  hooks_queueCreated(R11), AX
	CALL  AX

done:
	MOVL  (SP), AX
	ADJSP $-24
	POPQ  DI
	POPQ  BX
	RET

// destroy(queue) replaces hsa_queue_destroy. In a forked child it only reports success, because the
// SDK would wait there for the parent's kernels.
TEXT destroy<>(SB), NOSPLIT|NOFRAME, $0
	IF_FORKED(forked)
	TESTQ DI, DI
	JEQ   invalid
	PUSHQ BX
	PUSHQ R12
	PUSHQ R13
	MOVQ  R11, BX
	MOVQ  DI, R12
	MOVQ  hsaQueue_id(DI), R13
	MOVQ  R13, DI
	MOVQ  hooks_queueClosing(BX), AX
	CALL  AX
	MOVQ  R12, DI
	MOVQ  hooks_nextDestroy(BX), AX
	CALL  AX
	MOVQ  AX, R12 // the status
	MOVQ  R13, DI
	MOVQ  hooks_queueDestroyed(BX), AX
	CALL  AX
	MOVQ  R12, AX
	POPQ  R13
	POPQ  R12
	POPQ  BX
	RET

invalid:
	MOVQ hooks_nextDestroy(R11), AX
	JMP  AX

forked:
	XORL AX, AX
	RET

// intercept(packets, count, index, queueID, writer) sees a queue's packets just before the SDK
// does, and passes them on by calling the writer. It builds a submission on the stack.
TEXT intercept<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	PUSHQ DI
	PUSHQ SI
	PUSHQ R8
	ADJSP $24
	MOVQ  CX, submission_queue(SP)
	MOVQ  DX, submission_index(SP)
	LEAQ  ·shared(SB), BX
	ON_MUTEX(hooks_lock, hooks_submitMutex)
	MOVL  $const_entrySubmitted, DI
	MOVQ  SP, SI
	MOVL  $submission__size, DX
	MOVQ  40(SP), CX // packets
	IMUL3Q $packet__size, 32(SP), R8 // count
	CALL  append<>(SB)
	ON_MUTEX(hooks_unlock, hooks_submitMutex)
	ADJSP $-24
	POPQ  AX
	POPQ  SI
	POPQ  DI
	POPQ  BX
	JMP   AX

// dispatch(Dispatch, *config, ...) tells the SDK which config to count a kernel with.
TEXT dispatch<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ (8+Dispatch_Info+DispatchInfo_Agent)(SP), AX
	LEAQ ·shared(SB), R11
	MOVQ hooks_configs(R11), SI
	MOVQ (hooks_configs+8)(R11), CX // the length of the slice
	XORL DX, DX

search:
	DECQ    CX
	JMI     answer
	CMPQ    AX, agentConfig_agent(SI)
	CMOVQEQ agentConfig_config(SI), DX
	ADDQ    $agentConfig__size, SI
	JMP     search

answer:
	MOVQ DX, (DI)
	MOVQ DI, SI
	MOVL $const_entryDispatched, DI
	MOVL $dispatched_dispatch, DX
	LEAQ 8(SP), CX
	MOVL $Dispatch__size, R8
	JMP  append<>(SB)

// record(Dispatch, records, count, ...) receives a kernel's counts.
TEXT record<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ   DI, CX
	IMUL3Q $Record__size, SI, R8
	MOVL   $const_entryRecorded, DI
	LEAQ   8(SP), SI
	MOVL   $Dispatch__size, DX
	JMP    append<>(SB)

// complete(trace record, _, *traceGuardSettings) is told that a kernel has run.
TEXT complete<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ traceGuardSettings_payloadAt(SI), AX
	MOVQ 8(SP)(AX*1), SI
	ADDQ $dispatchTrace_Info, SI
	MOVL $const_entryCompleted, DI
	MOVL $DispatchInfo__size, DX
	XORL R8, R8
	JMP  append<>(SB)

// fence(_) runs on HSA's event thread, between two of its handlers.
TEXT fence<>(SB), NOSPLIT|NOFRAME, $0
	MOVL $const_entryFenced, DI
	XORL DX, DX
	XORL R8, R8
	JMP  append<>(SB)

// exit(_) is an exit handler. It waits for a switch of the SDK's context that is in progress, and
// prevents any more, because the SDK is about to shut down.
TEXT exit<>(SB), NOSPLIT|NOFRAME, $0
	IF_FORKED(done)
	PUSHQ BX
	MOVQ  R11, BX
	ON_MUTEX(hooks_lock, hooks_exitMutex)
	MOVL  $1, hooks_exiting(BX)
	ON_MUTEX(hooks_unlock, hooks_exitMutex)
	POPQ  BX

done:
	RET

GLOBL ·stubs(SB), RODATA, $104
DATA ·stubs+0(SB)/8, $reserve0<>(SB)
DATA ·stubs+8(SB)/8, $reserve1<>(SB)
DATA ·stubs+16(SB)/8, $reserve2<>(SB)
DATA ·stubs+24(SB)/8, $reserve3<>(SB)
DATA ·stubs+32(SB)/8, $create<>(SB)
DATA ·stubs+40(SB)/8, $destroy<>(SB)
DATA ·stubs+48(SB)/8, $intercept<>(SB)
DATA ·stubs+56(SB)/8, $dispatch<>(SB)
DATA ·stubs+64(SB)/8, $record<>(SB)
DATA ·stubs+72(SB)/8, $complete<>(SB)
DATA ·stubs+80(SB)/8, $fence<>(SB)
DATA ·stubs+88(SB)/8, $exit<>(SB)
DATA ·stubs+96(SB)/8, $swap<>(SB)
