//go:build !linux

package format

import "os"

// These do nothing, since the commands that share an output file run only on Linux.

func announce(*os.File) {}

func othersPresent(*os.File) bool { return false }

func takeTurn(*os.File) (end func()) { return func() {} }
