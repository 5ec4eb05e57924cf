package format

import (
	"os"

	"golang.org/x/sys/unix"
)

// Processes that share an output file lock these two of its bytes, whether or not it has them. On
// a file system without locks the calls fail, and each process then acts as if it were alone.
const (
	presenceByte = iota // Every process that has the file open holds a shared lock on it.
	writingByte
)

func lockByte(file *os.File, command int, kind int16, offset int64) (*unix.Flock_t, error) {
	lock := &unix.Flock_t{Type: kind, Start: offset, Len: 1}
	return lock, unix.FcntlFlock(file.Fd(), command, lock)
}

// announce lets other processes see that this one has the file open, until it closes the file.
func announce(file *os.File) { _, _ = lockByte(file, unix.F_OFD_SETLK, unix.F_RDLCK, presenceByte) }

// othersPresent reports whether another process has announced itself.
func othersPresent(file *os.File) bool {
	holder, err := lockByte(file, unix.F_OFD_GETLK, unix.F_WRLCK, presenceByte)
	return err == nil && holder.Type != unix.F_UNLCK
}

// takeTurn waits until no other process is writing to the file or looking at who is present.
func takeTurn(file *os.File) (end func()) {
	_, _ = lockByte(file, unix.F_OFD_SETLKW, unix.F_WRLCK, writingByte)
	return func() { _, _ = lockByte(file, unix.F_OFD_SETLK, unix.F_UNLCK, writingByte) }
}
