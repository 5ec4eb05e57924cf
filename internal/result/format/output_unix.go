//go:build unix

package format

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockFile waits until no other process holds the file's lock. On a file system without locks it
// returns at once.
func lockFile(file *os.File) (unlock func()) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	return func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }
}
