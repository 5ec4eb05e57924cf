//go:build cgo

// These are the few steps between Go, the host and our C that C cannot express.
#include <sys/syscall.h>

#define FUNCTION(name) .globl name; .hidden name; .type name, @function; .p2align 4; name:

	.text

// wavecount_call_on_stack(function, argument, top) calls function(argument) on another stack. An
// unwinder can follow it back to the first.
FUNCTION(wavecount_call_on_stack)
	.cfi_startproc
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp, -16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	mov %rdx, %rsp
	mov %rdi, %rax
	mov %rsi, %rdi
	call *%rax
	leave
	.cfi_def_cfa %rsp, 8
	ret
	.cfi_endproc

// A call of this replaces a system call with a fixed number. The instruction that it returns to
// holds the number's index in wavecount_fixed_numbers.
FUNCTION(wavecount_fixed_syscall)
	mov (%rsp), %rax
	movzbl 1(%rax), %eax
	lea wavecount_fixed_numbers(%rip), %r11
	movzwl (%r11,%rax,2), %eax
	jmp .Lsyscall

// A call of this replaces the system call whose number Go has in %rax, and the move before it.
FUNCTION(wavecount_any_syscall)
	mov %rbx, %rdi

// Like the syscall instruction, this changes no general register but %rax, %rcx and %r11. It builds a
// struct wavecount_call on the thread's stack for system calls.
.Lsyscall:
	mov wavecount_syscall_stack@gottpoff(%rip), %r11
	mov %fs:(%r11), %r11
	test %r11, %r11
	jz .Lnot_go
	mov %rsp, %rcx
	mov %r11, %rsp
	push %rcx
	push %r9
	push %r8
	push %r10
	push %rdx
	push %rsi
	push %rdi
	push %rax
	mov %rsp, %rdi
	call wavecount_syscall
	pop %rcx
	pop %rdi
	pop %rsi
	pop %rdx
	pop %r10
	pop %r8
	pop %r9
	pop %rsp
	pxor %xmm15, %xmm15 // Go keeps zero in this register.
	ret

// The drivers' assembly callbacks make system calls too, on threads that are not in Go.
.Lnot_go:
	syscall
	ret

// This replaces runtime.exit in a host that is written in Go. The exit code is on the stack, which is
// a goroutine's and has no room for C. The host's signal handlers expect that stack, so signals are
// blocked before it is left. There is one other stack, and a second thread to get here just waits.
FUNCTION(wavecount_go_exit_hook)
	.cfi_startproc
	.cfi_undefined %rip
	mov 8(%rsp), %ebx
	mov $SYS_rt_sigprocmask, %eax
	xor %edi, %edi // SIG_BLOCK
	lea .Lall_signals(%rip), %rsi
	xor %edx, %edx
	mov $8, %r10d
	syscall
	lock btsl $0, .Lexit_stack_taken(%rip)
	jc .Lwait
	lea .Lexit_stack_top(%rip), %rsp
	mov %ebx, %edi
	call wavecount_exit_hook
.Lwait:
	mov $SYS_pause, %eax
	syscall
	jmp .Lwait
	.cfi_endproc

	.section .rodata
	.p2align 3
.Lall_signals:
	.quad ~(3 << 31) // all but the two that libc keeps for itself

	.bss
	.p2align 4
	.zero 16384
.Lexit_stack_top:
.Lexit_stack_taken:
	.zero 4

	.section .note.GNU-stack, "", @progbits
