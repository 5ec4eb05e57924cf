//go:build !unix

package format

import "os"

// lockFile does nothing, since the commands that write such a file run only on Linux.
func lockFile(*os.File) (unlock func()) { return func() {} }
