//go:build linux && amd64

package perf

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// bitInheritThread keeps an inherited event out of child processes. It is the
// attribute's inherit_thread, from Linux 5.13, which x/sys does not name.
const bitInheritThread = 1 << 35

// source is where counts come from: the kernel, or a test's imitation of it.
type source interface {
	// open adds an event to leader's group, or with -1 begins a group.
	open(attr *unix.PerfEventAttr, thread, leader int) (fd int, err error)
	enable(leader int) error
	// read returns the number of words that it stored.
	read(fd int, words []uint64) (int, error)
	close(fd int) error
}

// linux has pointer methods, because a call through an interface reaches a value
// method by way of one more frame, and each return after a system call is dear.
type linux struct{}

func (*linux) open(attr *unix.PerfEventAttr, thread, leader int) (int, error) {
	const anyCPU = -1
	return unix.PerfEventOpen(attr, thread, anyCPU, leader, unix.PERF_FLAG_FD_CLOEXEC)
}

func (*linux) enable(leader int) error {
	return unix.IoctlSetInt(leader, unix.PERF_EVENT_IOC_ENABLE, unix.PERF_IOC_FLAG_GROUP)
}

// read bypasses the scheduler, since reading a counter does not block. Of the raw
// calls it takes the one with the fewest frames, which returns an error negated.
func (*linux) read(fd int, words []uint64) (int, error) {
	n, _ := unix.RawSyscallNoError(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&words[0])), uintptr(8*len(words)))
	if int(n) < 0 {
		return 0, unix.Errno(-n)
	}
	return int(n / 8), nil
}

func (*linux) close(fd int) error { return unix.Close(fd) }
