//go:build cgo

// This file changes machine code in memory, in the few places where nothing else can step in. Go
// makes its system calls itself, not through libc. And a process that leaves through _exit or execve
// runs no handler. No file is changed.
#define _GNU_SOURCE
#include "host.h"

#include <dlfcn.h>
#include <emmintrin.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { PAGE = 4096 };

// These are the first bytes of instructions. BRANCH_SIZE is the length of the first two.
enum { CALL = 0xe8, JUMP = 0xe9, MOVE_TO_EAX = 0xb8, TEST_AL = 0xa8, NOP = 0x90, BRANCH_SIZE = 5 };

#define SYSCALL "\x0f\x05"
#define ENDBR64 "\xf3\x0f\x1e\xfa"

// MATCHES reports whether the code at an address is the bytes of a string.
#define MATCHES(at, bytes) (memcmp(at, bytes, sizeof bytes - 1) == 0)

struct code {
	uint8_t *begin, *end;
};

static int find_segment(struct dl_phdr_info *object, size_t size, void *argument) {
	(void)size;
	struct code *code = argument;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uint8_t *begin = (uint8_t *)(object->dlpi_addr + segment->p_vaddr), *end = begin + segment->p_memsz;
		if (segment->p_type == PT_LOAD && segment->p_flags == (PF_R | PF_X) && begin <= code->begin && code->begin < end) {
			*code = (struct code){begin, end};
			return 1;
		}
	}
	return 0;
}

// code_around returns the segment of code that holds an address, which is empty if there is none.
static struct code code_around(uintptr_t address) {
	struct code code = {(uint8_t *)address, (uint8_t *)address};
	dl_iterate_phdr(find_segment, &code);
	return code;
}

// The code stays executable throughout, because other threads may be running it.
static bool set_writable(struct code code, bool writable) {
	uint8_t *page = (uint8_t *)((uintptr_t)code.begin & -PAGE);
	return mprotect(page, code.end - page, PROT_READ | PROT_EXEC | (writable ? PROT_WRITE : 0)) == 0;
}

// encode_branch writes to out the call or jump that leads from one address to another.
static void encode_branch(uint8_t *out, uint8_t instruction, const uint8_t *from, uintptr_t to) {
	int32_t distance = to - (uintptr_t)(from + BRANCH_SIZE);
	out[0] = instruction;
	memcpy(out + 1, &distance, sizeof distance);
}

static int32_t read_int32(const uint8_t *at) {
	int32_t value;
	memcpy(&value, at, sizeof value);
	return value;
}

// Go's runtime has an assembly function for each of these calls, which loads the number and at once
// makes the call. Its other such functions leave the host alone. wavecount_fixed_syscall reads this.
__attribute__((visibility("hidden"))) const uint16_t wavecount_fixed_numbers[] = {
	SYS_rt_sigprocmask, SYS_sigaltstack, SYS_tgkill, SYS_exit_group, SYS_openat, SYS_read,
	SYS_write, SYS_close, SYS_futex, SYS_nanosleep, SYS_sched_yield,
};

// Each kind of place that must be found in Go has a bit. The first are those of the numbers above.
enum {
	FIXED_COUNT = sizeof wavecount_fixed_numbers / sizeof *wavecount_fixed_numbers,
	FOUND_ANY_SYSCALL = 1 << FIXED_COUNT,
	FOUND_ENTRY = FOUND_ANY_SYSCALL << 1,
	FOUND_ALL = (FOUND_ENTRY << 1) - 1,
};

// patch_syscall is given the address of what may be a syscall instruction. If that is one of ours to
// answer, it patches it and returns its bit.
static unsigned patch_syscall(uint8_t *at) {
	// Package syscall makes all its calls through one function, which ends its set-up like this.
	if (MATCHES(at - 3, "\x48\x89\xdf")) { // mov %rbx, %rdi
		encode_branch(at - 3, CALL, at - 3, (uintptr_t)wavecount_any_syscall);
		return FOUND_ANY_SYSCALL;
	}
	bool wide = MATCHES(at - 7, "\x48\xc7\xc0"); // mov $number, %rax
	if (!wide && at[-5] != MOVE_TO_EAX)
		return 0;
	for (unsigned i = 0; i < FIXED_COUNT; i++) {
		if (read_int32(at - 4) == wavecount_fixed_numbers[i]) {
			if (wide)
				at[-7] = at[-6] = NOP;
			encode_branch(at - 5, CALL, at - 5, (uintptr_t)wavecount_fixed_syscall);
			at[0] = TEST_AL; // This instruction only carries the index.
			at[1] = i;
			return 1 << i;
		}
	}
	return 0;
}

void crosscall2(void);

bool wavecount_patch_go(void) {
	struct code code = code_around((uintptr_t)crosscall2);
	if (!set_writable(code, true)) {
		wavecount_abandon("libwavecount.so did not start: a security policy keeps it from changing its own code (%m)");
		return false;
	}
	unsigned found = 0;
	for (uint8_t *at = code.begin + 7; at + BRANCH_SIZE <= code.end; at++) {
		if (MATCHES(at, SYSCALL)) {
			found |= patch_syscall(at);
		} else if ((*at == CALL || *at == JUMP) && (uintptr_t)at + BRANCH_SIZE + read_int32(at + 1) == (uintptr_t)crosscall2) {
			encode_branch(at, *at, at, (uintptr_t)wavecount_enter);
			found |= FOUND_ENTRY;
		}
	}
	set_writable(code, false);
	if (found != FOUND_ALL)
		wavecount_abandon("libwavecount.so did not start: it was built with a Go whose runtime it does not know; build it with Go 1.26");
	return found == FOUND_ALL;
}

// The host's code is changed in blocks of this size, each by one store, since other threads may be
// about to run it.
enum { BLOCK = sizeof(__m128i) };

static bool store_block(uint8_t *at, const uint8_t block[BLOCK]) {
	struct code code = {at, at + BLOCK};
	if (!set_writable(code, true))
		return false;
	*(volatile __m128i_u *)at = _mm_loadu_si128((const __m128i_u *)block);
	set_writable(code, false);
	return true;
}

// store_far_jump replaces a block with a jump that reaches any address.
static bool store_far_jump(uint8_t *at, uintptr_t to) {
	uint8_t block[BLOCK + 1] = ENDBR64 "\x48\xb8........\xff\xe0"; // movabs $to, %rax; jmp *%rax
	memcpy(block + 6, &to, sizeof to);
	return store_block(at, block);
}

static uint8_t *libc_exit, *libc_execve;

void wavecount_find_exits(void *libc) {
	Dl_info unused;
	const ElfW(Sym) *symbol = NULL;
	void *address = dlsym(libc, "_exit");
	if (address && dladdr1(address, &unused, (void **)&symbol, RTLD_DL_SYMENT) && symbol && symbol->st_size >= 2 * BLOCK)
		libc_exit = address;
	libc_execve = dlsym(libc, "execve");
}

static void patch_libc(void) {
	if (!libc_exit || !store_far_jump(libc_exit, (uintptr_t)wavecount_exit_hook) || !libc_execve)
		return;
	// A thread may be inside a failing execve right now, and come back to the second instruction. So
	// only the first is replaced. That has room for a near jump, which goes to a far one in what used
	// to be the rest of _exit.
	uint8_t block[BLOCK], *relay = libc_exit + BLOCK;
	memcpy(block, libc_execve, BLOCK);
	size_t first = MATCHES(block, ENDBR64) ? sizeof ENDBR64 - 1 : 0;
	if (block[first] == MOVE_TO_EAX && read_int32(block + first + 1) == SYS_execve && store_far_jump(relay, (uintptr_t)wavecount_execve_hook)) {
		encode_branch(block + first, JUMP, libc_execve + first, (uintptr_t)relay);
		store_block(libc_execve, block);
	}
}

// A host that is written in Go leaves through its runtime.exit. That is found by its bytes, so that
// the host may be stripped. Go's runtime comes early in a program, so the search need not go far.
static void patch_go_host(void) {
	// mov 8(%rsp), %edi; mov $SYS_exit_group, %eax; syscall; ret; and then padding
	static const char go_exit[BLOCK + 1] = "\x8b\x7c\x24\x08\xb8\xe7\x00\x00\x00" SYSCALL "\xc3\xcc\xcc\xcc\xcc";
	const size_t farthest = 8 << 20;
	struct code code = code_around(getauxval(AT_ENTRY));
	size_t size = code.end - code.begin;
	uint8_t *at = memmem(code.begin, size < farthest ? size : farthest, go_exit, BLOCK);
	if (at)
		store_far_jump(at, (uintptr_t)wavecount_go_exit_hook);
}

void wavecount_patch_exits(void) {
	patch_libc();
	patch_go_host();
}
