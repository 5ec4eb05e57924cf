//go:build linux

#include "textflag.h"

#define SYS_getpid 39

// forkGuard is a tracing callback with C's calling convention. The record is on
// the stack, DI is the user data, and SI points to the Go variable tracer.
TEXT forkGuard<>(SB), NOSPLIT|NOFRAME, $0
	MOVL $SYS_getpid, AX
	SYSCALL
	CMPQ AX, 0(SI)
	JNE  forked
	MOVQ 8(SI), AX
	JMP  AX

forked:
	RET

GLOBL ·forkGuardEntry(SB), RODATA, $8
DATA ·forkGuardEntry(SB)/8, $forkGuard<>(SB)
